"""HoM-DINO: self-distillation of an adapter on frozen CLIP, through pooled moments and masked patches."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.augment.masks import block_masks
from imaginefsl_jax.augment.recipes import dino_views
from imaginefsl_jax.backbones.identity import Identity
from imaginefsl_jax.backbones.image_tower import ImageTower
from imaginefsl_jax.layers.noise import fold
from imaginefsl_jax.losses.distillation import cross_entropy, entropy, teacher_targets
from imaginefsl_jax.methods.pretraining import Pretraining, Setup, pretrained_adapter
from imaginefsl_jax.models.adapter import Adapter, AdapterConfig
from imaginefsl_jax.models.heads import HeadConfig, PrototypeHead
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.training.method import Batch, Metrics
from imaginefsl_jax.training.optimizers import adamw, clip_each_module, not_bias_or_norm
from imaginefsl_jax.weights import Buffer

# The paper takes 40,680 steps to soften the teacher. Softened within a short run, its targets become uniform.
_SHORTEST_WARMUP = 10_000
# A sound run's `teacher_information` starts near 0.2.
_LEAST_INFORMATION = 0.01


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Pairs are a schedule's first and last values. The defaults are the paper's."""

    steps: int
    learning_rate: tuple[float, float]
    frozen_prototype_steps: int
    weight_decay: tuple[float, float] = (0.04, 0.4)
    momentum: tuple[float, float] = (0.996, 1.0)
    teacher_temperature: tuple[float, float] = (0.04, 0.07)
    temperature_warmup: float = 0.3
    student_temperature: float = 0.1
    centre_momentum: float = 0.9
    largest_gradient_norm: float = 3.0
    mask_ratios: tuple[float, float] = (0.1, 0.5)
    # The released code divides by three loss terms where, without local crops, it has two.
    hom_weight: float = 2 / 3
    mim_weight: float = 1.0
    # A shortcut: the mask token stays at zero, so that no gradient has to cross the tower.
    fixed_mask_token: bool = False


class HomDinoNetwork(nnx.Module):
    """What the student trains and the teacher averages."""

    def __init__(
        self, tower_width: int, adapter: AdapterConfig, heads: HeadConfig, drop_path: float, rngs: nnx.Rngs
    ) -> None:
        self.mask_token = nnx.Param(jnp.zeros(tower_width))
        self.adapter = Adapter(adapter, rngs, drop_path)
        self.hom_head = PrototypeHead(self.adapter.pool.size, heads, rngs)
        self.mim_head = PrototypeHead(adapter.width, heads, rngs)


class HomDino(Pretraining):
    """A batch is a list of groups of crops: all first views, then their second views. Half of a group is masked.

    In training a group is one pair, with one of its views masked by a coin toss. Every term of the loss depends on
    one crop's mask alone, so the objective is that of masking a random half of the batch, and no crop has to move
    to another device or chunk.
    """

    kind = "homdino"
    views = 2

    def __init__(self, tower: ImageTower, student: HomDinoNetwork, recipe: Recipe, clip: Identity) -> None:
        super().__init__(recipe.steps)
        self.tower, self.student, self.recipe = tower, student, recipe
        self.teacher = weights.with_role(student, Buffer)
        prototypes = student.hom_head.prototypes.shape[1]
        self.hom_centre, self.mim_centre = Buffer(jnp.zeros(prototypes)), Buffer(jnp.zeros(prototypes))
        self.clip = clip

    @classmethod
    def create(cls, setup: Setup) -> Self:
        config, clip, rate = setup.config, setup.clip, setup.learning_rate(1e-4 / 1024)
        recipe = Recipe(
            steps=setup.steps,
            learning_rate=(rate, min(rate, config.final_learning_rate)),
            # The first epoch, or the same share of a run that `steps` cuts short.
            frozen_prototype_steps=math.ceil(min(len(setup.images) / setup.batch_size, setup.steps / config.epochs)),
            momentum=(config.teacher_momentum, 1.0),
            temperature_warmup=max(Recipe.temperature_warmup, _SHORTEST_WARMUP / setup.steps),
            mim_weight=config.mim_weight,
            fixed_mask_token=config.get("fixed_mask_token", False),
        )
        heads, rngs = HeadConfig(**config.heads), nnx.Rngs(config.seed)
        student = HomDinoNetwork(clip.config.width, setup.adapter, heads, config.drop_path, rngs)
        return cls(clip.image, student, recipe, clip.identity)

    def augment(self, batch: Batch, key: jax.Array) -> Batch:
        mask_key, toss_key = jax.random.split(key)
        pairs = len(batch["image"])
        masks = block_masks(mask_key, pairs, self.tower.config.grid, self.recipe.mask_ratios)
        masked = jax.random.bernoulli(toss_key, shape=(pairs, 1)) == jnp.array([False, True])
        return {"image": dino_views(batch["keys"], batch["image"]), "masks": masks[:, None] & masked[..., None]}

    def encode(self, chunk: Batch) -> Batch:
        return chunk | {"tokens": _in_groups(self.tower(_flat(chunk["image"])), chunk["image"])}

    def loss(self, chunk: Batch, step: jax.Array) -> tuple[jax.Array, Metrics]:
        recipe, teacher, student = self.recipe, self.teacher, self.student
        crops = chunk["masks"].shape[1]
        order = jnp.argsort(~chunk["masks"].any(-1), axis=1)
        masked, clear = order[:, : crops // 2], order[:, crops // 2 :]
        masks = _flat(_take(chunk["masks"], masked))
        # The masked patches' positions come first; `counted` tells them from the padding after them.
        patches = jnp.argsort(~masks, axis=1)[:, : int(recipe.mask_ratios[1] * masks.shape[1])]
        counted = _take(masks, patches)

        def hom_and_mim(
            network: HomDinoNetwork, tokens: jax.Array, keys: jax.Array | None
        ) -> tuple[jax.Array, jax.Array]:
            """Logits for tokens in groups whose masked crops come first."""
            adapted = network.adapter(_flat(tokens), keys)
            hom = _in_groups(network.hom_head(network.adapter.pool(adapted)), tokens)
            return hom, network.mim_head(_take(_flat(_in_groups(adapted, tokens)[:, : crops // 2]), patches + 1))

        teacher_hom, teacher_mim = hom_and_mim(teacher, _take(chunk["tokens"], order), None)
        # An unmasked crop's tokens are the teacher's, so only the masked half crosses the tower again.
        mask_token = student.mask_token[...]
        mask_token = jax.lax.stop_gradient(mask_token) if recipe.fixed_mask_token else mask_token
        rerun = self.tower(_flat(_take(chunk["image"], masked)), masks, mask_token)
        tokens = jnp.concatenate([_in_groups(rerun, masked), _take(chunk["tokens"], clear)], axis=1)
        keys = _flat(jnp.stack([fold(chunk["keys"], crop) for crop in range(crops)], axis=1))  # type: ignore[misc]
        student_hom, student_mim = hom_and_mim(student, tokens, keys)

        temperature = self._teacher_temperature(step)
        hom_targets = teacher_targets(teacher_hom, self.hom_centre[...], temperature)
        other_view = _take(jnp.argsort(order, axis=1), (order + crops // 2) % crops)
        hom = cross_entropy(_take(hom_targets, other_view), student_hom, recipe.student_temperature).mean()
        mim_targets = teacher_targets(teacher_mim, self.mim_centre[...], temperature)
        per_patch = cross_entropy(mim_targets, student_mim, recipe.student_temperature)
        # Halved, because the unmasked crops count as zero.
        mim = ((per_patch * counted).sum(1) / jnp.maximum(counted.sum(1), 1)).mean() / 2

        terms = {"hom_loss": recipe.hom_weight * hom, "mim_loss": recipe.mim_weight * mim}
        return terms["hom_loss"] + terms["mim_loss"], terms | {
            "teacher_entropy": entropy(hom_targets).mean(),
            "mean_target": hom_targets.mean((0, 1)),
            "mean_hom_logits": teacher_hom.mean((0, 1)),
            "summed_mim_logits": (teacher_mim * counted[..., None]).sum(1).mean(0),
            "masked_patches": counted.sum(1).mean(),
        }

    def optimizer(self, step: jax.Array) -> optax.GradientTransformation:
        rate = self.cosine(*self.recipe.learning_rate, step)
        prototype_rate = rate * (step >= self.recipe.frozen_prototype_steps)
        rates = {"": rate, "student.hom_head.prototypes": prototype_rate, "student.mim_head.prototypes": prototype_rate}
        return optax.chain(
            clip_each_module(self.recipe.largest_gradient_norm, depth=2),
            adamw(rates, self.cosine(*self.recipe.weight_decay, step), not_bias_or_norm),
        )

    def after_update(self, statistics: Metrics, step: jax.Array) -> Metrics:
        momentum = self.cosine(*self.recipe.momentum, step)
        averaged = optax.incremental_update(weights.arrays(self.student), weights.arrays(self.teacher), 1 - momentum)
        self.teacher = weights.replace(self.teacher, averaged)
        mean_mim_logits = statistics["summed_mim_logits"] / statistics["masked_patches"]
        for centre, mean in ((self.hom_centre, statistics["mean_hom_logits"]), (self.mim_centre, mean_mim_logits)):
            centre[...] = optax.incremental_update(mean, centre[...], 1 - self.recipe.centre_momentum)
        # In either collapse, onto one prototype or onto all alike, targets say nothing of their crops.
        return {name: statistics[name] for name in ("hom_loss", "mim_loss", "teacher_entropy")} | {
            "prototypes_in_use": jnp.exp(entropy(statistics["mean_target"])),
            "teacher_information": entropy(statistics["mean_target"]) - statistics["teacher_entropy"],
            "learning_rate": self.cosine(*self.recipe.learning_rate, step),
            "weight_decay": self.cosine(*self.recipe.weight_decay, step),
            "teacher_momentum": momentum,
            "teacher_temperature": self._teacher_temperature(step),
        }

    def trouble(self, metrics: Mapping[str, Any]) -> str:
        information, in_use = (metrics[key] or 0.0 for key in ("teacher_information", "prototypes_in_use"))
        if information >= _LEAST_INFORMATION:
            return ""
        return (
            f"Pretraining has collapsed: the teacher gives all pictures nearly the same target (teacher_information is "
            f"{information:.4f}, with {in_use:.0f} prototypes in use), so this adapter is unlikely to help. Check that "
            "the pictures differ, keep teacher_momentum near 0.996, or lower learning_rate."
        )

    def example_bytes(self) -> int:
        return self.tower.example_bytes() + 2 * self.student.adapter.stack.example_bytes(self.tower.config.tokens)

    def result(self) -> StoredModel:
        """The teacher, which fine-tuning starts from."""
        return pretrained_adapter(self.clip, self.teacher.adapter.config, weights.arrays(self.teacher))

    def _teacher_temperature(self, step: jax.Array) -> jax.Array:
        warmup = max(1, int(self.recipe.temperature_warmup * self.recipe.steps) - 1)
        return jnp.asarray(optax.linear_schedule(*self.recipe.teacher_temperature, warmup)(step))


def _flat(groups: jax.Array) -> jax.Array:
    return groups.reshape(-1, *groups.shape[2:])


def _in_groups(rows: jax.Array, like: jax.Array) -> jax.Array:
    return rows.reshape(len(like), -1, *rows.shape[1:])


def _take(groups: jax.Array, indices: jax.Array) -> jax.Array:
    """For each group, its members at that group's indices."""
    return jax.vmap(lambda group, chosen: group[chosen])(groups, indices)
