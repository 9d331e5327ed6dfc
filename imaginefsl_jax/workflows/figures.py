"""The `figures` job."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import nnx
from ml_collections import ConfigDict

from imaginefsl_jax import hosts, weights
from imaginefsl_jax.backbones.loading import load_recorded
from imaginefsl_jax.disk.files import open_atomic
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation import plots
from imaginefsl_jax.evaluation.inference import collect_outputs, compiled
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.framing import Preprocessing
from imaginefsl_jax.inputs.loose import find_images
from imaginefsl_jax.inputs.value_range import find_value_range
from imaginefsl_jax.methods.imaginefsl import stored_adapter
from imaginefsl_jax.methods.predictor import restore
from imaginefsl_jax.models.adapter import Adapter
from imaginefsl_jax.models.model_store import damaged
from imaginefsl_jax.workflows.model_files import open_model
from imaginefsl_jax.workflows.workdir import open_run


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    if not (config.models or config.tables):
        raise UserError("There is nothing to draw. Set models and images, or tables, with commas between runs.")
    figures = dict(_adapter_figures(config)) if config.models else {}
    if config.tables:
        figures["shots"] = plots.shots_figure({title: _rows(path) for title, path in _titled(config.tables).items()})
    # Figures are cheap and their runs may have gone on, so a workdir is drawn again with whatever is asked.
    with open_run(config, workdir, free=[key for key in config if key != "job"]) as job:
        paths = {name: job.path / f"{name}.{config.format}" for name in figures}
        for name, figure in figures.items() if hosts.is_leader() else ():
            with open_atomic(paths[name]) as stream:
                figure.savefig(stream, format=config.format)
        return job.finish({name: str(path) for name, path in paths.items()})


def _titled(paths: Sequence[str]) -> dict[str, str]:
    """Runs by their folders' names, or by their whole paths if two names are the same."""
    paths = [os.path.expanduser(path) for path in paths]
    names = {epath.Path(path.rstrip("/").removesuffix("/model")).name: path for path in paths}
    return names if len(names) == len(paths) else {path: path for path in paths}


def _rows(path: str) -> list[dict[str, Any]]:
    try:
        return json.loads((epath.Path(path) / "results.json").read_bytes())["rows"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not a finished run of the table job. Give the workdir of one.") from error


def _adapter_figures(config: ConfigDict) -> Iterator[tuple[str, Any]]:
    images = find_images(config.images).spread(config.pictures)
    seen = {
        title: inspect(path, images, config.clip, config.precision) for title, path in _titled(config.models).items()
    }
    maps = {title: (view["pixels"], view["attention"]) for title, view in seen.items()}
    yield "attention", plots.attention_figure(maps)
    last = [*seen.values()][-1]
    components = sorted(np.random.default_rng(config.seed).permutation(last["patches"].shape[-1])[: config.components])
    yield "features", plots.features_figure(last["pixels"], last["patches"], components, config.bandwidth)


def inspect(path: str, images: ImageSet, clip_source: str = "", precision: str = "auto") -> dict[str, np.ndarray]:
    """The `pixels` that a model sees, its adapter's output `patches`, and the `attention` [images, grid, grid].

    That is the attention of the summary token, which is CLS where the tower has one, as a mean over heads.
    """
    stored = open_model(path, "models", clip=clip_source, precision=precision)
    shape, about = stored_adapter(stored, path), stored.about
    if about.clip is None:
        raise damaged(f"The model at {path}", "it names no clip")
    clip = load_recorded(about.clip, clip_source, precision)
    # A classifier's own tower may have LoRA in it.
    tower = restore(stored, clip_source, precision).model.tower if about.classes else clip.image
    adapter = nnx.eval_shape(lambda: Adapter(shape, nnx.Rngs(0)))
    adapter = weights.fill(adapter, weights.under("adapter.", stored.arrays))
    preprocessing = about.preprocessing or Preprocessing(clip.framing, find_value_range(images))
    look = compiled(_look, nnx.Dict(tower=tower, adapter=adapter))
    return collect_outputs(look, images, preprocessing=preprocessing, tokens=clip.config.tokens)


def _look(model: Any, pixels: jax.Array) -> dict[str, jax.Array]:
    tokens, grid = model.tower(pixels), model.tower.config.grid
    attention = model.adapter.cls_attention(tokens).mean(1).reshape(-1, grid, grid)
    return {"pixels": pixels, "attention": attention, "patches": model.adapter(tokens)[:, 1:]}
