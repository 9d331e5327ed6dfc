"""The text adapter of Table S-7a: HoM-DINO with a CLIP loss added, and the classifier that is tuned from it."""

import contextlib
import logging
import math
from collections.abc import Generator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.backbones.text_tower import TextTower
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.texts import embed_prompts
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.captions import caption
from imaginefsl_jax.layers.block import transformer
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import unit
from imaginefsl_jax.losses.contrastive import clip_loss
from imaginefsl_jax.methods.classifier import CLIP_SCALE, Features
from imaginefsl_jax.methods.homdino import HomDino
from imaginefsl_jax.methods.imaginefsl import ImagineFsl
from imaginefsl_jax.methods.pretraining import Setup, in_chunks
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.models.adapter import AdapterConfig
from imaginefsl_jax.training.method import Batch, Metrics
from imaginefsl_jax.weights import Buffer

DEPTH = 3
_logger = logging.getLogger(__name__)


class TextAdapter(nnx.Module):
    """Blocks like the image adapter's on the text tower's projected tokens. They are causal, so padding is ignored."""

    def __init__(self, like: AdapterConfig, rngs: nnx.Rngs) -> None:
        self.stack = transformer(
            like.width, DEPTH, like.heads, like.hidden, head_width=like.head_width, causal=True, rngs=rngs
        )
        self.scale = nnx.Param(jnp.float32(math.log(CLIP_SCALE)))  # the logarithm of the CLIP loss's scale


class AdaptedText(nnx.Module):
    """Takes the place of a text tower."""

    def __init__(self, tower: TextTower, adapter: TextAdapter) -> None:
        self.tower, self.adapter, self.config = tower, adapter, tower.config

    def __call__(self, ids: jax.Array) -> jax.Array:
        tokens = self.tower.project(self.tower.hidden(ids))
        return self.adapter.stack(tokens)[jnp.arange(len(ids)), self.config.read_at(ids)]


class HomDinoWithText(HomDino):
    """As in SLIP, the CLIP loss reads a pass of its own: the student's CLS of the second view, without a mask."""

    kind = "homdino_text"
    student: Any  # a `HomDinoNetwork` with a `text_adapter` added
    text_tower: TextTower
    clip_weight: float
    chunk_size: int | None

    @classmethod
    def check(cls, images: ImageSet) -> None:
        if not (example := caption(images, 0)):
            raise UserError("The text adapter needs captions or class names. Set data.root to a run of `synthesize`.")
        _logger.info("The first picture's text is %r.", example)

    @classmethod
    def create(cls, setup: Setup) -> Self:
        method = super().create(setup)
        # Within the student it is clipped, averaged and saved with the rest.
        method.student.text_adapter = TextAdapter(setup.adapter, nnx.Rngs(setup.config.seed + 1))
        method.teacher = weights.with_role(method.student, Buffer)
        method.text_tower = setup.clip.text
        method.clip_weight, method.chunk_size = setup.config.clip_weight, setup.config.chunk_size
        return method

    @classmethod
    def batches(cls, setup: Setup, first_step: int, rows: slice) -> Generator[Batch, None, None]:
        with contextlib.closing(super().batches(setup, first_step, rows)) as stream:
            for batch in stream:
                yield batch | {"ids": setup.clip.tokenizer([caption(setup.images, i) for i in batch["index"]])}

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        return super().augment(batch, key) | {"ids": batch["ids"]}

    def encode(self, chunk: Batch) -> Batch:
        return chunk

    def loss(self, chunk: Batch, step: jax.Array) -> tuple[jax.Array, Metrics]:
        def outputs(part: Batch) -> tuple[Any, jax.Array, jax.Array]:
            part = HomDino.encode(self, part)
            image = self.student.adapter(part["tokens"][:, 1], part["keys"])[:, 0]
            text = AdaptedText(self.text_tower, self.student.text_adapter)(part["ids"])
            return jax.tree.map(lambda mean: mean[None], HomDino.loss(self, part, step)), image, text

        means, images, texts = in_chunks(outputs, chunk, super().example_bytes(), self.chunk_size)
        distillation, statistics = jax.tree.map(lambda mean: mean.mean(0), means)
        scale = jnp.minimum(jnp.exp(self.student.text_adapter.scale[...]), CLIP_SCALE)
        contrast = self.clip_weight * clip_loss(images, texts, scale)
        return distillation + contrast, statistics | {"clip_loss": contrast}

    def after_update(self, statistics: Metrics, step: jax.Array) -> Metrics:
        return super().after_update(statistics, step) | {"clip_loss": statistics["clip_loss"]}

    def example_bytes(self) -> int:
        return 0


class ImagineFslWithText(ImagineFsl):
    """The VL classifier works where the CLIP loss did: it reads the adapter's CLS, and starts from adapted prompts."""

    kind = "finetune_text"
    log_scale: nnx.Param

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs, *, adapter: AdapterConfig) -> None:
        super().__init__(clip, classes, rngs, adapter=adapter)
        # Not trained, but kept for classes that have no rows.
        self.text_adapter = weights.with_role(TextAdapter(self.adapter.config, rngs), Buffer)

    @classmethod
    def create(cls, task: Task, config: ConfigDict, **settings: Any) -> Self:
        if not (start := weights.under("text_adapter.", task.pretrained.arrays if task.pretrained else {})):
            raise UserError("This method needs a text adapter. Set pretrained to a run of ablations/homdino_text.")
        model = weights.replace(super().create(task, config), weights.prefixed("text_adapter.", start))
        return weights.replace(model, {"vl.kernel": model.embed_unseen(task).T})

    def branches(self, features: Features, keys: Keys = None) -> list[jax.Array]:
        adapted = self.adapter(features["tokens"])
        return [self.v(self.adapter.pool(adapted)), jnp.exp(self.log_scale[...]) * self.vl(unit(adapted[:, 0]))]

    def embed_unseen(self, task: Task) -> np.ndarray:
        return embed_prompts(task.clip, task.prompts, AdaptedText(task.clip.text, self.text_adapter))

    def embedding(self, features: Features) -> jax.Array:
        return unit(self.adapter(features["tokens"])[:, 0])
