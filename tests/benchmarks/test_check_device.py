"""The device check still runs, on tiny towers. It matters on a machine where nobody has time to repair it."""

import dataclasses

import pytest
import tiny

from benchmarks import check_device
from benchmarks.workload import Workload


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    def sizes(config, *names):
        return {name: dataclasses.asdict(config)[name] for name in ("width", "heads", "hidden", "output", *names)}

    image, text = sizes(tiny.IMAGE, "size", "patch") | {"depth": 1}, sizes(tiny.TEXT) | {"depth": 1}
    work = Workload(tmp_path_factory.mktemp("device"), False, "bfloat16", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(check_device, "TOWERS", {name: text if "text" in name else image for name in check_device.TOWERS})
        patch.setattr(
            Workload, "write_pictures", lambda work: tiny.write_classes(work.labelled, 4, ["class0", "class1"])
        )
        check_device.inputs(work)
    return work


@pytest.fixture(autouse=True)
def without_colour_changes(monkeypatch):
    """They would take most of the time to compile."""
    monkeypatch.setattr("imaginefsl_jax.methods.homdino.dino_views", lambda keys, images: images)


def test_the_default_pooling_is_checked_and_a_large_error_fails(work):
    assert "is 0.00%" not in check_device.gradients(work, "homdino")
    with pytest.raises(AssertionError, match="10.00% from float32's"):
        check_device._close_to_float32("it", 1.1, 1.0)


def test_the_default_towers_are_checked(work):
    findings = check_device.towers(work)
    assert "SigLIP 2" in findings and "DINOv2" in findings and "is 0.00%" not in findings


def test_a_run_is_resumed(work, caplog):
    assert "the same weights" in check_device.resuming(work) and "Resuming after step 2" in caplog.text


def test_a_check_that_fails_is_named(tmp_path, capsys):
    assert not check_device._check_all(tmp_path, "auto", deadline=0)
    assert "FAILED inputs: out of time" in capsys.readouterr().out
