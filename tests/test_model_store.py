import json

import numpy as np
import pytest

from imaginefsl_jax import UserError
from imaginefsl_jax.backbones.identity import Identity, Reading
from imaginefsl_jax.image_set import ValueRange
from imaginefsl_jax.inputs.framing import Framing, Preprocessing
from imaginefsl_jax.models.model_store import About, StoredModel, load_model, save_model

CLIP = Identity("a/b", None, "0f", Reading(2, "gelu", (0.5,) * 3, (0.25,) * 3))
ABOUT = About(CLIP, (CLIP,), Preprocessing(Framing(8, "whole"), ValueRange(0, 4095)), ("crème", "b"), ("cream", ""))
MODEL = StoredModel("kind", ABOUT, {"rank": 2}, {"a.0": np.arange(6.0).reshape(2, 3).T, "t": np.float32(2)})


def test_a_model_opens_as_it_was_saved(tmp_path):
    save_model(tmp_path / "model", MODEL)
    for path in (tmp_path, tmp_path / "model"):
        loaded = load_model(path)
        assert (loaded.kind, loaded.about, loaded.settings) == ("kind", ABOUT, {"rank": 2})
        assert loaded.fingerprint() == MODEL.fingerprint()
        np.testing.assert_equal(loaded.arrays, MODEL.arrays)


def test_damaged_and_newer_models_are_refused(tmp_path):
    save_model(tmp_path, MODEL)
    weights = tmp_path / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"x")
    with pytest.raises(UserError, match="damaged"):
        load_model(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="newer release"):
        load_model(tmp_path)
