"""Once-per-process set-up that the command line and the Python API share."""

import functools
import logging
import sys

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
    """Turns on our log messages and JAX's persistent compilation cache, unless the caller has configured them."""
    logger = logging.getLogger("imaginefsl_jax")
    if not logger.handlers and logger.level == logging.NOTSET:
        logger.addHandler(_AboveProgressBars())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(resources.cache("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
