"""AdamW over groups of parameters, which are told apart by the start of their dotted names."""

from collections.abc import Callable, Mapping
from typing import Any

import optax

from imaginefsl_jax.weights import Arrays


def _group_of(name: str, prefixes: Mapping[str, Any]) -> str:
    """The longest prefix that the name starts with."""
    return max((prefix for prefix in prefixes if name.startswith(prefix)), key=len)


def adamw(
    rates: Mapping[str, Any], weight_decay: Any, decays: Callable[[str], bool] = lambda name: True, b2: float = 0.999
) -> optax.GradientTransformation:
    """PyTorch's AdamW, with a learning rate for each name prefix ("" for the rest)."""

    def scale(updates: Arrays, params: Arrays | None) -> Arrays:
        return {name: -rates[_group_of(name, rates)] * update for name, update in updates.items()}

    decay = optax.add_decayed_weights(weight_decay, lambda params: {name: decays(name) for name in params})
    return optax.chain(optax.scale_by_adam(b2=b2), decay, optax.stateless(scale))


def clip_each_module(largest_norm: float, depth: int) -> optax.GradientTransformation:
    """Clips gradients separately for each module, meaning each value of the first `depth` parts of a name."""

    def clip(gradients: Arrays, params: Arrays | None) -> Arrays:
        groups: dict[tuple[str, ...], Arrays] = {}
        for name, gradient in gradients.items():
            groups.setdefault(tuple(name.split(".")[:depth]), {})[name] = gradient
        clipper = optax.clip_by_global_norm(largest_norm)
        return {k: v for group in groups.values() for k, v in clipper.update(group, optax.EmptyState())[0].items()}

    return optax.stateless(clip)


def not_bias_or_norm(name: str) -> bool:
    return not name.endswith((".bias", ".scale"))
