"""`metrics.jsonl` and TensorBoard events. One host writes them."""

import contextlib
import json
import math
import os
import time
from collections.abc import Mapping
from typing import Any

from etils import epath

from imaginefsl_jax import hosts
from imaginefsl_jax.disk.files import claim, is_remote, write_atomic


def read_metrics(workdir: epath.Path) -> list[dict[str, Any]]:
    path, rows = workdir / "metrics.jsonl", []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):  # A crash or a full disk may cut a line short.
            rows.append(json.loads(line))
    return rows


class MetricsLog:
    """Opens the log of a run that resumes after `step`, dropping later rows so that no step is logged twice."""

    def __init__(self, workdir: epath.Path | None, step: int) -> None:
        self._events = None
        if workdir and hosts.is_leader():
            self._path = workdir / "metrics.jsonl"
            claim(self._path)
            self._lines = [json.dumps(row) + "\n" for row in read_metrics(workdir) if row["step"] <= step]
            write_atomic(self._path, "".join(self._lines))
            self._events = _Events(workdir / "tensorboard", step)

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._events is None:
            return
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self._lines.append(json.dumps({"step": step} | {name: finite.get(name) for name in metrics}) + "\n")
        self._events.add(step, finite)
        if not is_remote(self._path):
            with self._path.open("a") as stream:
                stream.write(self._lines[-1])

    def flush(self) -> None:
        if self._events is not None:
            self._events.file.flush()
            if is_remote(self._path):  # Objects in a bucket cannot be appended to.
                write_atomic(self._path, "".join(self._lines))

    def close(self) -> None:
        self.flush()
        if self._events is not None:
            self._events.file.close()


class _Events:
    """A new event file. `SummaryWriter` would write it in a thread that dies on a full disk, hanging its caller."""

    _FLUSH_SECONDS = 30

    def __init__(self, folder: epath.Path, step: int) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto import event_pb2

        self._event = event_pb2.Event
        claim(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # The suffix keeps apart, and in order, two files that are begun in the same second.
        self.file = EventsWriter(os.fspath(folder / "events"), f".{time.time_ns()}")
        # This makes TensorBoard forget what earlier files say about later steps.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self.file.write_event(self._event(wall_time=time.time(), step=step + 1, session_log=restart))
        self._flushed = time.monotonic()

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
        self.file.write_event(self._event(wall_time=time.time(), step=step, summary={"value": values}))
        if time.monotonic() > self._flushed + self._FLUSH_SECONDS:
            self.file.flush()
            self._flushed = time.monotonic()
