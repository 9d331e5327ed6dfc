"""MAE (He et al., 2022): the tower and the adapter see a few patches, and one block draws the others."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.layers.block import transformer
from imaginefsl_jax.layers.linear import SMALL_NORMAL, Linear
from imaginefsl_jax.layers.norm import LayerNorm
from imaginefsl_jax.layers.patches import normalise_pixels, to_patches
from imaginefsl_jax.methods.pretraining import Setup, WarmCosine, WithoutTeacher
from imaginefsl_jax.models.adapter import AdapterConfig
from imaginefsl_jax.training.method import Batch, Metrics


def sine_positions(grid: int, width: int) -> np.ndarray:
    """Zeros for CLS, then the sines and cosines of each patch's column and of its row."""
    rows, columns = np.divmod(np.arange(grid**2), grid)
    frequencies = 10_000 ** -np.linspace(0, 1, width // 4, endpoint=False)
    waves = [wave(np.outer(axis, frequencies)) for axis in (columns, rows) for wave in (np.sin, np.cos)]
    return np.pad(np.concatenate(waves, axis=1), ((1, 0), (0, 0))).astype(np.float32)


class Decoder(nnx.Module):
    def __init__(self, adapter: AdapterConfig, grid: int, patch: int, rngs: nnx.Rngs) -> None:
        c, init = adapter, nnx.initializers.xavier_uniform()
        self.grid = grid
        self.input_norm, self.output_norm = LayerNorm(c.width, 1e-6), LayerNorm(c.width, 1e-6)
        self.embedding = Linear(c.width, c.width, init=init, rngs=rngs)
        self.mask_token = nnx.Param(SMALL_NORMAL(rngs.params(), (c.width,)))
        self.stack = transformer(c.width, 1, c.heads, c.hidden, head_width=c.head_width, init=init, rngs=rngs)
        self.prediction = Linear(c.width, 3 * patch**2, init=init, rngs=rngs)

    def __call__(self, tokens: jax.Array, order: jax.Array) -> jax.Array:
        """The hidden patches' pixels. `order` has each image's token positions, those of `tokens` first."""
        batch, seen, width = tokens.shape
        blanks = jnp.broadcast_to(self.mask_token[...], (batch, order.shape[1] - seen, width))
        x = jnp.concatenate([self.embedding(self.input_norm(tokens)), blanks], axis=1)
        # Attention ignores order, so the tokens stay shuffled and only their positions follow them.
        x = self.stack(x + jnp.asarray(sine_positions(self.grid, width))[order])
        return self.prediction(self.output_norm(x[:, seen:])).astype(jnp.float32)


class Mae(WithoutTeacher):
    kind = "mae"
    paper_batch = 2048
    crop_area = (0.2, 1.0)

    def __init__(self, setup: Setup) -> None:
        tower, rngs = setup.clip.config, nnx.Rngs(setup.config.seed)
        super().__init__(setup, WarmCosine.of(setup, 1.5e-4 / 256, b2=0.95), rngs)
        self.visible = int(tower.grid**2 * (1 - setup.config.mask_ratio))
        if not 0 < self.visible < tower.grid**2:
            raise UserError(f"mask_ratio must hide some of the {tower.grid**2} patches but not all. MAE's is 0.75.")
        self.decoder = Decoder(setup.adapter, tower.grid, tower.patch, rngs)

    @classmethod
    def create(cls, setup: Setup) -> Self:
        return cls(setup)

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        def draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            flip_key, order_key = jax.random.split(key)
            patches = 1 + jax.random.permutation(order_key, self.tower.config.grid**2)
            return jax.random.bernoulli(flip_key), jnp.pad(patches, (1, 0))

        flip, order = jax.vmap(draw)(batch["keys"])
        return {
            "image": jnp.where(flip[:, None, None, None], batch["image"][:, :, ::-1], batch["image"]),
            "order": order,
        }

    def encode(self, chunk: Batch) -> Batch:
        return chunk | {"tokens": self.tower.of_patches(chunk["image"], chunk["order"][:, 1 : 1 + self.visible] - 1)}

    def loss(self, chunk: Batch, step: jax.Array) -> tuple[jax.Array, Metrics]:
        c = self.tower.config
        patches = to_patches(normalise_pixels(chunk["image"], c.mean, c.std), c.patch)
        hidden = jnp.take_along_axis(patches, chunk["order"][:, 1 + self.visible :, None] - 1, 1)
        targets = (hidden - hidden.mean(-1, keepdims=True)) / jnp.sqrt(hidden.var(-1, ddof=1, keepdims=True) + 1e-6)
        return jnp.square(self.decoder(self.adapter(chunk["tokens"]), chunk["order"]) - targets).mean(), {}
