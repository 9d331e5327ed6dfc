"""Times every job beside its PyTorch counterpart, on generated pictures and random weights.

    python -m benchmarks.run [--jobs homdino lora ...] [--precision float32] [--no-compile]

Each side runs in a process of its own, one after another. docs/speed.md has the method and the figures.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.workload import Workload, measure


class Job(NamedTuple):
    unit: str
    gigaflops: float  # in our matrix products for one unit, with ViT-B/16 (ViT-T for OFDB)
    theirs: str | None = None  # where PyTorch's function has another name
    compiles: bool = True


JOBS = {
    "homdino": Job("crops", 84, compiles=False),
    "homdino_step": Job("crops", 84),
    "input_host": Job("crops a core", 0, compiles=False),
    "input_whole": Job("crops a core", 0, "input_host", compiles=False),
    "finetune": Job("images", 44.4),
    "grid": Job("trial images", 11.3, "finetune"),
    "lora": Job("images", 82),
    "predict": Job("images", 35.1),
    "prompts": Job("prompts", 1.2),
    "ofdb": Job("images", 7.5),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--precision", default="auto", choices=("auto", "float32", "bfloat16", "float16"))
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which takes most of the time"
    )
    parser.add_argument("--seconds", type=float, default=6, help="about how long each side is timed")
    parser.add_argument("--folder", type=Path, help="keep the generated inputs here")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--accelerator", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        work = Workload(options.folder, options.accelerator, options.precision, options.seconds)
        print(json.dumps(_run_side(work, *options.side)), flush=True)
        return
    with tempfile.TemporaryDirectory() as scratch:
        _compare(options, (options.folder or Path(scratch)).absolute())


def _compare(options: argparse.Namespace, folder: Path) -> None:
    flags = ["--folder", str(folder), "--seconds", str(options.seconds), "--precision", options.precision]
    known: dict[tuple[str, str], dict[str, Any]] = {}

    def side(kind: str, job: str) -> dict[str, Any]:
        if (kind, job) not in known:
            # Without a cache, so that compile times are those of a first run.
            environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
            environment |= {"JAX_PLATFORMS": "cpu"} if kind in ("eager", "compile") else {}
            command = [sys.executable, "-m", "benchmarks.run", *flags, "--side", kind, job]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            if done.returncode:
                print(f"{kind} {job} failed:\n{done.stderr[-1500:]}", file=sys.stderr)
            known[kind, job] = {} if done.returncode else json.loads(done.stdout.splitlines()[-1])
        return known[kind, job]

    device = side("set_up", "")
    flags += ["--precision", device["precision"], *(["--accelerator"] if device["accelerator"] else [])]
    peak = side("ours", "matrix_rate")["rate"] / 1e9
    print(
        f"{device['name']}, {os.cpu_count()} cores, {device['precision']}: {peak:,.0f} GFLOP/s in one large product\n"
    )
    print("| job | a second | ours | eager | ratio | compiled | ratio | matrix share | peak GB | compile s |")
    print("|---|---|---|---|---|---|---|---|---|---|")
    for name in options.jobs:
        job = JOBS[name]
        ours, eager = side("ours", name), side("eager", job.theirs or name)
        compiled = side("compile", job.theirs or name) if job.compiles and not options.no_compile else {}
        if ours:
            cells = [name, job.unit, f"{ours['rate']:,.1f}"]
            for other in (eager, compiled):
                cells += [f"{other['rate']:,.1f}", f"{ours['rate'] / other['rate']:.2f}x"] if other else ["", ""]
            cells.append(f"{ours['rate'] * job.gigaflops / peak:.0%}" if job.gigaflops else "")
            cells.append(" / ".join(f"{s['peak_bytes'] / 1e9:.1f}" for s in (ours, eager) if s))
            cells.append(" / ".join(f"{s['compile_seconds']:.0f}" for s in (ours, compiled) if s))
            print("| " + " | ".join(cells) + " |", flush=True)
    sys.exit(not all(known.values()))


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
    from imaginefsl_jax.models.image_tower import ImageTowerConfig
    from imaginefsl_jax.models.text_tower import TextTowerConfig
    from imaginefsl_jax.precision import choose_precision

    accelerator = jax.default_backend() != "cpu"
    if not work.clip.exists():
        Workload(work.folder, accelerator, work.precision, work.seconds).write_pictures()
        write_random_clip(work.clip, ImageTowerConfig(), TextTowerConfig(vocabulary=VOCABULARY))
    precision = choose_precision(work.precision).dtype
    return {"name": jax.devices()[0].device_kind, "accelerator": accelerator, "precision": precision}


if __name__ == "__main__":
    main()
