"""One picture of many categories."""

import math
from collections.abc import Iterable

from PIL import Image

MAX_TILES = 1000
_TILE = 64


def contact_sheet(pictures: Iterable[Image.Image], count: int) -> Image.Image:
    """A grey grid of `count` thumbnails in reading order, 40 x 25 for a thousand."""
    columns = min(count, math.ceil(math.sqrt(count * 8 / 5)))
    sheet = Image.new("L", (columns * _TILE, math.ceil(count / columns) * _TILE))
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        sheet.paste(picture.convert("L").resize((_TILE, _TILE), Image.Resampling.BOX), (column * _TILE, row * _TILE))
    return sheet
