import logging
import zlib

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def write_pictures(tmp_path):
    """Writes a small picture, different for each path, under tmp_path, and returns tmp_path."""

    def write(*paths, size=(12, 10)):
        for path in paths:
            rng = np.random.default_rng(zlib.crc32(path.encode()))
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(tmp_path / path, "PNG")
        return tmp_path

    return write


@pytest.fixture
def said():
    """The warnings logged so far. Unlike caplog, it works once the command line has set logging up."""
    messages = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    loggers = [logging.getLogger(f"imaginefsl_jax.{name}") for name in ("inputs", "image_set")]
    for logger in loggers:
        logger.addHandler(handler)
    yield messages
    for logger in loggers:
        logger.removeHandler(handler)
