"""The image stage: several views of every caption, as images/view<V>/<class>/<file>.jpg."""

import collections
import contextlib
import dataclasses
import io
import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence

from etils import epath
from PIL import Image

from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.inputs.crops import shrink
from imaginefsl_jax.synthesis.backends import Backend, Request
from imaginefsl_jax.synthesis.concepts import Concept
from imaginefsl_jax.synthesis.draws import digest, seed_for
from imaginefsl_jax.synthesis.verdicts import is_black, thumbnail

logger = logging.getLogger(__name__)

KEPT, SET_ASIDE, OUTDATED = "images", "set_aside", "outdated"
_OUR_FILE = re.compile(r"[0-9a-f]{16}\.jpg")


@dataclasses.dataclass(frozen=True)
class RenderRequest:
    path: str  # below KEPT or SET_ASIDE
    caption: str
    seed: int


def plan_pictures(
    concept: Concept, captions: Iterable[str], views: int, seed: int, look: object
) -> list[RenderRequest]:
    """The pictures that a class should have. `look` holds the generator's settings.

    A file is named after what it was made from and not after its place in a list, so adding, removing or editing
    one caption touches no other caption's files.
    """
    pictures = []
    repeats: collections.Counter[str] = collections.Counter()
    for caption in captions:
        repeats[caption] += 1
        identity = (seed, concept.label, caption, repeats[caption])
        name = f"{digest(identity, look)}.jpg"
        for view in range(1, views + 1):
            pictures.append(RenderRequest(f"view{view}/{concept.folder}/{name}", caption, seed_for(identity, view)))
    return pictures


def view_folders(area: epath.Path) -> list[epath.Path]:
    return [view for view in area.iterdir() if re.fullmatch(r"view\d+", view.name)] if area.exists() else []


def stored_paths(area: epath.Path, folder: str) -> set[str]:
    """One class's generated files in one area. Files that a person added are not among them."""
    return {
        f"{view.name}/{folder}/{file.name}"
        for view in view_folders(area)
        if (view / folder).exists()
        for file in (view / folder).iterdir()
        if _OUR_FILE.fullmatch(file.name)
    }


def missing_pictures(workdir: epath.Path, folder: str, pictures: Sequence[RenderRequest]) -> list[RenderRequest]:
    areas = [root / area for root in (workdir, workdir / OUTDATED) for area in (KEPT, SET_ASIDE)]
    stored = set().union(*(stored_paths(area, folder) for area in areas))
    return [picture for picture in pictures if picture.path not in stored]


def sort_outdated(workdir: epath.Path, folder: str, pictures: Sequence[RenderRequest]) -> int:
    """Moves away the files that no caption asks for, and counts them. Brings back those that are asked for again."""
    wanted, moved = {picture.path for picture in pictures}, 0
    for area in (KEPT, SET_ASIDE):
        current, outdated = workdir / area, workdir / OUTDATED / area
        for path in stored_paths(current, folder) - wanted:
            move(current / path, outdated / path)
            moved += 1
        for path in stored_paths(outdated, folder) & wanted:
            move(outdated / path, current / path)
    return moved


def move(source: epath.Path, target: epath.Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
    remove_if_empty(source.parent)


def remove_if_empty(folder: epath.Path) -> None:
    """Readers would take an empty folder for a class, or a view, that has lost its images."""
    with contextlib.suppress(OSError):
        os.rmdir(folder)  # Unlike epath's, it cannot take along a file that has just arrived.


def render(
    workdir: epath.Path,
    pictures: Sequence[RenderRequest],
    backend: Backend[Image.Image],
    keep_size: int,
    on_saved: Callable[[], object],
) -> str:
    """Generates and stores the pictures, with a shorter side of at most `keep_size`. Returns what went wrong."""

    def save(position: int, image: Image.Image) -> None:
        image = shrink(image, keep_size) if keep_size else image
        encoded = io.BytesIO()
        image.convert("RGB").save(encoded, "JPEG", quality=95, comment=pictures[position].caption[:2000])
        area = KEPT
        if is_black(thumbnail(image)):
            # It is stored all the same, or every later run would pay for it again.
            logger.warning("A picture of %r came out black, and is in %s/.", pictures[position].caption, SET_ASIDE)
            area = SET_ASIDE
        write_atomic(workdir / area / pictures[position].path, encoded.getvalue())
        on_saved()

    failures = backend.generate([Request(picture.caption, picture.seed) for picture in pictures], save)
    if not failures:
        return ""
    first = min(failures)
    return f"{len(failures)} images are missing, such as {pictures[first].caption!r}: {failures[first]}"
