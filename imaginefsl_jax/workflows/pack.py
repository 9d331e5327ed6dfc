"""The `pack` job: any data root to shrunken ArrayRecord shards, a shard at a time so that it resumes."""

import io
import logging
from collections.abc import Iterator
from typing import Any

from etils import epath
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from imaginefsl_jax import hosts
from imaginefsl_jax.devices.threads import ordered_map
from imaginefsl_jax.disk.files import write_json
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import packed
from imaginefsl_jax.inputs.crops import shrink
from imaginefsl_jax.inputs.datasets import open_splits
from imaginefsl_jax.inputs.loader import tolerated_damage
from imaginefsl_jax.inputs.picture_errors import PictureError
from imaginefsl_jax.inputs.pictures import deep_samples, read_picture
from imaginefsl_jax.inputs.text_files import read_json
from imaginefsl_jax.inputs.tiff_files import encode_tiff
from imaginefsl_jax.workflows.workdir import open_run

logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    packed.check_array_record()
    splits, name = open_splits(config.data.root, config.data.label_column)
    with open_run(config, workdir, inputs={"data.root": list(splits.values())}) as job:
        if job.results is not None:
            return job.results
        job.reserve("shards", packed.INDEX)
        results: dict[str, Any] = {}
        if hosts.is_leader():
            shards = {split: _pack_split(images, split, job.path, config) for split, images in splits.items()}
            # The index comes last: a folder without it is never taken for a packed set.
            write_json(job.path / packed.INDEX, packed.index_of(next(iter(splits.values())), name, shards))
            every = [shard for part in shards.values() for shard in part]
            results = {
                "num_images": sum(len(shard["ids"]) for shard in every),
                "num_pictures": sum(sum(shard["views"]) for shard in every),
                "num_shards": len(every),
                "damaged": [picture for shard in every for picture in shard["damaged"]],
            }
        return job.finish(results)


def _pack_split(images: ImageSet, split: str, folder: epath.Path, config: ConfigDict) -> list[packed.Shard]:
    shards, damaged = [], []
    with tqdm(total=len(images), desc=f"Packing {split}", unit="image") as progress:
        for number, start in enumerate(range(0, len(images), config.images_per_shard)):
            part = images.select(range(start, min(start + config.images_per_shard, len(images))))
            file = f"shards/{split}-{number:05d}.array_record"
            receipt = folder / f"{file}.json"
            shard = read_json(receipt) if receipt.exists() else _pack_shard(part, folder, file, config)
            damaged += shard["damaged"]
            if len(damaged) > min(tolerated_damage(images), len(images) * images.num_views - 1):
                raise UserError(f"Too many pictures cannot be read: {abridged(damaged)}. Replace or remove them.")
            write_json(receipt, shard)
            shards.append(shard)
            progress.update(len(part))
    return shards


def _pack_shard(images: ImageSet, folder: epath.Path, file: str, config: ConfigDict) -> packed.Shard:
    shard: packed.Shard = {"file": file, "ids": [], "labels": [], "views": [], "damaged": []}

    def encode_views(record: int) -> list[bytes]:
        views = []
        for view in range(images.source.views(record)):
            try:
                views.append(_shrunken(images, record, view, config.side, config.quality))
            except PictureError as error:
                logger.warning("%s It is left out of the packed set.", error)
                shard["damaged"].append(error.name)
        return views

    def records() -> Iterator[bytes]:
        for index, views in enumerate(ordered_map(encode_views, images.records.tolist())):
            if views:
                shard["ids"].append(images.ids[index])
                shard["labels"].append(int(images.labels[index]))
                shard["views"].append(len(views))
            yield from views

    packed.write_shard(str(folder / file), records())
    shard["damaged"].sort()
    return shard


def _shrunken(images: ImageSet, record: int, view: int, side: int, quality: int) -> bytes:
    """A picture that is small enough keeps its bytes, and so loses nothing.

    A deep picture keeps its values, so that a job finds one range for the pack as it would for the originals.
    """
    content, name = images.source.content(record, view), images.source.name(record, view)
    if deep := deep_samples(content, name):
        samples, orientation = deep
        return content if min(samples.colours.shape[:2]) <= side else encode_tiff(samples.shrunk(side), orientation)
    # One more than `side`, so that a picture decoded at a smaller scale is never taken for a small one.
    image = read_picture(content, name=name, min_side=side + 1)
    if min(image.size) <= side:
        return content
    stream = io.BytesIO()
    shrink(image, side).save(stream, "JPEG", quality=quality)
    return stream.getvalue()
