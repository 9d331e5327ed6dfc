"""The one data-parallel mesh axis, and how batches are divided among hosts, devices, lanes and chunks."""

import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from imaginefsl_jax import hosts
from imaginefsl_jax.devices.threads import usable_cores
from imaginefsl_jax.errors import UserError

AXIS = "batch"
# Larger chunks fall out of a CPU's caches and run slower, which pays only where every chunk repeats some work.
_CPU_CHUNK_BYTES, _LARGE_CPU_CHUNK_BYTES = 2**28, 2**30
# Each lane holds a chunk and a gradient. Further cores help within the operations.
_MOST_LANES = 4
_logger = logging.getLogger(__name__)


def one_cpu() -> bool:
    return jax.default_backend() == "cpu" and jax.device_count() == 1


def mesh() -> Mesh:
    # Ordered by host, so that each host holds one contiguous range of rows.
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    return Mesh(np.array(devices), (AXIS,), axis_types=(AxisType.Auto,))


def replicated() -> NamedSharding:
    return NamedSharding(mesh(), PartitionSpec())


def by_rows() -> NamedSharding:
    return NamedSharding(mesh(), PartitionSpec(AXIS))


def replicate(tree: Any) -> Any:
    """Puts a copy of every array on every device. Each host must pass the same values."""
    sharding = replicated()
    if not hosts.several():
        return jax.device_put(tree, sharding)

    def place(array: Any) -> jax.Array:
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            return array
        return jax.make_array_from_process_local_data(sharding, np.asarray(array), np.shape(array))

    return jax.tree.map(place, tree)


def host_rows(batch_size: int) -> slice:
    """The rows of a global batch that this host reads."""
    share = batch_size // jax.process_count()
    return slice(jax.process_index() * share, (jax.process_index() + 1) * share)


def shard_rows(batch: Any) -> Any:
    """The global batch made of every host's `host_rows`."""
    sharding = by_rows()
    return jax.tree.map(lambda rows: jax.make_array_from_process_local_data(sharding, np.asarray(rows)), batch)


def to_host(tree: Any) -> Any:
    """Whole NumPy arrays on every host."""
    return multihost_utils.process_allgather(tree, tiled=True) if hosts.several() else jax.device_get(tree)


def fit_batch_size(requested: int | None, default: int, multiple: int = 1) -> int:
    """A global batch size that gives each device a whole number of groups of `multiple` examples."""
    unit = jax.device_count() * multiple
    wanted = requested or default
    nearest = max(1, int(wanted / unit + 0.5)) * unit
    if nearest != wanted:
        if requested:
            raise UserError(
                f"batch_size {requested} cannot be shared by {jax.device_count()} device(s): it must be a multiple "
                f"of {unit}. Use {nearest}, or leave batch_size unset."
            )
        _logger.info(
            "Using a batch of %d, the nearest to %d that %d devices share.", nearest, default, unit // multiple
        )
    return nearest


def count_chunks(batch_size: int, example_bytes: int, chunk_size: int | None = None, large: bool = False) -> int:
    """The fewest equal chunks of a batch whose working memory fits a device, or that hold at most `chunk_size` each."""
    per_device = max(1, batch_size // jax.device_count())
    if chunk_size is None:
        free = _free_bytes()
        room = (_LARGE_CPU_CHUNK_BYTES if large else _CPU_CHUNK_BYTES) if free is None else free // 2
        chunk_size = max(1, room // max(1, example_bytes))
    return next(n for n in range(1, per_device + 1) if per_device % n == 0 and per_device // n <= chunk_size)


def _free_bytes() -> int | None:
    """What is left on the fullest device of any host, since all must compile the same program. A CPU does not say."""
    memories = [device.memory_stats() or {} for device in jax.local_devices()]
    if not memories[0].get("bytes_limit"):
        return None
    free = np.array([memory["bytes_limit"] - memory["bytes_in_use"] for memory in memories], np.float32)
    with jax.ensure_compile_time_eval():  # Some losses ask while they are being traced.
        return int((shard_rows(free) if hosts.several() else free).min())


def count_lanes(chunks: int) -> int:
    """How many of a batch's chunks are computed at once: more than one only on a lone CPU device."""
    most = min(usable_cores(), _MOST_LANES) if one_cpu() else 1
    return max(lanes for lanes in range(1, most + 1) if chunks % lanes == 0)


def split_chunks(batch: Any, chunks: int) -> Any:
    """Adds a leading chunk axis. Chunks take every n-th row, so no row leaves its device."""
    return jax.tree.map(lambda x: x.reshape(-1, chunks, *x.shape[1:]).swapaxes(0, 1), batch)


def map_chunks(function: Callable[[Any], Any], batch: Any, chunks: int) -> Any:
    """`function(batch)`, computed one chunk at a time."""
    if chunks == 1:
        return function(batch)
    results = jax.lax.map(function, split_chunks(batch, chunks))
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), results)
