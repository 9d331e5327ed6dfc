"""A name table: one list of rules that converts a foreign state dict to our arrays, and back."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from imaginefsl_jax.weights import Arrays


@dataclasses.dataclass(frozen=True)
class Rearrangement:
    """How a tensor is rearranged on the way in and on the way out."""

    to_ours: Callable[[Any], Any]
    to_theirs: Callable[[Any], Any]


def _unflatten_patch(kernel: np.ndarray) -> np.ndarray:
    patch = math.isqrt(len(kernel) // 3)
    return kernel.reshape(patch, patch, 3, -1).transpose(3, 2, 0, 1)


SAME = Rearrangement(lambda x: x, lambda x: x)
TRANSPOSED = Rearrangement(lambda x: x.T, lambda x: x.T)
ONE_ROW = Rearrangement(lambda x: x[0], lambda x: x[None])
ONE_TOKEN = Rearrangement(lambda x: x[0, 0], lambda x: x[None, None])
PATCH_CONVOLUTION = Rearrangement(lambda x: x.transpose(2, 3, 1, 0).reshape(-1, len(x)), _unflatten_patch)


@dataclasses.dataclass(frozen=True)
class Rule:
    """Pairs two names, in which `#` stands for a number. Several foreign tensors are joined along their first axis."""

    ours: str
    theirs: str | tuple[str, ...]
    layout: Rearrangement = SAME

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.theirs,) if isinstance(self.theirs, str) else self.theirs


def linear(ours: str, *theirs: str) -> list[Rule]:
    return [
        Rule(f"{ours}.kernel", tuple(f"{name}.weight" for name in theirs), TRANSPOSED),
        Rule(f"{ours}.bias", tuple(f"{name}.bias" for name in theirs)),
    ]


def norm(ours: str, theirs: str) -> list[Rule]:
    return [Rule(f"{ours}.scale", f"{theirs}.weight"), Rule(f"{ours}.bias", f"{theirs}.bias")]


def nest(ours: str, theirs: str, rules: Iterable[Rule]) -> list[Rule]:
    """The rules with a prefix before each side's names."""
    return [Rule(ours + rule.ours, tuple(theirs + part for part in rule.parts), rule.layout) for rule in rules]


def to_ours(rules: Sequence[Rule], tensors: Mapping[str, Any], exempt: Sequence[str] = ()) -> Arrays:
    """Converts every tensor, except those whose names match a regular expression in `exempt`."""
    converted, used = {}, set()
    for rule, numbers in _matches(rules, tensors, lambda rule: rule.parts[0]):
        names = [_with_numbers(part, numbers) for part in rule.parts]
        if missing := [name for name in names if name not in tensors]:
            raise ValueError(f"the tensor {missing[0]} is missing")
        joined = tensors[names[0]] if len(names) == 1 else np.concatenate([tensors[name] for name in names])
        converted[_with_numbers(rule.ours, numbers)] = rule.layout.to_ours(joined)
        used.update(names)
    _check_all_used(tensors, used, exempt)
    return converted


def names_of(rules: Sequence[Rule]) -> re.Pattern[str]:
    """A pattern for the foreign names that the rules read."""
    return re.compile("|".join(_pattern(part) for rule in rules for part in rule.parts))


def to_theirs(rules: Sequence[Rule], values: Mapping[str, Any], exempt: Sequence[str] = ()) -> Arrays:
    converted, used = {}, set()
    for rule, numbers in _matches(rules, values, lambda rule: rule.ours):
        name = _with_numbers(rule.ours, numbers)
        joined = rule.layout.to_theirs(np.asarray(values[name]))
        pieces = [joined] if len(rule.parts) == 1 else np.split(joined, len(rule.parts))
        for part, piece in zip(rule.parts, pieces, strict=True):
            converted[_with_numbers(part, numbers)] = np.asarray(piece, order="C")
        used.add(name)
    _check_all_used(values, used, exempt)
    return converted


def _matches(
    rules: Sequence[Rule], names: Iterable[str], side: Callable[[Rule], str]
) -> Iterable[tuple[Rule, tuple[str, ...]]]:
    for rule in rules:
        pattern = re.compile(_pattern(side(rule)))
        yield from ((rule, match.groups()) for name in names if (match := pattern.fullmatch(name)))


def _pattern(name: str) -> str:
    return r"(\d+)".join(map(re.escape, name.split("#")))


def _with_numbers(name: str, numbers: Sequence[str]) -> str:
    return name.replace("#", "{}").format(*numbers)


def _check_all_used(names: Iterable[str], used: set[str], exempt: Sequence[str]) -> None:
    left = [name for name in names if name not in used and not any(re.fullmatch(pattern, name) for pattern in exempt)]
    if left:
        raise ValueError(f"{len(left)} tensor(s) are not part of this model, the first being {left[0]}")
