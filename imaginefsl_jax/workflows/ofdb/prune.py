"""Scores fractal categories by EL2N and keeps the easiest and the hardest."""

import io
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict
from PIL import Image

from imaginefsl_jax import hosts
from imaginefsl_jax.class_matching import name_key
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.precision import choose_precision
from imaginefsl_jax.devices.progress import progress_bar
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.el2n import easiest_and_hardest, el2n
from imaginefsl_jax.evaluation.inference import compiled, rows_per_device
from imaginefsl_jax.fractals import manifest
from imaginefsl_jax.fractals.categories import Categories
from imaginefsl_jax.fractals.drawing import stream_pictures
from imaginefsl_jax.inputs.text_files import csv_writer
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.models import networks
from imaginefsl_jax.workflows.ofdb.plan import read_network
from imaginefsl_jax.workflows.ofdb.pretrain import CATEGORIES_FILE
from imaginefsl_jax.workflows.workdir import open_run


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    stored = read_network(config.model, "model")
    categories = _categories(config)
    if list(map(name_key, categories.names)) != list(map(name_key, stored.about.classes)):
        raise UserError(f"{config.model} was trained on other categories. Give its own set in data.root.")
    if not 1 <= config.categories <= len(categories):
        raise UserError(f"categories is {config.categories}, but there are {len(categories)} to choose from.")
    with open_run(config, workdir, {"model": stored, "data.root": categories}) as job:
        if job.results is not None:
            return job.results
        scores = score(with_precision(networks.restore(stored), choose_precision(config.precision)), categories)
        easy, hard = easiest_and_hardest(scores, config.categories, config.easy)
        kept = dict.fromkeys(easy.tolist(), "easy") | dict.fromkeys(hard.tolist(), "hard")
        if hosts.is_leader():
            text = io.StringIO()
            writer = csv_writer(text)
            writer.writerow(["category", "el2n", "kept"])
            writer.writerows([name, f"{scores[i]:.6f}", kept.get(i, "")] for i, name in enumerate(categories.names))
            write_atomic(job.path / "el2n.csv", text.getvalue())
            manifest.write_manifest(job.path / manifest.FILE_NAME, manifest.Manifest(categories.select(sorted(kept))))
        return job.finish({"scored": len(scores), "easy": len(easy), "hard": len(hard), "el2n": float(scores.mean())})


def score(network: networks.Network, categories: Categories) -> np.ndarray:
    """Each category's EL2N on its plain picture, or the mean over its 12 views. One batch is drawn at a time."""
    framing = networks.framing_of(network.architecture)
    batch_size = rows_per_device(networks.count_tokens(network.architecture)) * jax.device_count()
    apply, stream = compiled(_el2n, network), stream_pictures(categories)

    def crop(view: np.ndarray) -> np.ndarray:
        return framing(Image.fromarray(view))[..., None]

    scores = np.zeros(len(categories))
    with progress_bar("scores", len(categories), "category") as bar:
        for first in range(0, len(categories), batch_size):
            labels = np.arange(first, min(first + batch_size, len(categories)), dtype=np.int32)
            crops = np.array([[crop(view) for view in next(stream)] for _ in labels])
            rows = np.resize(np.arange(len(labels)), batch_size)[sharding.host_rows(batch_size)]
            views = [apply(*sharding.shard_rows((view[rows], labels[rows]))) for view in crops.swapaxes(0, 1)]
            scores[labels] = np.mean(sharding.to_host(views), axis=0)[: len(labels)]
            bar.update(len(labels))
    return scores


def _el2n(network: networks.Network, grey: jax.Array, labels: jax.Array) -> jax.Array:
    return el2n(network(grey.repeat(3, axis=-1)), labels)


def _categories(config: ConfigDict) -> Categories:
    if config.data.root:
        return manifest.read_categories(config.data.root, config.seed)
    model = epath.Path(config.model)
    for folder in (model, model.parent):
        if folder.is_dir() and (folder / CATEGORIES_FILE).exists():
            return manifest.read_categories(folder / CATEGORIES_FILE)
    raise UserError(f"{model} does not say which fractals it was trained on. Give their parameters in data.root.")
