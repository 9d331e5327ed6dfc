"""The cost of each recipe for one 224-pixel crop.

taskset -c 0 python -m benchmarks.augmentation
"""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from imaginefsl_jax.augment import deit, mixing, recipes

CROPS, REPEATS = 128, 5


def ofdb(keys: jax.Array, pictures: jax.Array) -> jax.Array:
    images = deit.deit(keys, pictures, np.full((CROPS, 2), 362), deit.DeitRecipe(vertical_flip=0.5))
    return mixing.mix(images, np.ones((CROPS, 1)), mixing.draw_mix(keys[0], 224, 0.8, 1.0))[0]


def report(recipe: Callable[..., Any], *shape: int) -> None:
    images = jax.device_put(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    keys = [jax.random.split(jax.random.key(seed), len(images)) for seed in range(REPEATS)]
    clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
    began = clock()
    program = jax.jit(recipe).lower(keys[0], images).compile()
    compiled = clock()
    for batch_keys in keys:
        program(batch_keys, images).block_until_ready()
    each = (clock() - compiled) / (REPEATS * CROPS)
    print(f"{recipe.__name__}: {1000 * each:.2f} ms a crop, compiled in {compiled - began:.1f} s")


if __name__ == "__main__":
    report(recipes.dino_views, CROPS // 2, 2, 224, 224, 3)
    report(recipes.few_shot, CROPS, 224, 224, 3)
    report(ofdb, CROPS, 362, 362, 1)
