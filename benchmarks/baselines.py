"""Every few-shot method on the same shots, with one short budget for those that train: docs/baselines.md's table.

python -m benchmarks.baselines WORKDIR SET [SET ...] [--methods instant baselines/gda ...] [--options KEY=VALUE ...]
"""

import argparse
import dataclasses
import time
from pathlib import Path

from imaginefsl_jax.backbones.loading import load_clip
from imaginefsl_jax.config import load_config, override, user_settings
from imaginefsl_jax.devices import process
from imaginefsl_jax.workflows.few_shot.fit import solve
from imaginefsl_jax.workflows.few_shot.problem import Problem
from imaginefsl_jax.workflows.workdir import open_run

CLIP = "timm/vit_base_patch32_clip_224.openai"
BASELINES = ("linear_probe", "tip_adapter", "gda", "proker", "clip_adapter", "coop", "disef")
METHODS = (*(f"baselines/{name}" for name in BASELINES), "instant", "finetune", "finetune_lora")
TEST_IMAGES = 200
# Each method takes the keys that it has. 32 steps are too few to make up for strong augmentation.
SETTINGS = {"clip": CLIP, "cache": False, "seed": 1, "data.shots": 4, "data.val_shots": 2, "crops": 0}
SETTINGS |= {"steps": 32, "batch_size": 16, "augment": False, "smallest_crop": 0.5}


def measure(method: str, root: Path, workdir: Path, options: dict[str, str]) -> dict:
    config = load_config(method, {"data.root": root})
    override(config, {key: value for key, value in SETTINGS.items() if key in user_settings(config)} | options)
    started = time.process_time()
    problem = Problem(config)
    test = problem.data.test.shots(TEST_IMAGES // len(problem.data.shots.classes), seed=0)
    problem.data = dataclasses.replace(problem.data, test=test)
    with open_run(config, workdir / config.name / root.name, problem.inputs()) as job:
        return job.results or job.finish(solve(problem, job) | {"cpu_seconds": time.process_time() - started})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--options", nargs="+", default=(), help="settings for every method, such as pretrained=RUN")
    arguments = parser.parse_args()
    options = dict(option.split("=", 1) for option in arguments.options)
    process.set_up()
    process.keep_compilations()
    load_clip(options.get("clip", CLIP)).text  # noqa: B018  (loaded before any clock starts)
    for method in arguments.methods:
        runs = [measure(method, root, arguments.workdir, options) for root in arguments.sets]
        for name, key in (("zero-shot", "zero_shot_accuracy"), (method, "accuracy"))[method != arguments.methods[0] :]:
            scores = [results[key] for results in runs]
            cells = [f"{score:.1f}" for score in (*scores, sum(scores) / len(runs))]
            seconds = f"{sum(results['cpu_seconds'] for results in runs) / len(runs):.0f}" if name == method else ""
            print("|", " | ".join([name, *cells, seconds]), "|", flush=True)


if __name__ == "__main__":
    main()
