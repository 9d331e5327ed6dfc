import json
import shutil

import golden
import numpy as np
import pytest
import safetensors
import tiny
from flax import nnx
from golden import error
from imaginefsl_jax.evaluation.embeddings import embed_texts

from imaginefsl_jax import UserError, weights
from imaginefsl_jax.backbones.backbone import load_clip
from imaginefsl_jax.config import DEFAULT_CLIP
from imaginefsl_jax.evaluation.inference import compiled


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
    texts = ["x" * length for length in (90, 1, 14, 15, 30, 31, 2)]
    whole = np.asarray(compiled(call, clip.text)(clip.tokenizer(texts)))
    assert error(embed_texts(clip, texts), whole / np.linalg.norm(whole, axis=-1, keepdims=True)) < 1e-5


@pytest.mark.parametrize("activation", ["quick_gelu", "gelu"])
def test_the_transformers_layout_matches_transformers(tmp_path, activation):
    import torch
    from transformers import CLIPConfig, CLIPModel

    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    shape["hidden_act"] = activation
    text = shape | {"vocab_size": 100, "bos_token_id": 98, "eos_token_id": 99}
    torch.manual_seed(0)
    config = CLIPConfig(text_config=text, vision_config=shape | {"image_size": 28, "patch_size": 14}, projection_dim=8)
    theirs = CLIPModel(config).eval()
    theirs.save_pretrained(tmp_path)
    clip = load_clip(str(tmp_path), "float32")

    pixels = np.random.default_rng(0).integers(0, 256, (2, 28, 28, 3), np.uint8)
    ids = np.array([[98, 5, 7, 99, 0], [98, 9, 99, 0, 0]])
    scaled = np.float32((pixels / 255 - clip.config.mean) / clip.config.std).transpose(0, 3, 1, 2)
    with torch.no_grad():
        outputs = theirs(input_ids=torch.tensor(ids), pixel_values=torch.tensor(scaled))
    for ours, expected in (
        (compiled(call, clip.image)(pixels)[:, 0], outputs.image_embeds),
        (compiled(call, clip.text)(ids), outputs.text_embeds),
    ):
        assert error(ours / np.linalg.norm(ours, axis=-1, keepdims=True), expected.numpy()) < 1e-4


def test_a_file_is_the_same_clip_as_its_folder(tiny_clip, tmp_path):
    fingerprint = load_clip(f"{tiny_clip}/open_clip_model.safetensors").fingerprint
    assert fingerprint == load_clip(tiny_clip).fingerprint != load_clip(tiny.write_clip(tmp_path, seed=1)).fingerprint
    assert load_clip(tiny_clip).config == tiny.IMAGE


def test_broken_checkpoints_are_named(tiny_clip, tmp_path):
    with pytest.raises(UserError, match="holds no CLIP weights"):
        load_clip(str(tmp_path))
    with pytest.raises(UserError, match="no folder, file or Hugging Face id"):
        load_clip(str(tmp_path / "missing"))
    path = tmp_path / "open_clip_model.safetensors"
    shutil.copy(f"{tiny_clip}/{path.name}", path)
    with pytest.raises(UserError, match="which GELU"):
        load_clip(str(path))
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(UserError, match="not a whole CLIP"):
        load_clip(str(path))
