"""A self-contained web page that shows how a class came out, with its name in any script and each caption."""

import base64
import html
import io
from collections.abc import Sequence
from typing import NamedTuple

from etils import epath
from PIL import Image

from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.pictures import read_picture

_TILE, _MOST_TILES = 128, 48
_HEAD = f"""<!doctype html>
<meta charset="utf-8">
<style>
body {{ font-family: sans-serif }}
figure {{ display: inline-block; width: {_TILE}px; margin: 3px; vertical-align: top; font-size: 11px }}
</style>"""


class Tile(NamedTuple):
    path: epath.Path
    caption: str
    note: str


def contact_sheet(name: str, agreement: float, kept: Sequence[Tile], set_aside: Sequence[Tile]) -> str:
    """A sample of the kept images and of those set aside. Pointing at one shows its caption."""
    lines = [_HEAD, f"<title>{html.escape(name)}</title>", f"<h1>{html.escape(name)}: {agreement:.0f}% agreement</h1>"]
    for heading, tiles in (("kept", kept), ("set aside", set_aside)):
        shown = min(len(tiles), _MOST_TILES)
        lines.append(f"<h2>{len(tiles)} {heading}{f', {shown} shown' if shown < len(tiles) else ''}</h2>")
        # Evenly spaced, so that every caption pattern shows.
        lines += [_figure(tiles[number * len(tiles) // shown]) for number in range(shown)]
    return "\n".join(lines) + "\n"


def _figure(tile: Tile) -> str:
    encoded = io.BytesIO()
    Image.fromarray(Framing(_TILE)(read_picture(tile.path, min_side=_TILE))).save(encoded, "JPEG", quality=85)
    source = f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
    label = html.escape(f"{tile.path.parent.parent.name}/{tile.path.stem[:8]}")
    return (
        f'<figure><img src="{source}" title="{html.escape(tile.caption)}">'
        f"<figcaption>{label}<br>{html.escape(tile.note)}</figcaption></figure>"
    )
