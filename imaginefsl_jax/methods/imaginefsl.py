"""ImagineFSL's two classifiers: the adapter on a frozen tower, and the same with LoRA in the tower."""

import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.layers.linear import Linear
from imaginefsl_jax.layers.lora import LoraConfig, with_lora
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import unit
from imaginefsl_jax.methods.classifier import Classifier, Features
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.models.adapter import Adapter, AdapterConfig
from imaginefsl_jax.models.model_store import ADAPTER_KIND, StoredModel


class ImagineFsl(Classifier):
    """The V classifier reads the adapter's moments, and the VL classifier the tower's embedding."""

    kind = "finetune"
    has_biases = True  # and a learned scale

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs, *, adapter: AdapterConfig) -> None:
        super().__init__(clip, classes, rngs)
        self.adapter = Adapter(adapter, rngs)
        bias = self.has_biases
        init = nnx.initializers.normal(0.01)
        self.v = Linear(self.adapter.pool.size, classes, bias=bias, init=init, rngs=rngs, exact=True)
        self.vl = Linear(clip.config.output, classes, bias=bias, init=init, rngs=rngs, exact=True)
        self.scale = clip.scale
        self.log_scale = nnx.data(nnx.Param(jnp.float32(math.log(clip.scale))) if bias else None)

    @classmethod
    def create(cls, task: Task, config: ConfigDict, **settings: Any) -> Self:
        adapter, start = adapter_start(task, config)
        model = cls(task.clip, task.classes, nnx.Rngs(config.seed), adapter=adapter, **settings)
        return weights.replace(model, start | {"vl.kernel": task.text.T})

    def settings(self) -> dict[str, Any]:
        return {"adapter": self.adapter.config}

    def branches(self, features: Features, keys: Keys = None) -> list[jax.Array]:
        tokens = features["tokens"]
        scale = self.scale if self.log_scale is None else jnp.exp(self.log_scale[...])
        return [self.v(self.adapter.pool(self.adapter(tokens))), scale * self.vl(unit(tokens[:, 0]))]

    def example_bytes(self) -> int:
        return self.tower.forward_bytes() + self.adapter.stack.example_bytes(self.tower.config.tokens)

    def rates(self, config: ConfigDict) -> Mapping[str, float]:
        return {"": config.learning_rate, "v.": 10 * config.learning_rate, "vl.": 0.2 * config.learning_rate}

    def fuse(self, branches: list[Any], weight: Any) -> Any:
        v, vl = (logits / ((logits**2).sum(-1, keepdims=True) + 1e-24) ** 0.5 for logits in branches)
        return weight * v + (1 - weight) * vl

    def even_fusion(self, branches: list[Any], share: float = 1.0) -> tuple[float, float]:
        v, vl = (float(np.linalg.norm(logits, axis=-1).mean()) for logits in branches)
        return share * v / (share * v + vl), (share * v + vl) / 2


class ImagineFslLora(ImagineFsl):
    kind = "finetune_lora"
    has_biases = False

    def __init__(
        self, clip: Backbone, classes: int, rngs: nnx.Rngs, *, adapter: AdapterConfig, lora: LoraConfig
    ) -> None:
        super().__init__(clip, classes, rngs, adapter=adapter)
        self.tower = with_lora(clip.image, lora, rngs)

    @classmethod
    def create(cls, task: Task, config: ConfigDict, **settings: Any) -> Self:
        return super().create(task, config, lora=lora_settings(config))

    def settings(self) -> dict[str, Any]:
        attention: Any = self.tower.stack.blocks[0].mixer
        return super().settings() | {"lora": attention.qkv.lora.settings()}

    def encode(self, pixels: jax.Array) -> Features:
        return {"pixels": pixels}

    def branches(self, features: Features, keys: Keys = None) -> list[jax.Array]:
        return super().branches({"tokens": self.tower(features["pixels"], keys=keys)})

    def embedding(self, features: Features) -> jax.Array:
        return unit(self.tower(features["pixels"])[:, 0])  # as in `branches`, so that the two share one pass

    def example_bytes(self) -> int:
        return self.tower.example_bytes()

    def rates(self, config: ConfigDict) -> Mapping[str, float]:
        return {"": config.learning_rate, "v.": 10 * config.learning_rate, "tower.": config.lora_learning_rate}

    def fuse(self, branches: list[Any], weight: Any) -> Any:
        return weight * branches[0] + branches[1]

    def even_fusion(self, branches: list[Any], share: float = 1.0) -> tuple[float, float]:
        return share, 0.5


def lora_settings(config: ConfigDict) -> LoraConfig:
    if config.lora_rank < 1 or not 0 <= config.lora_dropout < 1:
        raise UserError("lora_rank must be at least 1, and lora_dropout at least 0 and less than 1.")
    return LoraConfig(config.lora_rank, config.lora_alpha, config.lora_dropout)


def stored_adapter(stored: StoredModel, what: str) -> AdapterConfig:
    """The shape of the adapter in a pretraining run's model or in one of ImagineFSL's classifiers."""
    kinds = [ADAPTER_KIND, ImagineFsl.kind, *(variant.kind for variant in ImagineFsl.__subclasses__())]
    if stored.kind not in kinds:
        raise UserError(f"{what} is a model without an adapter ({stored.kind}). Give a homdino or finetune run.")
    return stored.setting("adapter", AdapterConfig)


def adapter_start(task: Task, config: ConfigDict) -> tuple[AdapterConfig, weights.Arrays]:
    """The adapter's shape, and its arrays (named `adapter.…`) if there is a pretrained one."""
    if task.pretrained is None:
        return AdapterConfig.for_width(task.clip.config.output, config.adapter.depth, config.adapter.pooling), {}
    adapter = stored_adapter(task.pretrained, "pretrained")
    for key in ("depth", "pooling"):
        if config.adapter[key] not in (None, "", getattr(adapter, key)):
            raise UserError(f"The pretrained adapter's {key} is {getattr(adapter, key)}. Leave adapter.{key} unset.")
    return adapter, weights.prefixed("adapter.", weights.under("adapter.", task.pretrained.arrays))
