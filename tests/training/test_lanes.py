"""One CPU computes several chunks at once."""

import numpy as np
import pytest
from etils import epath
from golden import error

from imaginefsl_jax import jobs
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.models.model_store import load_model
from imaginefsl_jax.training import step
from imaginefsl_jax.training.metrics import read_metrics


@pytest.mark.parametrize(("cores", "chunks", "lanes"), [(1, 8, 1), (2, 1, 1), (2, 7, 1), (3, 8, 2), (64, 8, 4)])
def test_lanes_share_the_chunks_equally(monkeypatch, cores, chunks, lanes):
    monkeypatch.setattr(sharding, "usable_cores", lambda: cores)
    assert sharding.count_lanes(chunks) == lanes


def test_lanes_train_as_the_whole_batch_does_and_repeat_exactly(pretraining, pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "usable_cores", lambda: 4)
    monkeypatch.setattr(sharding, "_CPU_CHUNK_BYTES", 1)
    threads, ordered_map = set(), step.ordered_map
    monkeypatch.setattr(step, "ordered_map", lambda *a, **k: threads.add(k["threads"]) or ordered_map(*a, **k))
    first, second = (epath.Path(jobs.run("homdino", pretraining, tmp_path / name)["workdir"]) for name in "ab")
    assert threads == {4} and load_model(first).fingerprint() == load_model(second).fingerprint()
    assert error(load_model(first).arrays, load_model(pretrained).arrays) < 1e-4
    for ours, whole in zip(read_metrics(first), read_metrics(epath.Path(pretrained)), strict=True):
        np.testing.assert_allclose(list(ours.values()), list(whole.values()), rtol=1e-3)
