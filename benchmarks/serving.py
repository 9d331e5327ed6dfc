"""How long a finished classifier takes on a CPU, beside PyTorch, with random weights of the real shapes.

    python -m benchmarks.serving few_pictures    # a warm `predict` on 1 to 20 files
    python -m benchmarks.serving deployed        # the ONNX graphs, from framed pixels

The sides take turns in one process, and each figure is the best of its rounds.
"""

import argparse
import dataclasses
import functools
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import open_clip
import torch
from PIL import Image

from benchmarks import random_clip, torch_inputs
from benchmarks.workload import Workload
from imaginefsl_jax import FewShotClassifier, jobs
from imaginefsl_jax.backbones.image_tower import ImageTowerConfig
from imaginefsl_jax.backbones.text_tower import TextTowerConfig
from imaginefsl_jax.convert.imaginefsl_torch import Classifier
from imaginefsl_jax.devices.precision import choose_precision

TEXT = TextTowerConfig(vocabulary=random_clip.VOCABULARY, depth=1)
PAIR = "SigLIP 2 and DINOv2-S"
SPEEDS = ("exact", "int8", "fast")


def best_seconds(sides: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    def timed(call: Callable[[], object]) -> float:
        time.sleep(0.1)  # The last side's threads spin for a while.
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    _, *times = ([timed(call) for call in sides.values()] for _ in range(1 + rounds))
    return dict(zip(sides, np.min(times, axis=0), strict=True))


def fitted(work: Workload, name: str) -> tuple[FewShotClassifier, Classifier, Path]:
    """An `instant` model, its export to PyTorch, and the folder of both."""
    folder = work.folder / name
    if name == PAIR:
        small = ImageTowerConfig(patch=14, width=384, heads=6, hidden=1536)
        towers = {"clip": random_clip.write_random_siglip(folder / "siglip", ImageTowerConfig(), TEXT)}
        towers["towers"] = [random_clip.write_random_dinov2(folder / "dinov2", small)]
    else:
        image = dataclasses.replace(ImageTowerConfig(), patch=int(name[-2:]))
        towers = {"clip": random_clip.write_random_clip(folder / "clip", image, TEXT)}
    model = FewShotClassifier.fit(work.labelled, precision=work.precision, cache=False, shots=1, **towers)
    model.save(folder / "model")
    jobs.run("export", {"model": folder / "model"}, folder / "torch")
    return model, Classifier.load(folder / "torch").to(getattr(torch, work.precision)), folder


def with_open_clip(work: Workload, clip: Path) -> Callable[[list[Path]], object]:
    dtype = getattr(torch, work.precision)
    model = open_clip.CLIP(**json.loads((clip / "open_clip_config.json").read_text())["model_cfg"]).to(dtype).eval()
    return lambda paths: model.encode_image(torch.stack([torch_inputs.TEST(Image.open(p)) for p in paths]).to(dtype))


def few_pictures(work: Workload) -> Iterator[list[str]]:
    yield ["Towers", "Pictures", "Ours, ms", "Our PyTorch export", "open_clip", "Over the faster", "Compilations"]
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    paths = sorted(work.labelled.rglob("*.jpg"))
    for name in ("CLIP B-32", "CLIP B-16", PAIR):
        model, exported, folder = fitted(work, name)
        sides = [model.predict, exported.predict, *([] if name == PAIR else [with_open_clip(work, folder / "clip")])]
        for count in (1, 2, 5, 20):
            events.clear()
            calls = {str(number): functools.partial(side, paths[:count]) for number, side in enumerate(sides)}
            ours, *theirs = best_seconds(calls, rounds=2 if count > 5 else 5).values()
            times = [f"{1000 * seconds:,.0f}" for seconds in (ours, *theirs)] + [""] * (name == PAIR)
            yield [name, str(count), *times, f"{min(theirs) / ours:.2f}x", str(sum("backend" in e for e in events))]


def deployed(work: Workload) -> Iterator[list[str]]:
    yield ["Batch", "Eager PyTorch, ms a picture", "torch.compile", *SPEEDS]
    _, eager, folder = fitted(work, PAIR)
    compiled, sessions = torch.compile(eager, dynamic=False), {}
    for speed in SPEEDS:
        few = {"images": work.labelled / "class0"} if speed != "exact" else {}
        jobs.run("export", {"model": folder / "model", "format": "onnx", "speed": speed} | few, folder / speed)
        sessions[speed] = onnxruntime.InferenceSession(folder / speed / "classifier.onnx")
    for count in (1, 4):
        pixels = np.random.default_rng(0).integers(0, 256, (count, 224, 224, 3), np.uint8)
        normalised = eager.normalised(torch.tensor(pixels)).to(getattr(torch, work.precision))
        sides = {"eager": functools.partial(eager, normalised), "compiled": functools.partial(compiled, normalised)}
        sides |= {speed: functools.partial(s.run, None, {"pixels": pixels}) for speed, s in sessions.items()}
        times = [1000 * seconds / count for seconds in best_seconds(sides, rounds=5).values()]
        gains = [f"{ms:.0f} ({min(times[:2]) / ms:.2f}x)" for ms in times[2:]]
        yield [str(count), f"{times[0]:.0f}", f"{times[1]:.0f}", *gains]


def main() -> None:
    tables = {table.__name__: table for table in (few_pictures, deployed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--precision", default="auto", choices=("auto", "float32", "bfloat16"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        work = Workload(Path(scratch), False, choose_precision(options.precision).dtype, 0)
        work.write_pictures()
        for row in tables[options.table](work):
            print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
