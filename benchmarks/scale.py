"""How time and memory grow: `instant`'s solver at 1,000 classes, and `predict` on ten times the pictures.

python -m benchmarks.scale
"""

import resource
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.random_clip import VOCABULARY, write_random_clip
from benchmarks.waits import command


def solver(classes: int = 1000, shots: int = 16, unlabelled: int = 20) -> None:
    """On random features of the size that the default towers give. Both counts are for each class."""
    from imaginefsl_jax.methods.instant.scaling import lay_out
    from imaginefsl_jax.methods.instant.solver import Encoded, solve

    rng = np.random.default_rng(0)
    levels = lay_out([size for width in (768, 384) for size in [(width, 4, False)] * 5 + [(width, 1, True)]])
    means = 0.5 * rng.standard_normal((classes, levels[-1].stop), np.float32)

    def drawn(count: int) -> Encoded:
        features = rng.standard_normal((count, *means.shape), np.float32)
        features += means
        names = 2 * rng.standard_normal((count * classes, classes), np.float32)
        return Encoded(features.reshape(count * classes, -1), names, np.tile(np.arange(classes), count))

    labelled, dump = drawn(shots), drawn(unlabelled)
    start, cpu = time.perf_counter(), time.process_time()
    used = solve(labelled, np.arange(shots * classes), levels, dump=dump).measurements["unlabelled_weight"]
    seconds = f"{time.perf_counter() - start:.0f} s ({time.process_time() - cpu:.0f} CPU-s)"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"solver, {classes} classes x ({shots} + {unlabelled} at a weight of {used:g}): {seconds}, {peak:.1f} GB")


def prediction(folder: Path) -> None:
    """With a tiny CLIP, so that everything but the tower shows."""
    from imaginefsl_jax.backbones.image_tower import ImageTowerConfig
    from imaginefsl_jax.backbones.text_tower import TextTowerConfig

    shape = {"width": 32, "depth": 2, "heads": 2, "hidden": 64, "output": 16}
    clip = write_random_clip(folder / "clip", ImageTowerConfig(32, 8, **shape), TextTowerConfig(VOCABULARY, **shape))
    for colour in ("red", "blue"):
        (folder / "train" / colour).mkdir(parents=True)
        Image.new("RGB", (64, 64), colour).save(folder / "train" / colour / "0.jpg")
    command(
        "--config=instant", f"--workdir={folder}/run", f"--config.data.root={folder}/train", f"--config.clip={clip}"
    )
    for count in (1, 5_000, 50_000):
        (folder / str(count)).mkdir()
        for number in range(count):
            shutil.copyfile(folder / "train" / "red" / "0.jpg", folder / str(count) / f"{number}.jpg")
        paths = [f"--workdir={folder}/out{count}", f"--config.model={folder}/run", f"--config.images={folder}/{count}"]
        print("predict, {} pictures: {:.1f} s, {:.2f} GB".format(count, *command("--config=predict", *paths)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        prediction(Path(temporary))
    solver()
