import numpy as np
import pytest
import tiny
from golden import error

from imaginefsl_jax.backbones.loading import load_backbone
from imaginefsl_jax.evaluation.inference import compiled


def whole_and_reversed(tower, pixels):
    return tower(pixels), tower.of_patches(pixels, np.arange(16)[None, ::-1])


@pytest.mark.parametrize("write", [tiny.write_clip, tiny.write_siglip, tiny.write_dinov2])
def test_every_family_gives_a_summary_and_then_its_patches_at_either_precision(tmp_path, write):
    folder, pixels = write(tmp_path), np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
    exact, narrow = (load_backbone(folder, precision) for precision in ("float32", "bfloat16"))
    tokens, others = compiled(whole_and_reversed, exact.image)(pixels)
    assert tokens.shape == (1, 17, exact.config.output)
    assert error(np.roll(others[:, ::-1], 1, axis=1), tokens) < 1e-5
    assert 0 < error(compiled(whole_and_reversed, narrow.image)(pixels)[0], tokens) < 0.03
