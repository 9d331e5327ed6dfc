import json
import shutil

import golden
import numpy as np
import pytest
import safetensors
import tiny
from flax import nnx
from golden import error

from imaginefsl_jax import UserError, weights
from imaginefsl_jax.backbones.loading import load_clip
from imaginefsl_jax.config import DEFAULT_CLIP
from imaginefsl_jax.evaluation.inference import compiled
from imaginefsl_jax.evaluation.texts import embed_token_ids


def call(model, inputs):
    return model(inputs)


def test_real_clip_matches_the_authors():
    theirs = golden.tensors("clip_b16")
    with safetensors.safe_open(golden.FIXTURES / "clip_b16.safetensors", "np") as file:
        prompts = json.loads(file.metadata()["prompts"])
    clip = load_clip(DEFAULT_CLIP, "float32")
    assert error(compiled(call, clip.image)(theirs["image"]), theirs["tower_tokens"]) < 1e-4
    ids = clip.tokenizer(prompts)
    np.testing.assert_array_equal(ids, theirs["token_ids"])
    assert error(compiled(call, clip.text)(ids), theirs["text_embeddings"]) < 1e-4
    assert (weights.count(clip.image), weights.count(clip.text)) == (86_192_640, 63_428_096)
    assert not weights.arrays(clip.image, nnx.Param)
    assert (clip.tokenizer(["a <|endoftext|> dog"]) == 49407).sum() == 1


def test_short_padding_gives_the_same_embeddings(tiny_clip):
    clip = load_clip(tiny_clip, "float32")
    ids = clip.tokenizer(["x" * length for length in (90, 1, 14, 15, 30, 31, 2)])
    whole = np.asarray(compiled(call, clip.text)(ids))
    assert error(embed_token_ids(clip.text, ids), whole / np.linalg.norm(whole, axis=-1, keepdims=True)) < 1e-5


def test_a_file_is_the_same_clip_as_its_folder(tiny_clip, tmp_path):
    fingerprint = load_clip(f"{tiny_clip}/open_clip_model.safetensors").identity.fingerprint
    assert fingerprint == load_clip(tiny_clip).identity.fingerprint
    assert fingerprint != load_clip(tiny.write_clip(tmp_path, seed=1)).identity.fingerprint
    assert load_clip(tiny_clip).config == tiny.IMAGE


def test_broken_checkpoints_are_named(tiny_clip, tmp_path):
    with pytest.raises(UserError, match="holds no weights"):
        load_clip(str(tmp_path))
    with pytest.raises(UserError, match="no folder, file or Hugging Face id"):
        load_clip(str(tmp_path / "missing"))
    path = tmp_path / "open_clip_model.safetensors"
    shutil.copy(f"{tiny_clip}/{path.name}", path)
    with pytest.raises(UserError, match="which GELU"):
        load_clip(str(path))
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(UserError, match="not the whole of the model"):
        load_clip(str(path))
