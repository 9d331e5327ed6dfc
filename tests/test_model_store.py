import json

import numpy as np
import pytest

from imaginefsl_jax import UserError
from imaginefsl_jax.models.model_store import StoredModel, load_model, save_model

MODEL = StoredModel("kind", {"classes": ["crème", "b"]}, {"a.0": np.arange(6.0).reshape(2, 3).T, "t": np.float32(2)})


def test_a_model_opens_as_it_was_saved(tmp_path):
    save_model(tmp_path / "model", MODEL)
    for path in (tmp_path, tmp_path / "model"):
        loaded = load_model(path)
        assert (loaded.kind, loaded.spec) == (MODEL.kind, MODEL.spec)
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
