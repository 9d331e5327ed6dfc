"""Our side of each benchmark. Methods and loaders are those that the real jobs build."""

import itertools
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.capture import built_training
from benchmarks.workload import GRID_LENGTHS, GRID_RATES, Side, Workload
from imaginefsl_jax import FewShotClassifier
from imaginefsl_jax.augment.recipes import dino_views
from imaginefsl_jax.backbones.loading import load_clip
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.precision import choose_precision, matmul
from imaginefsl_jax.evaluation.texts import embed_token_ids
from imaginefsl_jax.inputs import loader
from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.methods.homdino import HomDino
from imaginefsl_jax.training.step import start

# A real base set is too large for the loader's cache of decoded pictures, so this small one must not use it either.
_NO_CACHE = mock.patch.object(loader, "_CACHED_SET_LIMIT", 0)


def _training(work: Workload, name: str, settings: dict[str, Any], from_files: bool = True) -> Side:
    """One step of a training job; for a search, all steps of all trials."""
    methods, batches, size = built_training(name, settings | {"precision": work.precision})
    steps, states, frozen = map(list, zip(*(start(method, size) for method in methods), strict=True))
    stream: Iterator = map(sharding.shard_rows, batches(0, slice(0, size)))
    stream = stream if from_files else itertools.repeat(next(stream))
    numbers = map(np.int32, itertools.count())

    def step(*trials: int) -> Any:
        number, first = next(numbers), trials[0]
        batch = steps[first].prepare(states[first], frozen[first], next(stream), np.uint32(0), number)
        for trial in trials:
            states[trial], metrics = steps[trial].update(states[trial], frozen[trial], batch, number)
        return metrics

    if len(methods) == 1:
        return Side(lambda: step(0), size * getattr(methods[0], "views", 1), jax.block_until_ready)
    lengths = np.array([method.steps[...] for method in methods])

    def search() -> Any:
        return [step(*np.flatnonzero(lengths > position)) for position in range(lengths.max())]

    return Side(search, int(lengths.sum()) * size, jax.block_until_ready, warm_up=lambda: step(0))


def homdino(work: Workload, from_files: bool = True, config: str = "homdino") -> Side:
    _NO_CACHE.start()
    settings = {"clip": work.clip, "data.root": work.base_set, "batch_size": work.batch("homdino")}
    return _training(work, config, settings, from_files)


def homdino_step(work: Workload) -> Side:
    return homdino(work, from_files=False)


def homdino_fixed_mask(work: Workload) -> Side:
    return homdino(work, from_files=False, config="homdino_fixed_mask")


def input_host(work: Workload, augment: Any = None) -> Side:
    _NO_CACHE.start()
    batches = loader.training_batches(
        open_images(work.base_set), batch_size=16, size=224, area=HomDino.crop_area, seed=0, views=2
    )
    call = (lambda: augment(next(batches)["image"])) if augment else (lambda: next(batches))
    return Side(call, 32, jax.block_until_ready, time.process_time)


def input_whole(work: Workload) -> Side:
    keys, augment = (jax.random.split(jax.random.key(seed), 16) for seed in itertools.count()), jax.jit(dino_views)
    return input_host(work, lambda images: augment(next(keys), images))


def _few_shot(work: Workload) -> dict[str, Any]:
    return {"clip": work.clip, "cache": False, "data.root": work.labelled, "batch_size": work.batch("few_shot")}


def finetune(work: Workload) -> Side:
    return _training(work, "finetune", _few_shot(work))


def grid(work: Workload) -> Side:
    search = {"search.enabled": True, "steps": max(GRID_LENGTHS), "data.root": work.folder / "splits"}
    if not (work.folder / "splits").exists():
        (work.folder / "splits").mkdir()
        for split, view in (("train", "view1"), ("val", "view2")):
            (work.folder / "splits" / split).symlink_to(work.base_set / view)
    side = _training(work, "finetune", _few_shot(work) | search)
    assert side.units == GRID_RATES * sum(GRID_LENGTHS) * work.batch("few_shot")
    return side


def lora(work: Workload) -> Side:
    return _training(work, "finetune_lora", _few_shot(work))


def ofdb(work: Workload) -> Side:
    return _training(work, "ofdb_pretrain", {"batch_size": work.batch("ofdb"), "data.categories": 256})


def predict(work: Workload) -> Side:
    model = FewShotClassifier.fit(work.labelled, clip=work.clip, precision=work.precision, cache=False, shots=1)
    paths = sorted(work.base_set.rglob("*.jpg"))[: 8 * work.batch("predict")]
    return Side(lambda: model.predict(paths), len(paths))


def prompts(work: Workload) -> Side:
    tower, ids = load_clip(str(work.clip), work.precision).text, work.prompt_ids()
    return Side(lambda: embed_token_ids(tower, ids), len(ids))


def matrix_rate(work: Workload) -> Side:
    """Floating-point operations of a product large enough to show the device's best."""
    rows, inner, columns = (8192, 8192, 8192) if work.accelerator else (1024, 1024, 3072)
    precision = choose_precision(work.precision)
    a, b = (
        jax.random.normal(jax.random.key(0), shape, jnp.dtype(precision.dtype))
        for shape in ((rows, inner), (inner, columns))
    )
    product = jax.jit(lambda a, b: matmul(a, b, precision))
    return Side(lambda: product(a, b), 2 * rows * inner * columns, jax.block_until_ready)


def peak_bytes() -> int | None:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
