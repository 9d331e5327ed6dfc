import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from benchmarks.capture import built_training
from imaginefsl_jax.augment import reading, warping
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.training.step import start


def test_look_up_reads_every_entry():
    rng = np.random.default_rng(0)
    tables = rng.integers(0, 256, (3, 256), np.uint8)
    levels = np.uint8([rng.permutation(256) for _ in tables])
    result = jax.jit(reading.look_up)(levels.reshape(3, 8, 32), tables)
    np.testing.assert_array_equal(result.reshape(3, 256), np.take_along_axis(tables, levels, 1))


@pytest.mark.parametrize("shape", [(1, 1, 2), (3, 13, 20), (1, 18, 11)])
def test_squares_equal_plain_indexing_wherever_a_tile_reads(shape):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, shape, np.uint8)
    top, left = (rng.integers(-9, side + 2, 4000) + rng.integers(0, 6, (16, 4000)) for side in shape[1:])
    squares = np.array(jax.jit(reading.read_squares)(image, top, left))
    within = (top >= -2) & (top <= shape[1] - 2) & (left >= -2) & (left <= shape[2] - 2)
    assert within.sum() > 500
    for y, x in np.ndindex(4, 4):
        expected = image[:, (top + y).clip(0, shape[1] - 1), (left + x).clip(0, shape[2] - 1)]
        np.testing.assert_array_equal(squares[y, x][:, within], expected[:, within])


def test_any_turn_shear_or_shift_of_a_picture_that_tiles_do_not_fit_equals_pillows():
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (23, 30), np.uint8)
    warp = jax.jit(lambda matrix: warping.warp(jnp.asarray(pixels)[None], matrix, bicubic=True, fill=9))
    turns = [np.asarray(warping.rotation(degrees, 23, 30)) for degrees in rng.uniform(-180, 180, 20)]
    shears = [np.float32([[1, a, 0], [b, 1, 0]]) for a, b in rng.uniform(-0.6, 0.6, (20, 2))]
    for matrix in turns + shears:
        matrix = matrix + np.float32(rng.uniform(-12, 12, (2, 1)) * [0, 0, 1])
        expected = Image.fromarray(pixels).transform((30, 23), Image.AFFINE, matrix.ravel(), Image.BICUBIC, fillcolor=9)
        assert np.abs(np.int32(warp(matrix)[0]) - np.int32(expected)).max() <= 1


def scattered_accesses(jaxpr):
    """For each gather or scatter, how many positions it takes, counting every turn of the loops around it."""
    for equation in jaxpr.eqns:
        if re.match("gather|scatter", equation.primitive.name):
            yield math.prod(equation.invars[1].aval.shape[:-1])
        inner = [
            count for part in jax.extend.core.jaxprs_in_params(equation.params) for count in scattered_accesses(part)
        ]
        assert not inner or equation.primitive.name != "while", "The number of turns is unknown."
        yield from (count * equation.params.get("length", 1) for count in inner)


def test_ofdbs_default_step_gathers_and_scatters_little_on_an_accelerator(monkeypatch):
    (method,), batches, size = built_training("ofdb_pretrain", {"data.categories": 2, "network.depth": 1})
    monkeypatch.setattr(sharding, "one_cpu", lambda: False)
    step, state, frozen = start(method, size, chunk_size=size)
    arguments = state, frozen, next(batches(0, slice(0, size))), np.uint32(0), np.int32(0)
    prepare = step.prepare.trace(*arguments)
    programs = prepare, step.update.trace(state, frozen, prepare.out_info, np.int32(0))
    counts = [count for program in programs for count in scattered_accesses(program.jaxpr)]
    lowered = "".join(program.lower(lowering_platforms=("tpu",)).as_text() for program in programs)
    assert len(re.findall(r'"stablehlo.(gather|scatter)"', lowered)) <= len(counts), "Lowering adds none."
    # A bicubic warp that read its pixels one by one would take 32 positions for each pixel of the batch.
    assert size * 224**2 / 16 <= sum(counts) < size * 224**2 / 7
