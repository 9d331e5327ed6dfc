"""`manifest.json`, the parameters of a generated set, and the reading of categories from wherever they are stored."""

import dataclasses
import json
import os
from typing import Any

from etils import epath

from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.fractals.categories import Categories
from imaginefsl_jax.fractals.parameter_files import checked_system, csv_files, read_csv_categories
from imaginefsl_jax.inputs.listing import has_pictures
from imaginefsl_jax.inputs.text_files import read_json

FILE_NAME = "manifest.json"
FORMAT, VERSION = "ofdb-categories", 1


@dataclasses.dataclass(frozen=True)
class Manifest:
    categories: Categories
    examined: int = 0  # Candidates that the search has used up, which is where it continues.
    complete: bool = True


def write_manifest(path: epath.Path, manifest: Manifest) -> None:
    categories = manifest.categories
    content = {
        "format": FORMAT,
        "version": VERSION,
        "dimensions": categories.dimensions,
        "seed": categories.seed,
        "examined": manifest.examined,
        "complete": manifest.complete,
        "categories": [
            {"name": name, "maps": system[system.any(axis=1)].tolist()}
            for name, system in zip(categories.names, categories.systems, strict=True)
        ],
    }
    write_atomic(path, json.dumps(content) + "\n")  # Unindented: a line per number would double a large file.


def read_manifest(path: epath.Path) -> Manifest:
    content = read_json(path)
    if not _is_manifest(content):
        raise UserError(f"{path} is not a manifest of fractal categories. Give one that ofdb_generate wrote.")
    if content.get("version") != VERSION:
        raise UserError(
            f"{path} has format version {content.get('version')}, and this release reads version {VERSION}. "
            "Use the release that wrote it, or generate the set again."
        )
    try:
        names = [str(entry["name"]) for entry in content["categories"]]
        systems = [checked_system(entry["maps"], f"{path}, {entry['name']}") for entry in content["categories"]]
        categories = Categories.from_systems(names, systems, int(content["seed"]))
        return Manifest(categories, int(content["examined"]), bool(content["complete"]))
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Generate the set again.") from error


def holds_categories(path: epath.PathLike) -> bool:
    """Whether `read_categories` is the reader for this path, as opposed to a reader of images."""
    location = epath.Path(path)
    manifest = location / FILE_NAME if location.is_dir() else location
    if manifest.suffix.lower() == ".json" and manifest.exists():
        return _is_manifest(read_json(manifest))
    # CSV files that lie among pictures are tables of labels.
    return location.is_dir() and bool(csv_files(location)) and not has_pictures(os.fspath(location))


def read_categories(path: epath.PathLike, seed: int = 0) -> Categories:
    """Reads a generated workdir, its manifest, a folder of the authors' CSV files, or one such file.

    A manifest carries the seed that its pictures were drawn with; CSV files are given `seed`.
    """
    location = epath.Path(path)
    if not location.exists():
        raise UserError(f"{location} does not exist. Give an ofdb_generate workdir or a folder of parameter CSV files.")
    if location.is_dir() and (location / FILE_NAME).exists():
        location = location / FILE_NAME
    if location.is_dir():
        if not (files := csv_files(location)):
            raise UserError(
                f"{location} holds neither {FILE_NAME} nor CSV files. Give an ofdb_generate workdir or the folder that "
                "holds the authors' parameters, such as csv_rate0.2_category1000 or 3DIFS_params."
            )
        return read_csv_categories(files, seed)
    if location.suffix.lower() != ".json":
        return read_csv_categories([location], seed)
    manifest = read_manifest(location)
    if not manifest.complete:
        raise UserError(f"{location} is from an unfinished search. Run its ofdb_generate command again to finish it.")
    return manifest.categories


def _is_manifest(content: Any) -> bool:
    return isinstance(content, dict) and content.get("format") == FORMAT
