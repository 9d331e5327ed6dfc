"""A setting that the towers do not implement is refused from the config, before any weights are read."""

import json
import types
from pathlib import Path

import huggingface_hub
import pytest
import tiny

from benchmarks.random_clip import byte_tokenizer
from imaginefsl_jax import UserError
from imaginefsl_jax.backbones.loading import load_backbone, load_clip

CLIP = {"model_type": "clip", "vision_config": {}}
SIGLIP = {"timm_model_name": "vit_base_patch16_siglip_224", "timm_pool": "map", "timm_proj": "none"}


def open_clip(vision=None, text=None, **pixels):
    model = {"vision_cfg": vision or {}, "text_cfg": text or {}}
    return {"open_clip_config.json": {"model_cfg": model, "preprocess_cfg": pixels}}


def transformers(config, **processor):
    return {"config.json": config, "processor_config.json": {"image_processor": processor}}


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (open_clip({"pool_type": "avg"}), "pool_type is 'avg'"),
        (open_clip({"layers": [3, 4, 6, 3]}), "a ResNet"),
        (open_clip({"timm_model_name": "convnext_base"}), "convnext_base"),
        (open_clip({"ls_init_value": 0.1}), "ls_init_value"),
        (open_clip({"image_size": [224, 320]}), "not square"),
        (open_clip({"not_invented_yet": True}), "not_invented_yet"),
        (open_clip(text={"pool_type": "last"}), "pool_type is 'last'"),
        (open_clip(text={"pool_type": "eos", "eos_id": 2}), "pool_type is 'eos'"),
        (open_clip(text={"no_causal_mask": True}), "no_causal_mask"),
        (open_clip(text={"hf_model_name": "roberta-base"}), "roberta-base"),
        (open_clip(resize_mode="longest"), "resize_mode is 'longest'"),
        (open_clip(SIGLIP | {"timm_pool": "avg"}), "timm_pool is 'avg'"),
        (open_clip(SIGLIP, {"pool_type": "last"}), "no_causal_mask is False"),
        (transformers(CLIP | {"model_type": "metaclip_2"}), "model_type is 'metaclip_2'"),
        (transformers(CLIP | {"model_type": "siglip2"}), "model_type is 'siglip2'"),
        (transformers(CLIP | {"text_config": {"eos_token_id": 1}}), "end token, 1, is not the highest id"),
        (transformers(CLIP | {"vision_config": {"hidden_act": "relu"}}), "hidden_act is 'relu'"),
        (transformers(CLIP, do_normalize=False), "do_normalize"),
        (transformers(CLIP, do_center_crop=False), "without a crop"),
        (transformers(CLIP, resample=1), "resample is 1"),
        (transformers({"model_type": "dinov2", "qkv_bias": False}), "qkv_bias"),
        (transformers({"model_type": "dinov2", "architectures": ["Dinov2ForImageClassification"]}), "a classifier"),
        (transformers({"architecture": "vit_small_patch14_dinov2"}), "timm's vit_small_patch14_dinov2"),
    ],
)
def test_a_setting_is_refused_before_the_weights_are_downloaded(tmp_path, monkeypatch, files, reason):
    weights = "open_clip_model.safetensors" if "open_clip_config.json" in files else "model.safetensors"

    def download(repository, revision, allow_patterns):
        assert weights not in allow_patterns
        for name in files.keys() & allow_patterns:
            (tmp_path / name).write_text(json.dumps(files[name]))
        return tmp_path

    listing = types.SimpleNamespace(siblings=[types.SimpleNamespace(rfilename=weights)])
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: listing)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(UserError, match=f"some/model is not supported: .*{reason}.* such as .*SigLIP2"):
        load_backbone("some/model")


def test_a_tokenizer_that_ends_on_a_lower_id_is_refused(tmp_path):
    folder = tiny.write_clip(tmp_path)
    byte_tokenizer("<eos>").save(f"{folder}/tokenizer.json")
    with pytest.raises(UserError, match="does not end a text with its highest id"):
        load_clip(folder).tokenizer(["a dog"])


def test_an_image_tower_cannot_read_class_names(tmp_path):
    with pytest.raises(UserError, match="has no text tower"):
        load_clip(tiny.write_dinov2(tmp_path))


def test_other_settings_change_the_fingerprint_and_other_weights_are_refused(tmp_path):
    folder = Path(tiny.write_siglip(tmp_path / "first"))
    before = load_clip(folder)
    fingerprint = before.fingerprint()
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 32, "image_mean": 0.1}))
    after = load_clip(folder)
    assert after.fingerprint() != fingerprint
    assert after.as_made_for(before.identity, "The model").config == before.config != after.config
    with pytest.raises(UserError, match="made with another tower"):
        load_clip(tiny.write_siglip(tmp_path / "second", seed=1)).as_made_for(before.identity, "The model")
