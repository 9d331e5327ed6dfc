"""Times every job beside its PyTorch counterpart, on generated pictures and random weights.

    python -m benchmarks.run [--jobs homdino lora ...] [--precision float32] [--no-compile]

Each side runs in a process of its own, one after another. docs/speed.md has the method and the figures.
"""

import argparse
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.workload import Workload, measure


class Job(NamedTuple):
    unit: str
    gigaflops: float  # in our matrix products for one unit, with ViT-B/16 (ViT-T for OFDB)
    theirs: str | None = None  # where PyTorch's function has another name
    compiles: bool = True


# In the order of their importance, since `--minutes` leaves out the last.
JOBS = {
    "homdino_step": Job("crops", 84),
    "homdino": Job("crops", 84),
    "ofdb": Job("images", 7.0),
    "predict": Job("images", 35.1),
    "lora": Job("images", 82),
    "finetune": Job("images", 44.4),
    "grid": Job("trial images", 11.3, "finetune"),
    "prompts": Job("prompts", 1.2),
    "homdino_fixed_mask": Job("crops", 66, "homdino_step"),
    "input_host": Job("crops a core", 0, compiles=False),
    "input_whole": Job("crops a core", 0, "input_host", compiles=False),
}
# Ratios between two of our own rows.
_QUOTIENTS = {
    ("homdino", "homdino_step"): "Fed from files, the HoM-DINO step keeps {:.0%} of its rate.",
    ("grid", "finetune"): "The grid is {:.2f} times as fast as our own trials one by one.",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--precision", default="auto", choices=("auto", "float32", "bfloat16", "float16"))
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--seconds", type=float, default=6, help="about how long each side is timed")
    parser.add_argument("--minutes", type=float, default=24 * 60, help="stop after this long, and name what is left")
    parser.add_argument("--folder", type=Path, help="keep the generated inputs here")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--accelerator", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.side:
        work = Workload(options.folder, options.accelerator, options.precision, options.seconds)
        print(json.dumps(_run_side(work, *options.side)), flush=True)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        sides, done = _Sides(options, Path(scratch)), []
        try:
            for name in _print_rows(sides, options):
                done.append(name)
        except subprocess.TimeoutExpired:
            print("\nOut of time. For the rest: --jobs", *(name for name in options.jobs if name not in done))
    for jobs, sentence in _QUOTIENTS.items():
        ours = [sides.figures.get(("ours", job)) for job in jobs]
        if all(ours):
            print(sentence.format(ours[0]["rate"] / ours[1]["rate"]))
    return int(not all(sides.figures.values()))


class _Sides:
    """Runs each side once, in a process of its own. One that fails has no figures."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        folder = (options.folder or scratch).absolute()
        self.flags = ["--folder", str(folder), "--seconds", str(options.seconds), "--precision", options.precision]
        self.deadline = time.monotonic() + 60 * options.minutes
        # Empty caches, so that compile times are those of a first run.
        caches = {"JAX_COMPILATION_CACHE_DIR": "jax", "TORCHINDUCTOR_CACHE_DIR": "inductor"}
        self.environment = os.environ | {variable: str(scratch / name) for variable, name in caches.items()}
        self.figures: dict[tuple[str, str], dict[str, Any]] = {}

    def __call__(self, kind: str, job: str) -> dict[str, Any]:
        if (kind, job) not in self.figures:
            environment = self.environment | ({"JAX_PLATFORMS": "cpu"} if kind in ("eager", "compile") else {})
            command = [sys.executable, "-m", "benchmarks.run", *self.flags, "--side", kind, job]
            left = self.deadline - time.monotonic()
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=left)
            if done.returncode:
                print(f"{kind} {job} failed:\n{done.stderr[-1500:]}", file=sys.stderr)
            self.figures[kind, job] = {} if done.returncode else json.loads(done.stdout.splitlines()[-1])
        return self.figures[kind, job]


def _print_rows(sides: _Sides, options: argparse.Namespace) -> Iterator[str]:
    """Prints the table, and yields each job's name once its row is there."""
    if not (device := sides("set_up", "")):
        return
    sides.flags += ["--precision", device["precision"], *(["--accelerator"] if device["accelerator"] else [])]
    peak = sides("ours", "matrix_rate").get("rate", math.nan) / 1e9
    print(f"{device['name']}, {device['cores']} cores, {device['precision']}: {peak:,.0f} GFLOP/s in one large product")
    print("\n| job | a second | ours | eager | ratio | compiled | ratio | matrix share | peak GB | compile s |")
    print("|---|---|---|---|---|---|---|---|---|---|")
    for name in options.jobs:
        job = JOBS[name]
        ours, eager = sides("ours", name), sides("eager", job.theirs or name)
        compiled = sides("compile", job.theirs or name) if job.compiles and not options.no_compile else {}
        if ours:
            cells = [name, job.unit, f"{ours['rate']:,.1f}"]
            for other in (eager, compiled):
                cells += [f"{other['rate']:,.1f}", f"{ours['rate'] / other['rate']:.2f}x"] if other else ["", ""]
            cells.append(f"{ours['rate'] * job.gigaflops / peak:.0%}" if job.gigaflops else "")
            cells.append(" / ".join(f"{s['peak_bytes'] / 1e9:.1f}" for s in (ours, eager) if s))
            cells.append(" / ".join(f"{s['compile_seconds']:.0f}" for s in (ours, compiled) if s))
            print("| " + " | ".join(cells) + " |", flush=True)
        yield name


def _run_side(work: Workload, kind: str, job: str) -> dict[str, Any]:
    if kind == "set_up":
        return set_up(work)
    if kind == "ours":
        from benchmarks import ours as module

        side = getattr(module, job)(work)
    else:
        import torch

        from benchmarks import theirs as module

        side = getattr(module, job)(work, torch.compile if kind == "compile" else lambda function: function)
    figures = measure(side, work.seconds)
    return figures | {"peak_bytes": module.peak_bytes() or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


def set_up(work: Workload) -> dict[str, Any]:
    import jax

    from benchmarks.random_clip import VOCABULARY, write_random_clip
    from imaginefsl_jax.backbones.image_tower import ImageTowerConfig
    from imaginefsl_jax.backbones.text_tower import TextTowerConfig
    from imaginefsl_jax.devices.precision import choose_precision
    from imaginefsl_jax.devices.threads import default_threads

    accelerator = jax.default_backend() != "cpu"
    if not work.clip.exists():
        Workload(work.folder, accelerator, work.precision, work.seconds).write_pictures()
        write_random_clip(work.clip, ImageTowerConfig(), TextTowerConfig(vocabulary=VOCABULARY))
    precision = choose_precision(work.precision).dtype
    name = jax.devices()[0].device_kind
    return {"name": name, "cores": default_threads(), "accelerator": accelerator, "precision": precision}


if __name__ == "__main__":
    sys.exit(main())
