import contextlib
import itertools
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import pipeline
from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.loader import evaluation_batches, training_batches
from imaginefsl_jax.inputs.loose import images_from_items
from imaginefsl_jax.inputs.packed import PackedSource, write_shard
from imaginefsl_jax.inputs.sources import FileSource, separate_views

# It has no guard, and is killed while its workers run.
SCRIPT = """
import json, logging, multiprocessing, os, signal, sys
import numpy as np
from imaginefsl_jax.inputs.pipeline import read_ahead

print("started", flush=True)

def read(number):
    import jax
    from jax._src import xla_bridge
    return np.full(3, number), (os.getpid(), jax.config.jax_platforms, xla_bridge.backends_are_initialized())

examples = read_ahead(read, range(2**40), rows=4, threads=1, workers=2)
facts = {next(examples)[1] for _ in range(32)}
for worker in multiprocessing.active_children():
    os.kill(worker.pid, signal.SIGINT)
    os.kill(worker.pid, signal.SIGTERM)
last = [next(examples) for _ in range(400)][-1][0].tolist()
print(json.dumps([list(facts), last, __spec__, len(logging.root.handlers)]), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def files(write_pictures):
    root = write_pictures(*(f"{label}/{n:02}.png" for label in "ab" for n in range(25)))
    (root / "a/01.png").write_bytes(b"")
    (root / "b/20.png").write_bytes(b"no picture")
    return open_images(root)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 2**40), st.integers(0, 600), st.integers(1, 70), st.integers(1, 5))
def test_every_example_comes_once_and_in_order(first, count, rows, threads):
    numbers = range(first, first + count)
    examples = pipeline.read_ahead(lambda n: (np.full(2, n), -n), numbers, rows=rows, threads=threads, workers=0)
    assert [(pixels.tolist(), facts) for pixels, facts in examples] == [([n, n], -n) for n in numbers]


def test_workers_resume_the_same_training_and_name_damaged_pictures_once(files, said):
    def take(steps, **options):
        options |= {"batch_size": 20, "size": 8, "area": (0.3, 1), "seed": 3, "views": 2}
        with contextlib.closing(training_batches(files, **options)) as batches:
            return list(itertools.islice(batches, steps))

    whole = take(14)
    said.clear()
    for ours, theirs in zip(take(12, start_step=2, rows=slice(5, 20), workers=2), whole[2:], strict=True):
        np.testing.assert_equal(ours, {key: rows[5:] for key, rows in theirs.items()})
    assert sorted(("a/01.png" in line, "b/20.png" in line) for line in said) == [(False, True), (True, False)]
    assert not pipeline.multiprocessing.active_children()


def test_workers_evaluate_the_same_and_report_damaged_pictures(files):
    def evaluated(workers):
        errors, options = {}, {"batch_size": 12, "framing": Framing(8), "workers": workers}
        return list(evaluation_batches(files, on_error=errors.__setitem__, **options)), errors

    batches, errors = evaluated(2)
    np.testing.assert_equal((batches, errors), evaluated(0))
    assert list(errors) == [1, 45] and "a/01.png: the file is empty" in errors[1]


def test_workers_leave_the_script_and_the_accelerator_alone_and_end_only_with_their_parent(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    # This returns only when the workers too have ended, since they hold the same pipes.
    done = subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, timeout=300)
    assert done.returncode == -signal.SIGKILL, done.stderr
    started, report = done.stdout.splitlines()
    facts, *others = json.loads(report)
    assert [worker[1:] for worker in facts] == [["cpu", False]] * 2
    assert (started, others) == (b"started", [[431] * 3, None, 0])


def test_pictures_in_memory_stay_in_this_process(files):
    pixels = np.zeros((3, 9, 9, 3), np.uint8)
    paths = [files.path(0), files.path(2)]
    for images in ImageSet.from_arrays(pixels), images_from_items([paths[0], Image.fromarray(pixels[0])]):
        assert pipeline.count_workers(images.source, 10**6, wanted=2) == 0
    listed = images_from_items(paths)
    assert pipeline.count_workers(listed.source, 2, wanted=2) == 2
    assert pickle.loads(pickle.dumps(listed.source)).image(1, 0) == listed.image(1)


def test_a_pack_that_is_open_can_be_sent_to_a_worker(files, tmp_path):
    write_shard(str(tmp_path / "shard"), [files.source.content(record, 0) for record in (2, 3)])
    pack = PackedSource(str(tmp_path), [{"file": "shard", "ids": ["x"], "views": [2]}])
    source = separate_views(ImageSet.from_source(pack, [-1])).source
    pixels = source.image(1, 0).tobytes()
    assert source.portable and pickle.loads(pickle.dumps(source)).image(1, 0).tobytes() == pixels


@pytest.mark.parametrize(
    "cores, pictures, backend, shared_bytes, workers",
    [
        (16, 10**6, "gpu", 2**33, 4),
        (112, 10**6, "tpu", 2**33, 16),
        (4, 10**6, "gpu", 2**33, 0),
        (112, 5000, "tpu", 2**33, 0),
        (112, 10**6, "cpu", 2**33, 0),
        (16, 10**6, "gpu", 2**26, 0),
    ],
)
def test_workers_start_only_where_they_pay(cores, pictures, backend, shared_bytes, workers, monkeypatch, tmp_path):
    monkeypatch.setattr(pipeline, "usable_cores", lambda: cores)
    monkeypatch.setattr(pipeline, "_SHARED_MEMORY", str(tmp_path))
    monkeypatch.setattr(pipeline.shutil, "disk_usage", lambda _: SimpleNamespace(free=shared_bytes))
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert pipeline.count_workers(FileSource("", []), pictures) == workers
