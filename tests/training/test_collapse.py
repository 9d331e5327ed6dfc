"""A pretraining run that has collapsed says so."""

import json

from PIL import Image

from imaginefsl_jax import jobs


def test_a_collapsed_run_is_reported_and_a_sound_one_is_not(pretraining, pretrained, tmp_path, caplog):
    assert "warning" not in json.loads((pretrained / "results.json").read_text())
    for number in range(12):
        (tmp_path / "black").mkdir(exist_ok=True)
        Image.new("RGB", (32, 32)).save(tmp_path / "black" / f"{number}.png")
    results = jobs.run("homdino", pretraining | {"data.root": tmp_path / "black"}, tmp_path / "run")
    assert "collapsed" in results["warning"] and results["warning"] in caplog.text
