"""Searches for fractal categories, or reads their parameters, and writes them as a folder of images."""

import io
import itertools
import logging
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict
from PIL import Image

from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.fractals import manifest, search, spatial
from imaginefsl_jax.fractals.categories import Categories
from imaginefsl_jax.fractals.contact_sheet import MAX_TILES, contact_sheet
from imaginefsl_jax.fractals.drawing import stream_pictures
from imaginefsl_jax.inputs.pictures import read_picture
from imaginefsl_jax.workflows.workdir import open_run

logger = logging.getLogger(__name__)

_PROGRESS_EVERY = 1000


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    search.check_request(config.categories, config.dimensions, config.seed)
    stored = _stored_categories(config) if config.parameters else None
    with open_run(config, workdir, inputs={"parameters": stored} if stored else {}) as job:
        if job.results is not None:
            return job.results
        manifest_path, images = job.path / manifest.FILE_NAME, job.path / "images"
        job.reserve(manifest.FILE_NAME, images.name)
        if stored:
            found = manifest.Manifest(stored)
            manifest.write_manifest(manifest_path, found)
        else:
            found = _search(config, manifest_path)
        categories = found.categories
        _write_images(categories, images)
        firsts = [_image_paths(images, name, config.dimensions)[0] for name in categories.names[:MAX_TILES]]
        sheet = contact_sheet((read_picture(path.read_bytes()) for path in firsts), len(firsts))
        write_atomic(job.path / "contact_sheet.png", _png(sheet))
        return job.finish(
            {
                "categories": len(categories),
                "dimensions": categories.dimensions,
                "images": len(categories) * (1 if config.dimensions == 2 else spatial.VIEWS),
                "candidates": found.examined,
            }
        )


def _stored_categories(config: ConfigDict) -> Categories:
    stored = manifest.read_categories(config.parameters, config.seed)
    if stored.dimensions != config.dimensions:
        raise UserError(
            f"{config.parameters} holds {stored.dimensions}D systems, but dimensions is {config.dimensions}. "
            f"Add --config.dimensions={stored.dimensions}."
        )
    count = min(config.categories, len(stored))
    logger.info("Drawing %d of the %d categories in %s.", count, len(stored), config.parameters)
    return stored.select(range(count))


def _search(config: ConfigDict, path: epath.Path) -> manifest.Manifest:
    """Searches until the manifest is complete, continuing from what an interrupted run saved."""
    found = manifest.read_manifest(path) if path.exists() else None
    while found is None or not found.complete:
        systems = list(found.categories.systems) if found else []
        accepted = search.accepted_systems(config.dimensions, config.seed, found.examined if found else 0)
        # Saves grow further apart, so that rewriting the manifest stays a fixed share of the time.
        more = min(max(_PROGRESS_EVERY, len(systems) // 4), config.categories - len(systems))
        counts, new = zip(*itertools.islice(accepted, more), strict=True)
        categories = search.numbered([*systems, *new], config.dimensions, config.seed)
        found = manifest.Manifest(categories, counts[-1], complete=len(categories) == config.categories)
        manifest.write_manifest(path, found)
        logger.info("Found %d of %d categories among %d candidates.", len(categories), config.categories, counts[-1])
    return found


def _write_images(categories: Categories, folder: epath.Path) -> None:
    """Draws the categories that lack a file. Writes are atomic, so a file that exists is whole."""
    lacking = categories.select(
        [
            index
            for index, name in enumerate(categories.names)
            if not all(path.exists() for path in _image_paths(folder, name, categories.dimensions))
        ]
    )
    done = len(categories) - len(lacking)
    for name, views in zip(lacking.names, stream_pictures(lacking), strict=True):
        for path, view in zip(_image_paths(folder, name, categories.dimensions), views, strict=True):
            write_atomic(path, _png(_image(view, categories.dimensions)))
        done += 1
        if done % _PROGRESS_EVERY == 0 or done == len(categories):
            logger.info("Wrote %d of %d categories to %s.", done, len(categories), folder)


def _image_paths(folder: epath.Path, name: str, dimensions: int) -> list[epath.Path]:
    """A category's files, named as the authors name theirs."""
    if dimensions == 2:
        return [folder / name / f"{name}_00_count_0_flip0.png"]
    return [folder / name / f"{name}_00000_{view:03d}.png" for view in range(spatial.VIEWS)]


def _image(view: np.ndarray, dimensions: int) -> Image.Image:
    # 3D views are black and white, and one bit a pixel encodes several times faster than eight.
    return Image.fromarray(view if dimensions == 2 else view > 0)


def _png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
