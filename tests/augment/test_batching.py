"""The loop of one CPU device against the sharded vmap of several, which needs a process of its own."""

import os
import subprocess
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from imaginefsl_jax.augment import deit, mixing, recipes


def both_recipes(keys, images):
    recipe = deit.DeitRecipe(size=12, vertical_flip=0.5)
    crops = deit.deit(keys, images[:, 0], np.full((len(images), 2), 16), recipe)
    mixed, _ = mixing.mix(crops, crops[:, 0, 0], mixing.draw_mix(jax.random.key(0), 12, 0.8, 1.0))
    return recipes.dino_views(keys, images), mixed


def run_on_every_device():
    images = np.random.default_rng(0).integers(0, 256, (64, 2, 16, 16, 3), np.uint8)
    rows = NamedSharding(Mesh(np.array(jax.devices()), "data"), PartitionSpec("data"))
    batch = jax.device_put((jax.random.split(jax.random.key(0), 64), images), rows)
    program = jax.jit(both_recipes).lower(*batch).compile()
    return program.as_text(), [np.asarray(result, np.float32) for result in program(*batch)]


def test_four_devices_exchange_nothing_and_agree_with_one(tmp_path):
    environment = {
        **os.environ,
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "4",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, __file__, tmp_path / "four.npz"], env=environment, check=True)
    four = np.load(tmp_path / "four.npz")
    assert "num_partitions=4" in str(four["program"])
    for collective in ("all-gather", "all-to-all", "all-reduce", "collective-permute"):
        assert collective not in str(four["program"])
    for index, result in enumerate(run_on_every_device()[1]):
        # A fused multiply-add on one side only can move a level by one, and solarising can then invert it.
        assert (np.abs(result - four[f"arr_{index}"]) > 0.01).mean() < 0.001


if __name__ == "__main__":
    text, results = run_on_every_device()
    np.savez(sys.argv[1], *results, program=text)
