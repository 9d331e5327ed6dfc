"""Does pretraining on fractals help? Pretrains ViT-T, then fine-tunes it and a random start alike.

    python -m benchmarks.ofdb_transfer runs/transfer --minutes 6 [--data FOLDER]

It downloads nothing. The default set is scikit-learn's handwritten digits; a folder needs train, val and test splits.
Each start's learning rate is chosen on val with the first seed. Run the same command again to resume.
"""

import argparse
import dataclasses
import itertools
import json
import statistics
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from benchmarks.capture import built_training
from benchmarks.workload import Side, measure
from imaginefsl_jax import UserError, jobs
from imaginefsl_jax.devices import process, sharding
from imaginefsl_jax.disk.files import write_json
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.training.step import start


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The settings in which the two jobs differ from their defaults, and the runs that each start gets."""

    pretraining: dict[str, Any]
    fine_tuning: dict[str, Any]
    rates: tuple[float, ...]
    seeds: tuple[int, ...] = (0, 1, 2)


_FINE_TUNING = {"optimizer": "adamw", "steps": 1000, "warmup": 0.05, "augment.smallest_crop": 0.25}
PAPER_SIZE = Experiment({}, _FINE_TUNING | {"batch_size": 128}, rates=(5e-4, 2e-3, 8e-3))
_SMALL_VIT = {
    "network.image_size": 32,
    "network.patch": 8,
    "network.width": 64,
    "network.depth": 4,
    "network.heads": 2,
    "batch_size": 64,
    # A network of 0.2M parameters underfits, so the paper's heavier augmentation is left out of both stages.
    "augment.smallest_crop": 0.25,
    "augment.vertical_flip": 0.5,
    **dict.fromkeys(("augment.magnitude", "augment.erasing", "augment.mixup", "augment.cutmix"), 0.0),
}
MINIATURE = Experiment(
    _SMALL_VIT | {"data.categories": 100, "learning_rate": 8e-3}, _FINE_TUNING | _SMALL_VIT, rates=(2e-3, 8e-3, 3.2e-2)
)
# A mirrored digit, or a small part of one, is not that digit.
_FOR_DIGITS = {"augment.horizontal_flip": 0.0, "augment.vertical_flip": 0.0, "augment.smallest_crop": 0.7}
_DIGITS_EACH = {"train": 20, "val": 20, "test": 100}
_TIMED_SECONDS = 3


def write_digits(folder: Path) -> str:
    digits, rng = load_digits(), np.random.default_rng(0)
    for digit in range(10):
        pictures = iter(rng.permutation(digits.images[digits.target == digit]))
        for split, count in _DIGITS_EACH.items():
            (place := folder / split / f"digit{digit}").mkdir(parents=True, exist_ok=True)
            for number in range(count):
                Image.fromarray(np.uint8(next(pictures) * 255 / 16)).save(place / f"{number}.png")
    return str(folder)


def steps_in(minutes: float, settings: dict[str, Any], record: Path) -> int:
    """The schedule needs the run's length before it starts. The rate is kept, so a resumed run has the same length."""
    if not record.exists():
        (method,), batches, size = built_training("ofdb_pretrain", settings)
        step, state, frozen = start(method, size)
        stream, numbers = map(sharding.shard_rows, batches(0, slice(0, size))), map(np.int32, itertools.count())

        def advance() -> Any:
            nonlocal state
            batch = step.prepare(state, frozen, next(stream), np.uint32(0), number := next(numbers))
            state, metrics = step.update(state, frozen, batch, number)
            return metrics

        rate = measure(Side(advance, 1, jax.block_until_ready), _TIMED_SECONDS)["rate"]
        write_json(record, {"steps_a_second": rate})
    return max(1, round(60 * minutes * json.loads(record.read_text())["steps_a_second"]))


def tune_and_test(experiment: Experiment, settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    def fine_tune(rate: float, seed: int) -> dict[str, Any]:
        own = settings | {"learning_rate": rate, "seed": seed}
        return jobs.run("ofdb_finetune", experiment.fine_tuning | own, folder / f"{rate}-{seed}")

    on_val = {rate: fine_tune(rate, experiment.seeds[0])["val_accuracy"] for rate in experiment.rates}
    rate = max(on_val, key=on_val.__getitem__)
    on_test = [fine_tune(rate, seed)["accuracy"] for seed in experiment.seeds]
    spread = {"mean": round(statistics.mean(on_test), 1), "deviation": round(statistics.stdev(on_test), 1)}
    return {"val_by_rate": on_val, "rate": rate, "test_by_seed": on_test, **spread}


def compare(experiment: Experiment, folder: Path, data: str, minutes: float, steps: int = 0) -> dict[str, Any]:
    settings = {"data.root": data} if data else {"data.root": write_digits(folder / "digits")} | _FOR_DIGITS
    dataset = open_dataset(settings["data.root"])
    if not (dataset.val and dataset.test):
        raise UserError(f"{data} needs a val split to choose the learning rates on, and a test split.")
    steps = steps or steps_in(minutes, experiment.pretraining, folder / "rate.json")
    length = {"steps": steps, "checkpoint_every": max(1, steps // 10)}
    pretraining = jobs.run("ofdb_pretrain", experiment.pretraining | length, folder / "pretraining")
    found = {"device": jax.devices()[0].device_kind, "data": data or "digits", "pretraining": pretraining}
    for name, pretrained in (("ofdb", pretraining["workdir"]), ("random", "")):
        found[name] = tune_and_test(experiment, settings | {"pretrained": pretrained}, folder / name)
    write_json(folder / "comparison.json", found)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the runs and comparison.json go")
    parser.add_argument("--data", default="", help="labelled pictures, in place of the digits")
    parser.add_argument("--minutes", type=float, default=6, help="how long pretraining takes, over all resumptions")
    parser.add_argument("--steps", type=int, default=0, help="pretraining's length, in place of --minutes")
    parser.add_argument("--miniature", action="store_true", help="a ViT of 0.2M parameters, which a CPU can train")
    options = parser.parse_args()
    process.keep_compilations()
    experiment = MINIATURE if options.miniature else PAPER_SIZE
    try:
        print(json.dumps(compare(experiment, options.folder, options.data, options.minutes, options.steps), indent=2))
    except UserError as error:
        parser.exit(1, f"Error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Stopped. Run the same command again to go on.\n")


if __name__ == "__main__":
    main()
