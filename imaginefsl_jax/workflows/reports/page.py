"""What all the pages share: their templates, and pictures small enough to lie inside them."""

import base64
import datetime
import io
from collections.abc import Iterable
from typing import Any

import jinja2
import numpy as np
from etils import epath
from PIL import Image

from imaginefsl_jax import __version__
from imaginefsl_jax.devices.threads import ordered_map
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.disk.resources import asset
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.framing import Preprocessing
from imaginefsl_jax.inputs.value_range import with_value_range

_SIDE = 144  # pixels

Card = dict[str, Any]  # for the template's `cards`: "jpeg" and "path", and perhaps "label" and "said"


def write_page(path: epath.Path, template: str, **values: Any) -> None:
    loader = jinja2.FunctionLoader(lambda name: asset("report", name).read_text("utf-8"))
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters["number"] = "{:,}".format
    page = templates.get_template(template).render(values, date=datetime.date.today(), version=__version__)
    write_atomic(path, page.encode(errors="backslashreplace"))  # File names need not be valid UTF-8.


def as_seen(images: ImageSet, index: int, preprocessing: Preprocessing) -> np.ndarray:
    """The square of uint8 pixels that a model gets."""
    source, framing = with_value_range(images, preprocessing.value_range).source, preprocessing.framing
    return framing(source.reduced(int(images.records[index]), 0, framing.shorter_side or framing.size))


def jpeg(pixels: np.ndarray, side: int = _SIDE) -> str:
    """In base 64, and at most `side` pixels wide."""
    picture, contents = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(contents, "JPEG", quality=80)
    return base64.b64encode(contents.getvalue()).decode()


def cards(images: ImageSet, indices: Iterable[int], preprocessing: Preprocessing) -> list[Card]:
    def card(index: int) -> Card:
        label = images.classes[images.labels[index]] if images.labels[index] >= 0 else None
        return {"jpeg": jpeg(as_seen(images, index, preprocessing)), "path": images.ids[index], "label": label}

    return list(ordered_map(card, indices))


def verdict(label: str, probability: float) -> str:
    return f"{label} ({probability:.0%})"


def in_turns(labels: np.ndarray) -> np.ndarray:
    """The rows in an order that takes the first of each class, then the second of each, and so on."""
    order = np.argsort(labels, kind="stable")
    ranks = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return order[np.argsort(ranks, kind="stable")]
