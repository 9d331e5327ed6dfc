"""What both sides of a benchmark are given, and how a side is timed."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

PICTURE_SIDE = 512
CLASSES = 10
# The paper's grid has 4 rates and 8 lengths in these proportions.
GRID_RATES, GRID_LENGTHS = 4, range(1, 9)


@dataclasses.dataclass(frozen=True)
class Workload:
    folder: Path
    accelerator: bool
    precision: str
    seconds: float

    @property
    def clip(self) -> Path:
        return self.folder / "clip"

    @property
    def base_set(self) -> Path:
        return self.folder / "base"

    @property
    def labelled(self) -> Path:
        return self.base_set / "view1"

    def batch(self, job: str) -> int:
        """The paper's batch on an accelerator. On a CPU a smaller one, so that a step takes seconds."""
        cpu, accelerator = {"homdino": (16, 200), "few_shot": (32, 128), "predict": (8, 256), "ofdb": (64, 256)}[job]
        return accelerator if self.accelerator else cpu

    def prompt_ids(self) -> np.ndarray:
        """1,000 prompts of 8 to 15 tokens, as "a photo of a {}." has with ImageNet's names."""
        rng = np.random.default_rng(0)
        ends = rng.integers(7, 15, (1000, 1))
        return np.int32(np.where(np.arange(77) < ends, rng.integers(1, 512, (1000, 77)), 513 * (np.arange(77) == ends)))

    def write_pictures(self) -> None:
        """JPEGs with a photograph's spectrum, and so about its file size and decoding time."""
        rng = np.random.default_rng(0)
        frequencies = np.hypot(*np.meshgrid(np.fft.rfftfreq(PICTURE_SIDE), np.fft.fftfreq(PICTURE_SIDE))) + 1e-3
        spectra = np.fft.rfft2(rng.standard_normal((16, 3, PICTURE_SIDE, PICTURE_SIDE))) / frequencies**1.3
        waves = np.fft.irfft2(spectra).transpose(0, 2, 3, 1)
        pictures = np.uint8((128 + 55 * waves / waves.std()).clip(0, 255))
        for view in range(1, 5):
            for number in range(1030 if self.accelerator else 130):
                path = self.base_set / f"view{view}" / f"class{number % CLASSES}" / f"{number}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.roll(pictures[rng.integers(16)], rng.integers(512), 0)).save(path, quality=90)


@dataclasses.dataclass(frozen=True)
class Side:
    """`call` does `units` of work, perhaps asynchronously; `wait` blocks on what it returned."""

    call: Callable[[], Any]
    units: int
    wait: Callable[[Any], Any] = lambda result: None
    clock: Callable[[], float] = time.perf_counter
    warm_up: Callable[[], Any] | None = None  # a short stand-in for a call that is long enough to be timed once
    burst: int = 1  # a loader's workers finish this many batches together, and keep twice as many in store


def measure(side: Side, seconds: float) -> dict[str, float]:
    """Units a second in the best of three rounds, and how much longer the first call took than the second."""

    def timed(call: Callable[[], Any], times: int = 1, clock: Callable[[], float] = time.perf_counter) -> float:
        start = clock()
        for _ in range(times):
            result = call()
        side.wait(result)
        return clock() - start

    first, second = (timed(side.warm_up or side.call) for _ in range(2))
    if side.warm_up:
        best = timed(side.call)
    else:
        # Batches that were read during compilation would make the input look free.
        usual = timed(side.call, 3 * side.burst) / (3 * side.burst) if side.burst > 1 else second
        calls = side.burst * max(1, round(seconds / 3 / usual / side.burst))
        best = min(timed(side.call, calls, side.clock) for _ in range(3)) / calls
    return {"rate": side.units / best, "compile_seconds": max(0.0, first - second)}
