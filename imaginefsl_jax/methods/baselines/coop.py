"""CoOp (Zhou et al., 2022): the words before each class's name are vectors to learn."""

from typing import Any, Self

import jax
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.layers.linear import SMALL_NORMAL
from imaginefsl_jax.methods.baselines.tuned import TunedText
from imaginefsl_jax.methods.task import Task


class Coop(TunedText):
    kind = "coop"
    needs_names = False

    def __init__(self, clip: Backbone, classes: int, rngs: nnx.Rngs, *, context: int) -> None:
        super().__init__(clip, classes, rngs)
        self.context = nnx.Param(SMALL_NORMAL(rngs.params(), (context, clip.text.config.width)))

    @classmethod
    def create(cls, task: Task, config: ConfigDict) -> Self:
        if not 1 <= config.context <= (most := task.clip.text.config.context // 2):
            raise UserError(f"context must be from 1 to {most}, to leave room for the names, not {config.context}.")
        if not task.clip.text.config.causal:
            raise UserError(
                f"coop puts its vectors after a start token, and the text tower of {task.clip.files.source} has none. "
                "Set clip to a CLIP model, or use baselines/clip_adapter."
            )
        return cls(task.clip, task.classes, nnx.Rngs(config.seed), context=config.context).started(task)

    def settings(self) -> dict[str, Any]:
        return {"context": self.context.shape[0]}

    def prompts(self, task: Task) -> list[str]:
        # Each X is one token, which holds the place of a vector. Labels tell apart the classes that have no name.
        names = [name or label for name, label in zip(task.shots.names, task.shots.classes, strict=True)]
        return [f"{'X ' * self.context.shape[0]}{name}." for name in names]

    def embed_ids(self, ids: jax.Array) -> jax.Array:
        vectors = self.text_tower.vocabulary[...][ids].at[:, 1 : 1 + self.context.shape[0]].set(self.context[...])
        return self.text_tower(ids, vectors)
