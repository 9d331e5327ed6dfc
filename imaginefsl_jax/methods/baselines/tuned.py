"""What the trained baselines share: a start from a run on the base set, and class embeddings that training moves."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.encoder import SUMMARY, summary_features
from imaginefsl_jax.evaluation.inference import compiled
from imaginefsl_jax.layers.noise import Keys
from imaginefsl_jax.layers.norm import unit
from imaginefsl_jax.methods.classifier import Classifier, Features
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.weights import Buffer, Frozen

# More prompts than this cross the text tower in groups, which the backward pass computes again.
_PROMPTS_AT_ONCE = 128


class Tuned(Classifier):
    """Cosines of images and classes. No trained weight belongs to a class, so all carry over to other classes."""

    needs_names = True
    features_name = SUMMARY

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs) -> None:
        super().__init__(clip, classes, rngs)
        self.text, self.scale = Buffer(jnp.zeros((classes, clip.config.output))), clip.scale

    def started(self, task: Task) -> Self:
        """With the trained weights of `pretrained`, a run of the same method, if there is one."""
        if self.needs_names and task.named.count(False) > 1:
            raise UserError(f"{self.kind} cannot tell classes without names apart. Set data.names, or use instant.")
        if task.pretrained is None:
            return self
        if task.pretrained.kind != self.kind:
            raise UserError(
                f"{self.kind} cannot start from a {task.pretrained.kind} model. To pretrain it, run this config with "
                "the base set as data.synthetic and no data.root, and give that run as pretrained."
            )
        try:
            return weights.replace(
                self, {name: task.pretrained.arrays[name] for name in weights.arrays(self, nnx.Param)}
            )
        except ValueError as error:
            raise UserError(f"pretrained has other settings ({error}). Use {task.pretrained.settings}.") from error

    def encode(self, pixels: jax.Array) -> Features:
        return summary_features(self.tower, pixels)

    def embed(self, features: Features, keys: Keys) -> jax.Array:
        """The images' embeddings."""
        return features["tokens"][:, 0]

    def class_embeddings(self, training: bool) -> jax.Array:
        return self.text[...]

    def branches(self, features: Features, keys: Keys = None) -> list[jax.Array]:
        text = self.class_embeddings(training=keys is not None)
        return [self.scale * jnp.matmul(unit(self.embed(features, keys)), text.T, precision="highest")]

    def embedding(self, features: Features) -> jax.Array:
        return unit(self.embed(features, None))

    def example_bytes(self) -> int:
        return self.tower.forward_bytes()


class TunedText(Tuned):
    """Every step passes a prompt for each class through the text tower. A finished classifier keeps the result."""

    repeats_work = True

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs) -> None:
        super().__init__(clip, classes, rngs)
        self.text_tower = clip.text
        self.ids = Frozen(jnp.zeros((classes, 0), jnp.int32))

    def prompts(self, task: Task) -> list[str]:
        raise NotImplementedError

    def embed_ids(self, ids: jax.Array) -> jax.Array:
        return self.text_tower(ids)

    def started(self, task: Task) -> Self:
        model = super().started(task)
        model.ids = Frozen(model.token_ids(task))
        return model

    def token_ids(self, task: Task) -> np.ndarray:
        ids = task.clip.tokenizer(self.prompts(task))
        return ids[:, : task.clip.text.config.read_at(ids).max() + 1]

    def class_embeddings(self, training: bool) -> jax.Array:
        return _embed_prompts(self, self.ids[...]) if training else self.text[...]

    def finished(self) -> Self:
        return weights.replace(self, {"text": compiled(_embed_prompts, self)(self.ids[...])})

    def embed_unseen(self, task: Task) -> np.ndarray:
        return np.asarray(compiled(_embed_prompts, self)(self.token_ids(task)))


def _embed_prompts(model: TunedText, ids: jax.Array) -> jax.Array:
    if len(ids) <= _PROMPTS_AT_ONCE:
        return unit(model.embed_ids(ids))
    groups = jnp.resize(ids, (-(-len(ids) // _PROMPTS_AT_ONCE), _PROMPTS_AT_ONCE, ids.shape[1]))
    embeddings = jax.lax.map(jax.checkpoint(lambda group: model.embed_ids(group)), groups)
    return unit(embeddings.reshape(-1, embeddings.shape[-1])[: len(ids)])
