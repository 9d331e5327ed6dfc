"""SynCLR (Tian et al., 2024): the pictures of one caption are positives, and masked patches are distilled."""

from typing import Self

import jax
import jax.numpy as jnp
import optax
from einops import rearrange
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.augment.recipes import dino_views
from imaginefsl_jax.layers.block import gelu
from imaginefsl_jax.layers.linear import SMALL_NORMAL, Linear
from imaginefsl_jax.layers.norm import LayerNorm, standardise
from imaginefsl_jax.losses.contrastive import multi_positive
from imaginefsl_jax.losses.distillation import balanced_targets, cross_entropy
from imaginefsl_jax.methods.pretraining import Pretraining, Setup, WarmCosine, in_chunks, pretrained_adapter
from imaginefsl_jax.models.adapter import Adapter
from imaginefsl_jax.models.heads import HeadConfig, PrototypeHead
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.training.method import Batch, Metrics
from imaginefsl_jax.weights import Buffer

_STUDENT_TEMPERATURE = 0.1
_TEACHER_TEMPERATURES, _TEMPERATURE_WARMUP = (0.04, 0.07), 1 / 15


class ContrastHead(nnx.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, layers: int, rngs: nnx.Rngs) -> None:
        widths = [inputs] + [hidden] * (layers - 2)
        self.hidden = nnx.List([Linear(width, hidden, init=SMALL_NORMAL, rngs=rngs) for width in widths])
        self.norms = nnx.List([LayerNorm(hidden) for _ in widths])
        self.last = Linear(hidden, outputs, bias=False, init=SMALL_NORMAL, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        for linear, norm in zip(self.hidden, self.norms, strict=True):
            x = gelu(norm(linear(x)))
        return standardise(self.last(x))


class SynClrNetwork(nnx.Module):
    """What the student trains and the teacher averages."""

    def __init__(self, setup: Setup, rngs: nnx.Rngs) -> None:
        config = setup.config
        self.mask_token = nnx.Param(jnp.zeros(setup.clip.config.width))
        self.adapter = Adapter(setup.adapter, rngs, config.drop_path)
        self.projector = ContrastHead(self.adapter.pool.size, config.contrast.hidden, config.contrast.size, 3, rngs)
        self.mim_head = PrototypeHead(setup.adapter.width, HeadConfig(**config.heads), rngs)

    def __call__(self, tokens: jax.Array, patches: jax.Array, keys: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """Every view's projection, and the logits of `patches`, which covers each caption's first views."""
        adapted = self.adapter(rearrange(tokens, "b v n d -> (b v) n d"), keys)
        projected = self.projector(self.adapter.pool(adapted)).reshape(*tokens.shape[:2], -1)
        masked = adapted.reshape(tokens.shape)[:, : patches.shape[1]]
        return projected, self.mim_head(jnp.take_along_axis(masked, patches[..., None] + 1, axis=2))


class SynClr(Pretraining):
    """Two of a caption's four views lose a random half of their patches."""

    kind = "synclr"
    views = 4

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.steps)
        config, rngs = setup.config, nnx.Rngs(setup.config.seed)
        self.tower, self.clip = setup.clip.image, setup.clip.identity
        self.student = SynClrNetwork(setup, rngs)
        self.teacher = weights.with_role(self.student, Buffer)
        self.predictor = ContrastHead(config.contrast.size, config.contrast.hidden, config.contrast.size, 2, rngs)
        self.schedule = WarmCosine.of(setup, 1.5e-4 / 256 * self.views / 2, b2=0.98)
        self.temperature, self.momentum = config.contrast.temperature, config.teacher_momentum
        self.mim_weight, self.chunk_size = config.mim_weight, config.chunk_size

    @classmethod
    def create(cls, setup: Setup) -> Self:
        return cls(setup)

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        images, count = batch["image"], self.tower.config.grid**2
        keys = jax.vmap(lambda key: jax.random.split(key, (2, self.views // 2)))(batch["keys"])
        pairs = dino_views(keys[:, 0].ravel(), images.reshape(-1, 2, *images.shape[2:]))
        patches = jax.vmap(jax.vmap(lambda key: jax.random.permutation(key, count)[: count // 2]))(keys[:, 1])
        return {"image": pairs.reshape(images.shape), "patches": patches}

    def outputs(self, chunk: Batch) -> dict[str, jax.Array]:
        images, patches = chunk["image"], chunk["patches"]
        captions, masked = patches.shape[:2]
        masks = jax.nn.one_hot(patches, self.tower.config.grid**2, dtype=bool).any(2)

        def tower(images: jax.Array, *masking: jax.Array) -> jax.Array:
            tokens = self.tower(rearrange(images, "b v h w c -> (b v) h w c"), *masking)
            return rearrange(tokens, "(b v) n d -> b v n d", b=captions)

        clear = tower(images)
        rerun = tower(images[:, :masked], masks.reshape(captions * masked, -1), self.student.mask_token[...])
        noise = jax.vmap(lambda key: jax.random.split(key, self.views))(chunk["keys"]).ravel()
        projected, student_mim = self.student(jnp.concatenate([rerun, clear[:, masked:]], axis=1), patches, noise)
        keys, teacher_mim = self.teacher(clear, patches, None)
        return {"query": self.predictor(projected), "key": keys, "student": student_mim, "teacher": teacher_mim}

    def loss(self, chunk: Batch, step: jax.Array) -> tuple[jax.Array, Metrics]:
        crop_bytes = self.tower.example_bytes() // 2 + self.student.adapter.stack.example_bytes(
            self.tower.config.tokens
        )
        outputs = in_chunks(self.outputs, chunk, self.views * crop_bytes, self.chunk_size)
        rows = {name: values.reshape(-1, values.shape[-1]) for name, values in outputs.items()}
        captions = jnp.arange(len(rows["query"])) // self.views
        contrast = multi_positive(rows["query"], rows["key"], captions, self.temperature)
        warmup = max(1, int(_TEMPERATURE_WARMUP * self.schedule.steps))
        temperature = jnp.asarray(optax.linear_schedule(*_TEACHER_TEMPERATURES, warmup)(step))
        targets = balanced_targets(jax.lax.stop_gradient(rows["teacher"]), temperature)
        mim = self.mim_weight * cross_entropy(targets, rows["student"], _STUDENT_TEMPERATURE).mean()
        return contrast + mim, {"contrast_loss": contrast, "mim_loss": mim}

    def optimizer(self, step: jax.Array) -> optax.GradientTransformation:
        return self.schedule.optimizer(step)

    def after_update(self, statistics: Metrics, step: jax.Array) -> Metrics:
        share = 1 - self.cosine(self.momentum, 1.0, step)
        averaged = optax.incremental_update(weights.arrays(self.student), weights.arrays(self.teacher), share)
        self.teacher = weights.replace(self.teacher, averaged)
        return statistics

    def result(self) -> StoredModel:
        return pretrained_adapter(self.clip, self.teacher.adapter.config, weights.arrays(self.teacher))
