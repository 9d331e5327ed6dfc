"""Trains each pretraining method and representation for a few steps, and checks that it improves on its start.

    python -m benchmarks.pretraining_methods WORKDIR SET

A distillation loss moves with its teacher, so the first and last steps' losses cannot be compared. Instead the first
and the last weights are both scored with the last teacher, centres and temperature, on the same held-out crops.
"""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import time
from pathlib import Path

import jax
import numpy as np
from etils import epath
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.backbones.loading import load_clip
from imaginefsl_jax.config import load_config
from imaginefsl_jax.devices import process, sharding
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.methods.pretraining import Pretraining, Setup
from imaginefsl_jax.methods.registry import pretraining_type
from imaginefsl_jax.models.adapter import POOLINGS
from imaginefsl_jax.models.model_store import save_model
from imaginefsl_jax.training.loop import train_trials
from imaginefsl_jax.training.step import start

CLIP = "timm/vit_base_patch32_clip_224.openai"
SETTINGS = {"clip": CLIP, "adapter.depth": 2}
HELD_OUT_BATCHES = 4
# A config, its batch, its steps, its rate, and the representations to train with it, which share their batches.
RUNS = {
    "baselines/mae": (16, 80, 1e-4, ["cls"]),
    "baselines/supervised": (16, 80, 1e-4, ["hom"]),
    "baselines/synclr": (4, 40, 1e-4, ["cls"]),
    "ablations/homdino_text": (16, 80, 1e-5, ["hom"]),
    "homdino": (16, 80, 1e-4, list(POOLINGS)),
}


def held_out_losses(method: Pretraining, setup: Setup) -> dict[str, float]:
    """What the step reports before it updates anything, as a mean over the first batches of `setup`."""
    step, state, frozen = start(method, setup.batch_size)
    last, rows = np.int32(setup.steps - 1), []
    with contextlib.closing(method.batches(setup, 0, slice(0, setup.batch_size))) as batches:
        for seed, batch in enumerate(itertools.islice(batches, HELD_OUT_BATCHES)):
            batch = step.prepare(state, frozen, sharding.shard_rows(batch), np.uint32(seed), last)
            rows.append(step.update(sharding.replicate(jax.tree.map(np.array, state)), frozen, batch, last)[1])
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("set")
    parser.add_argument("--configs", nargs="+", default=RUNS)
    arguments = parser.parse_args()
    process.set_up()
    process.keep_compilations()
    clip, data = load_clip(CLIP), open_dataset(arguments.set)
    for name in arguments.configs:
        started, (batch_size, steps, rate, poolings) = time.process_time(), RUNS[name]
        settings = SETTINGS | {"steps": steps, "learning_rate": rate}
        configs = {pooling: load_config(name, settings | {"adapter.pooling": pooling}) for pooling in poolings}
        setup = Setup(configs[poolings[0]], clip, data.train, batch_size)
        kind = pretraining_type(setup.config.get("method", "homdino"))
        first = {
            pooling: with_precision(kind.create(dataclasses.replace(setup, config=config)), clip.precision)
            for pooling, config in configs.items()
        }
        folder = epath.Path(arguments.workdir.resolve() / setup.config.name)
        folder.mkdir(parents=True, exist_ok=True)
        trained = train_trials(first, functools.partial(kind.batches, setup), batch_size, setup.config, folder)
        held_out = dataclasses.replace(setup, images=data.val)
        for pooling, last in trained.items():
            save_model(folder / pooling, last.result())
            rewound = weights.replace(last, weights.arrays(first[pooling], nnx.Param))
            before, after = (held_out_losses(method, held_out) for method in (rewound, last))
            changes = [
                f"{key} {before[key]:.3f} -> {after[key]:.3f}" for key in after if key.endswith(("loss", "_use"))
            ]
            print(name, pooling, *changes, sep=" | ", flush=True)
        print(f"{name}: {time.process_time() - started:.0f} CPU-seconds", flush=True)


if __name__ == "__main__":
    main()
