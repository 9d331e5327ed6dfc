"""Reads levels at computed positions with few gathers, which are what a TPU is slowest at.

Four levels are packed into a 32-bit word, and a pixel finds its word among a few by comparisons.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from einops import rearrange

# The side of a tile in pixels, so that a row of it is one word, and the side of a window in tiles.
_TILE, _WINDOW = 4, 3
# How far the squares of `read_squares` may reach out of the picture.
_MARGIN = 2


def look_up(image: jax.Array, tables: jax.Array) -> jax.Array:
    """Replaces each level by its entry in the channel's row of `tables`, uint8 [channels, 256]."""
    levels = image.astype(jnp.int32)
    return _level(_pick(levels >> 2, jnp.unstack(_words(tables)[:, :, None, None], axis=1)), levels & 3)


def read_pixels(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """The pixel at each position, or the nearest that exists. One gather fetches all its channels."""
    channels, height, width = image.shape
    places = jnp.arange(channels)[:, None, None]
    words = (image.astype(jnp.int32) << 8 * places).sum(axis=0).ravel()
    positions = jnp.clip(rows, 0, height - 1) * width + jnp.clip(columns, 0, width - 1)
    return _level(words.at[positions].get(mode="promise_in_bounds", wrap_negative_indices=False), places)


def tiled_positions(height: int, width: int) -> tuple[jax.Array, jax.Array]:
    """The row and the column of every pixel, laid out [pixels of a tile, tiles]. The last tiles may overhang."""
    down, across = math.ceil(height / _TILE), math.ceil(width / _TILE)
    pixel, tile = jnp.ogrid[: _TILE * _TILE, : down * across]
    return _TILE * (tile // across) + pixel // _TILE, _TILE * (tile % across) + pixel % _TILE


def untiled(levels: jax.Array, height: int, width: int) -> jax.Array:
    """The picture of uint8 [channels, pixels of a tile, tiles]."""
    # The sum keeps XLA from computing the levels within the transpose, where a CPU would not vectorise them.
    rows = rearrange(levels.astype(jnp.uint32), "c (y x) (h w) -> c y x h w", y=_TILE, h=math.ceil(height / _TILE))
    words = (rows << 8 * jnp.arange(_TILE, dtype=jnp.uint32)[:, None, None]).sum(axis=2)
    picture = rearrange(jax.lax.bitcast_convert_type(words, jnp.uint8), "c y h w x -> c (h y) (w x)")
    return picture[:, :height, :width]


def read_squares(image: jax.Array, top: jax.Array, left: jax.Array) -> list[list[jax.Array]]:
    """The 4 x 4 levels that start at each position, each as uint8 [channels, pixels of a tile, tiles].

    Positions are laid out as `tiled_positions` are. One window is gathered for a whole tile, so its positions must be
    within 5 pixels of each other along both axes. The picture's edges are repeated twice, and a square that reaches
    further out holds arbitrary levels.
    """
    windows = _windows(image)
    down, across = windows.shape[:2]
    top, left = top + _MARGIN, left + _MARGIN
    row, column = jnp.clip(top.min(0) // _TILE, 0, down - 1), jnp.clip(left.min(0) // _TILE, 0, across - 1)
    top, left = top - _TILE * row, left - _TILE * column
    # Whole rows of a table are the quick kind of gather.
    chosen = windows.reshape(down * across, -1).at[row * across + column].get(mode="promise_in_bounds")
    chosen = rearrange(chosen, "tile (i j y c) -> j (i y) c 1 tile", i=_WINDOW, j=_WINDOW, y=_TILE)
    columns = [jnp.unstack(words) for words in jnp.unstack(chosen)]
    bits = 8 * (left & 3).astype(jnp.uint32)

    def read_row(y: int) -> list[jax.Array]:
        words = [_pick(top, words[y : y + (_WINDOW - 1) * _TILE + 1]) for words in columns]
        # The four levels straddle two words. The second is shifted in two steps, as one of 32 bits is undefined.
        word = (_pick(left >> 2, words) >> bits) | (_pick(left >> 2, words[1:]) << 8 << (24 - bits))
        return [_level(word, x) for x in range(4)]

    return [read_row(y) for y in range(4)]


def _windows(image: jax.Array) -> jax.Array:
    """The words of the window that starts at each tile of the padded picture: [down, across, tiles, rows, channels]."""
    _, height, width = image.shape
    down, across = height // _TILE + 1, width // _TILE + 1
    below, right = (_TILE * (tiles + _WINDOW - 1) - _MARGIN - side for tiles, side in ((down, height), (across, width)))
    padded = jnp.pad(image, ((0, 0), (_MARGIN, below), (_MARGIN, right)), "edge")
    tiles = rearrange(_words(padded), "c (h y) w -> h w y c", y=_TILE)
    return jnp.stack([tiles[i : i + down, j : j + across] for i in range(_WINDOW) for j in range(_WINDOW)], axis=2)


def _pick(index: jax.Array, options: Sequence[jax.Array]) -> jax.Array:
    """`options[index]` for each pixel. Each bit of the index halves the options."""
    bit = 1
    while len(options) > 1:
        is_set = (index & bit) > 0
        pairs = [options[first : first + 2] for first in range(0, len(options), 2)]
        options, bit = [jnp.where(is_set, pair[-1], pair[0]) for pair in pairs], 2 * bit
    return options[0]


def _words(levels: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(levels.reshape(*levels.shape[:-1], -1, 4), jnp.uint32)


def _level(word: jax.Array, place: jax.Array | int) -> jax.Array:
    return (word >> jnp.asarray(8 * place, word.dtype)).astype(jnp.uint8)
