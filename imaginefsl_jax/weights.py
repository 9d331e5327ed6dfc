"""A module's arrays as a flat dict, and their three roles.

`nnx.Param` is trained, `Frozen` never changes and is never saved, and any other variable is a buffer:
it changes, but not by gradient.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
from flax import nnx, traverse_util

Arrays = dict[str, Any]
M = TypeVar("M", bound=nnx.Module)


class Frozen(nnx.Variable):
    """A pretrained weight, a data set on the device, or a setting that trials may differ in."""


class Buffer(nnx.Variable):
    """State such as a teacher's weights or a running centre."""


BUFFERS = nnx.Not(nnx.Any(nnx.Param, Frozen))
LEARNED = nnx.Not(Frozen)


def arrays(module: nnx.Module, kind: Any = ...) -> Arrays:
    """The module's arrays of one kind, under names such as `blocks.0.mlp.up.kernel`."""
    flat = nnx.to_flat_state(nnx.state(module, kind))
    return {".".join(map(str, path)): variable.get_value() for path, variable in flat}


def assemble(structure: nnx.GraphDef[M], values: Mapping[str, Any]) -> M:
    """A new module from `nnx.graphdef(module)` and all of its arrays."""
    paths = {tuple(int(part) if part.isdigit() else part for part in name.split(".")): v for name, v in values.items()}
    return nnx.merge(structure, traverse_util.unflatten_dict(paths))


def replace(module: M, values: Mapping[str, Any]) -> M:
    """A copy of the module with some arrays replaced. Names and shapes must match."""
    current = arrays(module)
    for name, value in values.items():
        if name not in current:
            raise ValueError(f"the model has no tensor {name}")
        if value.shape != current[name].shape:
            raise ValueError(f"{name} has shape {tuple(value.shape)}, but the model needs {current[name].shape}")
    return assemble(nnx.graphdef(module), current | dict(values))


def fill(module: M, values: Mapping[str, Any], kind: Any = ...) -> M:
    """`replace`, insisting on a value for every array of the given kind."""
    if missing := sorted(arrays(module, kind).keys() - values.keys()):
        raise ValueError(f"{len(missing)} tensor(s) are missing, the first being {missing[0]}")
    return replace(module, values)


def with_role(module: M, role: type[nnx.Variable], only: type[nnx.Variable] = nnx.Variable) -> M:
    """A copy of the module, sharing its arrays, in which variables of type `only` have the given role."""
    module = replace(module, {})
    for _, child in nnx.iter_modules(module):
        for name, variable in list(vars(child).items()):
            if isinstance(variable, only):
                setattr(child, name, role(variable.get_value()))
    return module


def under(prefix: str, values: Mapping[str, Any]) -> Arrays:
    """The arrays whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def prefixed(prefix: str, values: Mapping[str, Any]) -> Arrays:
    return {prefix + name: value for name, value in values.items()}


def count(module: nnx.Module, kind: Any = ...) -> int:
    return sum(array.size for array in jax.tree.leaves(arrays(module, kind)))
