"""What belongs to the whole process: logging, and the cache of compiled programs."""

import contextlib
import functools
import logging
import sys
from collections.abc import Iterator

import jax
from tqdm.auto import tqdm

from imaginefsl_jax import hosts
from imaginefsl_jax.disk import resources


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            tqdm.write(f"Warning: {record.getMessage()}", file=sys.stderr)
        elif hosts.is_leader():
            tqdm.write(record.getMessage(), file=sys.stderr)


@functools.cache
def set_up() -> None:
    """Turns on our log messages, unless the caller has configured them."""
    logger = logging.getLogger("imaginefsl_jax")
    if not logger.handlers and logger.level == logging.NOTSET:
        logger.addHandler(_AboveProgressBars())
        logger.setLevel(logging.INFO)
        logger.propagate = False


@contextlib.contextmanager
def root_logger_kept() -> Iterator[None]:
    """Keeps absl, which orbax and grain log through, from giving the root logger a handler when it has none."""
    if logging.root.handlers:
        yield
        return
    stand_in = logging.lastResort or logging.NullHandler()  # What Python uses when there is no handler.
    logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        logging.root.removeHandler(stand_in)


def keep_compilations() -> None:
    """Turns on JAX's persistent compilation cache for the command line, unless the user has configured it.

    Across hosts it stays off: only process 0 writes it, and the hosts that miss it then wait for that one for ever.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None and not hosts.several():
        jax.config.update("jax_compilation_cache_dir", str(resources.cache("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
