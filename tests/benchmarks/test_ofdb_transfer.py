import json

import pytest
from training import faults

from benchmarks import ofdb_transfer
from imaginefsl_jax import UserError

TOKEN = {"network.image_size": 8, "network.patch": 8, "network.width": 8, "network.depth": 1, "batch_size": 4}
EXPERIMENT = ofdb_transfer.Experiment(
    ofdb_transfer.MINIATURE.pretraining | TOKEN | {"data.categories": 2},
    ofdb_transfer.MINIATURE.fine_tuning | TOKEN | {"steps": 1},
    rates=(1e-3,),
    seeds=(0, 1),
)


def test_a_stopped_comparison_goes_on_at_the_length_that_it_began_with(tmp_path, monkeypatch, caplog):
    rates = iter([20, 99])
    monkeypatch.setattr(
        ofdb_transfer, "measure", lambda side, seconds: side.wait(side.call()) and {"rate": next(rates)}
    )
    monkeypatch.setattr(ofdb_transfer, "_DIGITS_EACH", {"train": 2, "val": 1, "test": 1})
    with faults.signal_during_step(2), pytest.raises(KeyboardInterrupt):
        ofdb_transfer.compare(EXPERIMENT, tmp_path, "", minutes=0.0025)
    found = ofdb_transfer.compare(EXPERIMENT, tmp_path, "", minutes=0.0025)
    assert "Resuming after step 2" in caplog.text and found["pretraining"]["steps"] == 3
    assert json.loads((tmp_path / "comparison.json").read_text()) == json.loads(json.dumps(found))
    first, second = (json.loads((tmp_path / name / "0.001-1/config.json").read_text()) for name in ("ofdb", "random"))
    assert [key for key, value in first["settings"].items() if second["settings"][key] != value] == ["pretrained"]


def test_a_set_without_a_val_split_is_refused_before_pretraining(colours, tmp_path):
    with pytest.raises(UserError, match="needs a val split"):
        ofdb_transfer.compare(EXPERIMENT, tmp_path, str(colours / "train"), minutes=1)
    assert not list(tmp_path.iterdir())
