"""Times what people wait for, with a random ViT-B/16, a warm compilation cache and no feature cache.

python -m benchmarks.waits
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.run import set_up
from benchmarks.workload import Workload


def command(*arguments: str) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a fresh process. A job runs without the feature cache."""
    arguments += ("--config.cache=False",) * (arguments != ("--help",))
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "main.py", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: main.py {' '.join(arguments)}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def main(folder: Path, scratch: Path) -> None:
    import jax

    from imaginefsl_jax import FewShotClassifier
    from imaginefsl_jax.devices import process
    from imaginefsl_jax.evaluation.encoder import open_encoder
    from imaginefsl_jax.inputs.datasets import open_images

    process.keep_compilations()
    work = Workload(folder, False, "auto", 0)
    set_up(work)
    print(f"--help: {min(command('--help')[0] for _ in range(3)):.2f} s")

    encoder, pictures = open_encoder(str(work.clip), cache=False), open_images(work.labelled)
    rounds = []
    for _ in range(2):
        start = time.perf_counter()
        encoder.embed_images(pictures)
        middle = time.perf_counter()
        model = FewShotClassifier.fit(work.labelled, clip=work.clip, cache=False)
        rounds.append((middle - start, time.perf_counter() - middle))
    for label, (encoding, fitting) in zip(("first", "second"), rounds, strict=True):
        print(f"{len(pictures)} pictures, {label} time: encoding {encoding:.1f} s, instant {fitting:.1f} s")

    model.save(scratch / "model")
    paths = sorted(work.labelled.rglob("*.jpg"))
    model.predict(paths[:1])
    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append("compile" in event)
    )
    start = time.perf_counter()
    model.predict(paths[:5])
    print(
        f"a second predict call, on 5 pictures: {time.perf_counter() - start:.2f} s, {sum(compilations)} compilations"
    )

    one = [
        "--config=predict",
        f"--config.model={scratch / 'model'}",
        f"--config.images={paths[0]}",
    ]
    # A finished workdir would not be worked out again.
    runs = [command(*one, f"--workdir={scratch / name}") for name in ("first", "second")]
    print("one picture in a fresh process: {:.1f} s, {:.1f} GB".format(*min(runs)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="the generated inputs of benchmarks.run, to use them again")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args().folder or Path(temporary), Path(temporary))
