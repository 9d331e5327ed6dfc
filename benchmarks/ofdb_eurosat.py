"""Compares OFDB pre-training with none, in miniature: one small ViT, and the same fine-tuning budget for both.

    python -m benchmarks.ofdb_eurosat EUROSAT_FOLDER runs/ofdb-eurosat

The folder needs train, val and test splits. Each arm's learning rate is chosen on val with the first seed.
Finished runs are reused, so the command can be stopped and repeated.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from imaginefsl_jax import jobs
from imaginefsl_jax.devices import process

SHARED = {
    "network.image_size": 32,
    "network.patch": 8,
    "network.width": 64,
    "network.depth": 4,
    "network.heads": 2,
    "optimizer": "adamw",
    "batch_size": 64,
    # A network of 0.2M parameters underfits, so the paper's heavier augmentation is left out of both stages.
    "augment.smallest_crop": 0.25,
    "augment.vertical_flip": 0.5,
    **dict.fromkeys(("augment.magnitude", "augment.erasing", "augment.mixup", "augment.cutmix"), 0.0),
}
PRETRAINING = {"data.categories": 100, "steps": 12_000, "learning_rate": 8e-3}
FINE_TUNING = {"steps": 1000, "warmup": 0.05}
RATES = (2e-3, 8e-3, 3.2e-2)
SEEDS = (0, 1, 2)


def arm(data: str, pretrained: str, folder: Path) -> dict[str, Any]:
    def fine_tune(rate: float, seed: int) -> dict[str, Any]:
        settings = {"data.root": data, "pretrained": pretrained, "learning_rate": rate, "seed": seed}
        return jobs.run("ofdb_finetune", SHARED | FINE_TUNING | settings, folder / f"{rate}-{seed}")

    on_val = {rate: fine_tune(rate, SEEDS[0])["val_accuracy"] for rate in RATES}
    rate = max(RATES, key=on_val.__getitem__)
    on_test = [fine_tune(rate, seed)["accuracy"] for seed in SEEDS]
    spread = {"mean": round(statistics.mean(on_test), 1), "deviation": round(statistics.stdev(on_test), 1)}
    return {"val_by_rate": on_val, "rate": rate, "test_by_seed": on_test, **spread}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    process.keep_compilations()
    pretraining = jobs.run("ofdb_pretrain", SHARED | PRETRAINING, arguments.folder / "pretraining")
    starts = {"none": "", "ofdb": pretraining["workdir"]}
    arms = {name: arm(arguments.data, start, arguments.folder / name) for name, start in starts.items()}
    print(json.dumps({"pretraining": pretraining, **arms}, indent=2))


if __name__ == "__main__":
    main()
