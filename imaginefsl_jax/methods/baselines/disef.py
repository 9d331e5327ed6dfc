"""DISEF's fine-tuning (Turrisi da Costa et al., 2023): LoRA on the queries and values of both of CLIP's towers."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.layers.linear import Linear
from imaginefsl_jax.layers.lora import Lora, LoraConfig
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.methods.baselines.tuned import TunedText
from imaginefsl_jax.methods.classifier import Features
from imaginefsl_jax.methods.imaginefsl import lora_settings
from imaginefsl_jax.methods.task import Task


class QueryValueLora(Lora):
    def __init__(self, layer: Linear, config: LoraConfig, rngs: nnx.Rngs) -> None:
        super().__init__(layer, 2, config, rngs)
        self.up = nnx.Param(jnp.zeros((config.rank, 2 * layer.kernel.shape[1] // 3)))

    def _spread_up(self) -> jax.Array:
        query, value = jnp.split(super()._spread_up(), 2, axis=1)
        return jnp.concatenate([query, jnp.zeros_like(query), value], axis=1)


class Disef(TunedText):
    kind = "disef"

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs, *, lora: LoraConfig) -> None:
        super().__init__(clip, classes, rngs)
        self.tower, self.text_tower = weights.replace(clip.image, {}), weights.replace(clip.text, {})
        block: Any
        for block in (*self.tower.stack.blocks, *self.text_tower.stack.blocks):
            block.mixer.qkv.lora = QueryValueLora(block.mixer.qkv, lora, rngs)

    @classmethod
    def create(cls, task: Task, config: ConfigDict) -> Self:
        return cls(task.clip, task.classes, nnx.Rngs(config.seed), lora=lora_settings(config)).started(task)

    def settings(self) -> dict[str, Any]:
        attention: Any = self.tower.stack.blocks[0].mixer
        return {"lora": attention.qkv.lora.settings()}

    def prompts(self, task: Task) -> list[str]:
        return [prompts[0] for prompts in task.prompts]

    def encode(self, pixels: jax.Array) -> Features:
        return {"pixels": pixels}

    def embed(self, features: Features, keys: Keys) -> jax.Array:
        return self.tower.summary(features["pixels"], keys)

    def example_bytes(self) -> int:
        return self.tower.example_bytes()
