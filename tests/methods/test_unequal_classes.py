"""Two classes have the very same pictures, and one has them five times. No method may take that one for likelier."""

import dataclasses

import numpy as np
import pytest
import tiny

from imaginefsl_jax.config import load_config
from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.methods.fitting import fit
from imaginefsl_jax.methods.task import Task

PIXELS = np.stack([tiny.picture(colour, np.random.default_rng(0), (32, 32)) for colour in ("red", "blue")])
SHOTS = ImageSet.from_arrays(np.tile(PIXELS, (6, 1, 1, 1)), [0] * 10 + [1] * 2, ["a", "b"])
TRAINING = {"steps": 150, "batch_size": 12, "augment": False, "smallest_crop": 1.0}


@pytest.fixture(scope="module")
def task(tiny_clip):
    return Task(open_encoder(tiny_clip, precision="float32"), SHOTS, [["a"], ["b"]], [True, True])


def chance_of_the_larger(task, name, settings):
    predictor = fit(task, load_config(name, settings)).predictor
    return predictor.column(ImageSet.from_arrays(PIXELS), "probabilities")[:, 0].mean()


@pytest.mark.parametrize("name", ["linear_probe", "tip_adapter", "gda", "proker"])
def test_closed_forms(name, task):
    same_names = dataclasses.replace(task, prompts=[["a"], ["a"]])
    assert chance_of_the_larger(same_names, f"baselines/{name}", {"crops": 0}) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("finetune", {"adapter.depth": 1, "learning_rate": 3e-3}),
        ("finetune_lora", {"adapter.depth": 1, "learning_rate": 3e-3}),
        ("baselines/coop", {"learning_rate": 1e-2}),
        ("baselines/clip_adapter", {"learning_rate": 1e-2}),
        ("baselines/disef", {"learning_rate": 3e-3}),
    ],
)
def test_trained_methods(name, settings, task):
    assert chance_of_the_larger(task, name, TRAINING | settings) == pytest.approx(0.5, abs=0.1)


def test_a_run_that_began_in_format_1_goes_on_drawing_pictures_alike(task):
    as_drawn = dataclasses.replace(task, balances=False)
    assert chance_of_the_larger(as_drawn, "baselines/clip_adapter", TRAINING | {"learning_rate": 1e-2}) > 0.7
