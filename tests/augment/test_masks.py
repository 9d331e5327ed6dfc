import jax
import numpy as np
import pytest

from imaginefsl_jax.augment.masks import block_masks

draw = jax.jit(block_masks, static_argnums=(1, 2, 3))


@pytest.mark.parametrize("grid", [4, 7, 16])
def test_every_mask_has_a_patch_and_stays_within_the_upper_ratio(grid):
    masks = np.asarray(draw(jax.random.key(grid), 400, grid, (0.1, 0.5)))
    assert masks.shape == (400, grid * grid) and masks.dtype == bool
    assert masks.sum(1).min() >= 1 and masks.sum(1).max() <= grid * grid // 2
    assert masks.any(0).all()


def test_ratios_are_stratified_and_shuffled_and_patches_come_in_blocks():
    masks = np.asarray(draw(jax.random.key(0), 400, 16, (0.1, 0.5)))
    # A mask may stop a few patches short, when no rectangle fits what is left.
    np.testing.assert_allclose(np.sort(masks.mean(1)), np.linspace(0.1, 0.5, 400), atol=0.015)
    assert abs(np.corrcoef(masks.mean(1), np.arange(400))[0, 1]) < 0.15
    squares = masks.reshape(-1, 16, 16)
    assert (squares[..., 1:] & squares[..., :-1]).sum() > 0.7 * squares.sum()
    assert (masks != np.asarray(draw(jax.random.key(1), 400, 16, (0.1, 0.5)))).any(1).all()


@pytest.mark.parametrize("ratios", [(0.5, 0.1), (0.01, 0.05), (0.5, 1.5)])
def test_impossible_ratios_are_refused(ratios):
    with pytest.raises(ValueError, match="Mask ratios"):
        block_masks(jax.random.key(0), 2, 4, ratios)
