"""The other pretraining losses, each worked out again from the networks' outputs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from golden import error
from scipy.special import log_softmax

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.loading import load_clip
from imaginefsl_jax.config import load_config
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.losses.contrastive import clip_loss, multi_positive
from imaginefsl_jax.losses.distillation import balanced_targets
from imaginefsl_jax.methods.baselines.mae import sine_positions
from imaginefsl_jax.methods.homdino import HomDino
from imaginefsl_jax.methods.pretraining import Setup, WarmCosine, in_chunks
from imaginefsl_jax.methods.registry import pretraining_type
from imaginefsl_jax.methods.text_adapter import AdaptedText

HEADS = {"heads.hidden": 16, "heads.bottleneck": 8, "heads.prototypes": 32}
KEYS = jax.random.split(jax.random.key(0), 4)
RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (4, 4, 32, 32, 3), np.uint8)


@pytest.fixture
def create(tiny_clip, colours):
    def create(name, settings):
        config = load_config(name, {"adapter.depth": 1, "steps": 30} | settings)
        setup = Setup(config, load_clip(tiny_clip, "float32"), open_dataset(colours).train, 4)
        return pretraining_type(config.method).create(setup)

    return create


def test_mae_scores_hidden_patches_that_it_never_saw(create):
    mae = create("baselines/mae", {})

    @nnx.jit
    def run(mae, batch):
        batch = mae.encode(batch)
        return mae.loss(batch, 0)[0], mae.decoder(mae.adapter(batch["tokens"]), batch["order"])

    batch = jax.tree.map(np.array, nnx.jit(lambda mae: mae.augment({"image": PIXELS[:, 0], "keys": KEYS}, None))(mae))
    loss, predictions = run(mae, batch)
    assert predictions.shape == (4, 12, 192) and len(mae.decoder.stack.blocks) == 1
    errors = []
    for image, order, predicted in zip(batch["image"], batch["order"], predictions, strict=True):
        assert order[0] == 0 and sorted(order) == list(range(17))
        for (row, column), values in zip(np.transpose(divmod(order[5:] - 1, 4)), predicted, strict=True):
            patch = image[8 * row : 8 * row + 8, 8 * column : 8 * column + 8]
            target = ((patch / 255 - mae.tower.config.mean) / mae.tower.config.std).ravel()
            errors.append(np.mean((values - (target - target.mean()) / target.std(ddof=1)) ** 2))
            patch[...] = 0
    assert loss == pytest.approx(np.mean(errors), rel=1e-4)
    assert np.array_equal(run(mae, batch)[1], predictions)


def test_mae_positions_are_those_of_its_paper():
    waves = [wave(place * frequency) for place in (2, 1) for wave in (np.sin, np.cos) for frequency in (1, 0.01)]
    np.testing.assert_allclose(sine_positions(3, 8)[[0, 6]], [[0] * 8, waves], rtol=1e-6)


def test_synclr_contrasts_the_whole_batch_even_in_chunks(create):
    method = create("baselines/synclr", HEADS | {"contrast.hidden": 16, "contrast.size": 8, "chunk_size": 2})
    method.student.mask_token[...] = RNG.normal(size=32).astype(np.float32)
    masks = np.zeros((4, 4, 16), bool)
    masks[:, :2] = RNG.permuted(np.broadcast_to(np.arange(16) < 8, (4, 2, 16)), axis=2)
    batch = {"image": PIXELS, "patches": masks.nonzero()[2].reshape(4, 2, 8), "keys": KEYS}

    @nnx.jit
    def run(method):
        def plainly(network, hidden):
            tokens = network.adapter(method.tower(PIXELS.reshape(16, 32, 32, 3), hidden, network.mask_token[...]))
            return network.projector(tokens[:, 0]), network.mim_head(tokens[:, 1:])[masks.reshape(16, 16)]

        (queries, student), (keys, teacher) = (
            plainly(method.student, masks.reshape(16, 16)),
            plainly(method.teacher, None),
        )
        contrast = multi_positive(method.predictor(queries), keys, jnp.repeat(jnp.arange(4), 4), 0.1)
        return method.loss(batch, 0)[1], contrast, student, balanced_targets(teacher, 0.04)

    ours, contrast, student, targets = run(method)
    mim = -(targets * log_softmax(student / 0.1, -1)).sum(-1).mean()
    np.testing.assert_allclose([ours["contrast_loss"], ours["mim_loss"]], [contrast, mim], rtol=1e-4)


def test_the_text_adapter_adds_a_clip_loss_to_hom_dino_and_ignores_padding(create, tiny_clip):
    method = create("ablations/homdino_text", HEADS | {"drop_path": 0, "chunk_size": 2})
    ids = load_clip(tiny_clip, "float32").tokenizer(["a", "bb", "a red", "cd"])
    masks = (RNG.random((4, 1, 16)) < 0.25) & np.array([True, False])[:, None]
    batch = {"image": PIXELS[:, :2], "masks": masks, "ids": ids, "keys": KEYS}

    @nnx.jit
    def run(method):
        images = method.student.adapter(method.tower(PIXELS[:, 1]))[:, 0]
        texts = AdaptedText(method.text_tower, method.student.text_adapter)(ids[:, :8])
        return method.loss(batch, 0)[0], HomDino.loss(method, HomDino.encode(method, batch), 0)[0] + clip_loss(
            images, texts, 100
        )

    ours, theirs = run(method)
    assert ours == pytest.approx(float(theirs), rel=1e-4) and len(method.student.text_adapter.stack.blocks) == 3


def test_supervised_pretraining_is_cross_entropy_on_the_representation(create):
    method, tokens, labels = create("baselines/supervised", {}), RNG.normal(size=(4, 17, 16)), np.array([0, 3, 1, 1])
    batch = {"tokens": jnp.asarray(tokens), "label": labels, "keys": None}
    ours, pooled = nnx.jit(lambda m: (m.loss(batch, 0)[0], m.adapter.pool(m.adapter(batch["tokens"]))))(method)
    logits = np.float64(pooled) @ np.float64(weights.arrays(method)["head.kernel"])
    assert ours == pytest.approx(-log_softmax(logits, 1)[range(4), labels].mean(), rel=1e-5)


def test_chunks_keep_the_gradient_of_a_loss_over_the_whole_batch():
    x, y, kernel = RNG.normal(size=(3, 4, 4)).astype(np.float32)

    def loss(kernel, chunk_size):
        return clip_loss(in_chunks(lambda chunk: chunk["x"] @ kernel, {"x": x, "keys": KEYS}, 1, chunk_size), y, 5.0)

    gradient = jax.jit(jax.grad(loss), static_argnums=1)
    assert error(gradient(kernel, 1), gradient(kernel, 4)) < 1e-5


def test_the_rate_rises_and_falls():
    rates = WarmCosine(steps=10, warmup_steps=2, peak=4.0, weight_decay=0, b2=0.95).rate(jnp.array([0, 1, 2, 6, 10]))
    np.testing.assert_allclose(rates, [0, 2, 4, 2, 0], atol=1e-6)
