"""`finetune_bank` beside `finetune`, with their default settings on the same 16 shots: the time to fit, and accuracy.

python -m benchmarks.token_bank SET [--test-pictures 1000] [--methods ...] [--options KEY=VALUE ...]
"""

import argparse
import dataclasses
import time
from pathlib import Path

from benchmarks.baselines import CLIP
from imaginefsl_jax.config import load_config
from imaginefsl_jax.devices import process
from imaginefsl_jax.methods.scoring import score
from imaginefsl_jax.workflows.few_shot.problem import Problem

SETTINGS = {"clip": CLIP, "cache": False, "data.shots": 16}


@dataclasses.dataclass(frozen=True)
class Row:
    """The times cover compiling, training and validation, and leave out the test pictures."""

    steps: int
    seconds: float
    cpu_seconds: float
    tested: int
    accuracy: float


def measure(method: str, settings: dict, test_pictures: int) -> Row:
    problem = Problem(load_config(method, settings))
    if problem.data.test is None:
        raise SystemExit("Give a set that has test pictures.")
    task = problem.task()
    task.text  # noqa: B018  (worked out before the clocks start)
    started, cpu_started = time.perf_counter(), time.process_time()
    fit = problem.fit(task)
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    scores = score(fit.predictor.model, task.encoder, problem.data.test.spread(test_pictures), None)
    return Row(fit.measurements["steps"], seconds, cpu_seconds, len(scores.images), scores.accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--test-pictures", type=int, default=1000, help="the most to score")
    parser.add_argument("--methods", nargs="+", default=("finetune", "finetune_bank"), help="the first sets the pace")
    parser.add_argument("--options", nargs="+", default=(), help="settings for every method, such as seed=1")
    arguments = parser.parse_args()
    settings = SETTINGS | {"data.root": arguments.set} | dict(option.split("=", 1) for option in arguments.options)
    process.set_up()
    print("| Method | Steps | Seconds | CPU-seconds | Speed | Test pictures | Accuracy |\n" + "|---" * 7 + "|")
    first = None
    for method in arguments.methods:
        row = measure(method, settings, arguments.test_pictures)
        first = first or row
        times = f"{row.seconds:.0f} | {row.cpu_seconds:.0f} | {first.seconds / row.seconds:.2f}x"
        print(f"| `{method}` | {row.steps} | {times} | {row.tested} | {row.accuracy:.1f} |", flush=True)


if __name__ == "__main__":
    main()
