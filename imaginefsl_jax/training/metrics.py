"""`metrics.jsonl` and TensorBoard events. One host writes them."""

import json
import math
from collections.abc import Mapping
from typing import Any

from etils import epath

from imaginefsl_jax import hosts
from imaginefsl_jax.files import is_remote, write_atomic


def read_metrics(workdir: epath.Path) -> list[dict[str, Any]]:
    path = workdir / "metrics.jsonl"
    # What follows the last newline is a line that a crash cut short.
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class MetricsLog:
    """Opens the log of a run that resumes after `step`, dropping later rows so that no step is logged twice."""

    def __init__(self, workdir: epath.Path, step: int) -> None:
        self._path = workdir / "metrics.jsonl"
        self._events = None
        if hosts.is_leader():
            from tensorboardX import SummaryWriter

            self._lines = [json.dumps(row) + "\n" for row in read_metrics(workdir) if row["step"] <= step]
            write_atomic(self._path, "".join(self._lines))
            self._events = SummaryWriter(str(workdir / "tensorboard"), purge_step=step + 1)

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._events is None:
            return
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self._lines.append(json.dumps({"step": step} | {name: finite.get(name) for name in metrics}) + "\n")
        if not is_remote(self._path):
            with self._path.open("a") as stream:
                stream.write(self._lines[-1])
        for name, value in finite.items():
            self._events.add_scalar(name, value, step)

    def flush(self) -> None:
        if self._events is not None:
            self._events.flush()
            if is_remote(self._path):  # Objects in a bucket cannot be appended to.
                write_atomic(self._path, "".join(self._lines))

    def close(self) -> None:
        self.flush()
        if self._events is not None:
            self._events.close()
