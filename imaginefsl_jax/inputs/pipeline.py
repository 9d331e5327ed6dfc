"""The one grain pipeline. It reads numbered examples ahead and in order, on threads or in worker processes.

An example is a function of its number alone. So the pipeline has no state to save, and how the work is shared changes
nothing but the speed.
"""

import contextlib
import functools
import importlib.machinery
import itertools
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import numpy as np

from imaginefsl_jax.devices.threads import default_threads, ordered_map, usable_cores
from imaginefsl_jax.image_set import Source

logger = logging.getLogger(__name__)

Facts = TypeVar("Facts")

_BATCHES_AHEAD = 2
_FEW_EXAMPLES = 256  # These are read in less time than importing grain takes.
_MANY_PICTURES = 20_000  # Workers take seconds to start, and training keeps a smaller set decoded in its own process.
_MANY_CORES = 8
_CORES_PER_WORKER = 4
_MOST_WORKERS = 16  # Each holds its own list of the files, and these make more than one process can take in.
_EXAMPLES_PER_TASK, _EXAMPLES_PER_WORKER_TASK = 8, 16  # enough to hide a task's overhead
_SHARED_MEMORY, _SHARED_BYTES = "/dev/shm", 2**30
_starting = threading.Lock()


def count_workers(source: Source, pictures: int, wanted: int | None = None) -> int:
    """How many processes read this many pictures. With none, threads do. `wanted` overrides what would pay."""
    if not source.portable:
        return 0
    if wanted is not None:
        return wanted
    # A process that is itself a worker, as in a parallel cross-validation, has only its share of the cores.
    if pictures <= _MANY_PICTURES or usable_cores() < _MANY_CORES or multiprocessing.parent_process():
        return 0
    import jax

    if jax.default_backend() == "cpu":  # The model is then far slower than the threads.
        return 0
    if os.path.isdir(_SHARED_MEMORY) and shutil.disk_usage(_SHARED_MEMORY).free < _SHARED_BYTES:
        logger.info("One process reads the pictures. More need 1 GiB free in /dev/shm (with Docker, --shm-size=2g).")
        return 0
    return min(_MOST_WORKERS, usable_cores() // _CORES_PER_WORKER)


def read_ahead(
    read: Callable[[int], tuple[np.ndarray, Facts]], numbers: range, *, rows: int, threads: int | None, workers: int
) -> Generator[tuple[np.ndarray, Facts], None, None]:
    """`read` of each number: pixels of one shape, and what else there is to say of them. Closing it stops the work.

    The caller takes `rows` at a time. `threads` counts those of each process, and workers get a pickled copy of `read`.
    """
    processes = max(1, workers)
    threads = threads or (max(2, usable_cores() // workers) if workers else default_threads())
    if len(numbers) <= _FEW_EXAMPLES and not workers:
        yield from ordered_map(read, numbers, ahead=_BATCHES_AHEAD * rows, threads=threads)
        return
    from imaginefsl_jax.devices.process import root_logger_kept

    with root_logger_kept():
        import grain

    size = _EXAMPLES_PER_WORKER_TASK if workers else min(_EXAMPLES_PER_TASK, max(1, rows // threads))
    ahead = max(threads, -(-_BATCHES_AHEAD * rows // (size * processes)))
    tasks = (
        grain.MapDataset.range(0, len(numbers), size)
        .map(functools.partial(_read_task, read, numbers, size))
        .to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=ahead))
    )
    if workers:
        tasks = tasks.mp_prefetch(grain.MultiprocessingOptions(workers), worker_init_fn=_set_up_worker)
    with contextlib.closing(iter(tasks)) as results:
        for pixels, facts in _started(results, workers) if workers else results:
            yield from zip(np.asarray(pixels), facts, strict=True)


def _read_task(
    read: Callable[[int], tuple[np.ndarray, Facts]], numbers: range, size: int, start: int
) -> tuple[np.ndarray, tuple[Facts, ...]]:
    """The pixels are one array, since each array leaves a worker through a piece of shared memory of its own."""
    pixels, facts = zip(*map(read, numbers[start : start + size]), strict=True)
    return np.stack(pixels), facts


def _started(results: Iterator[Any], workers: int) -> Iterator[Any]:
    """The same results, once every worker has started without running the user's script again.

    Python runs the main module anew in each process that it spawns, unless that module was imported as `__main__`.
    Workers need nothing from it, and a script without a guard would start training in each of them.
    """
    main = sys.modules["__main__"]
    with _starting:
        spec, main.__spec__ = getattr(main, "__spec__", None), importlib.machinery.ModuleSpec("__main__", None)
        try:
            first = list(itertools.islice(results, workers))  # The workers take turns.
        finally:
            main.__spec__ = spec
    return itertools.chain(iter(first), results)


def _set_up_worker(number: int, count: int) -> None:
    import jax

    jax.config.update("jax_platforms", "cpu")  # Grain imports JAX, and the accelerator belongs to the parent.
    # These reach all the processes of a job. The parent answers them, and needs batches until it has saved.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Grain's workers would wait for ever for a parent that was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
