"""Small random models, written by their makers' libraries, give the same numbers here."""

import json

import numpy as np
import pytest
from PIL import Image

from benchmarks.random_clip import byte_tokenizer

PROMPTS = ["A photo of a Saint_Bernard, a type of pet.", "crème brûlée (close-up) & 2 forks!", "far too long " * 40]
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
PIXELS = {"mean": [0.3, 0.4, 0.6], "std": [0.2, 0.5, 0.3]}
PROCESSOR = {f"image_{key}": value for key, value in PIXELS.items()}


@pytest.fixture
def matches(tmp_path):
    """Checks the model in `tmp_path` on a picture whose centre crop falls between two pixels."""

    def check(library):
        import makers

        Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 74, 3), np.uint8)).save(tmp_path / "wide.png")
        found = makers.differences(getattr(makers, f"by_{library}"), tmp_path, tmp_path / "wide.png", PROMPTS)
        assert all(difference < 1e-4 for difference in found.values()), found

    return check


def shaken(model):
    """Fresh biases, norms and layer scales are zeros and ones, which would hide a mistake."""
    import torch

    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.3)
    return model


def clip_tokenizer():
    import open_clip
    from transformers import CLIPTokenizer

    theirs = open_clip.SimpleTokenizer()
    words = [*list(theirs.encoder)[:-2], "<|startoftext|>", "<|endoftext|>"]
    return CLIPTokenizer(vocab={word: number for number, word in enumerate(words)}, merges=list(theirs.bpe_ranks))


def siglip_tokenizer(version):
    from transformers import PreTrainedTokenizerFast

    end, padding = ("</s>", "</s>") if version == 1 else ("<eos>", "<pad>")
    return PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer(end), eos_token=end, pad_token=padding)


def write_open_clip(folder, model, pixels):
    import open_clip
    import safetensors.torch

    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": model, "preprocess_cfg": PIXELS | pixels}))
    theirs = shaken(open_clip.create_model(f"local-dir:{folder}", load_weights=False))
    safetensors.torch.save_file(theirs.state_dict(), folder / "open_clip_model.safetensors")


@pytest.mark.parametrize(
    ("quick", "blocks", "pixels"),
    [
        (True, {}, {}),
        (False, {}, {"resize_mode": "squash", "interpolation": "bilinear"}),
        (False, {"act_kwargs": {"approximate": "tanh"}, "norm_kwargs": {"eps": 0.01}}, {}),
    ],
)
def test_clip_matches_open_clip(tmp_path, matches, quick, blocks, pixels):
    vision = {"image_size": 32, "patch_size": 8, "width": 32, "layers": 2, "head_width": 8} | blocks
    text = {"width": 16, "layers": 2, "heads": 2} | blocks
    write_open_clip(tmp_path, {"embed_dim": 8, "quick_gelu": quick, "vision_cfg": vision, "text_cfg": text}, pixels)
    clip_tokenizer().backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    matches("open_clip")


@pytest.mark.parametrize("activation", ["quick_gelu", "gelu"])
def test_clip_matches_transformers(tmp_path, matches, activation):
    from transformers import CLIPConfig, CLIPImageProcessorPil, CLIPModel, CLIPProcessor

    shape = SHAPE | {"intermediate_size": 48, "hidden_act": activation}
    config = CLIPConfig(text_config=shape, vision_config=shape | {"image_size": 32, "patch_size": 8}, projection_dim=8)
    shaken(CLIPModel(config)).save_pretrained(tmp_path)
    pictures = CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32, **PROCESSOR)
    CLIPProcessor(pictures, clip_tokenizer()).save_pretrained(tmp_path)
    assert not (tmp_path / "preprocessor_config.json").exists()  # The mean is in processor_config.json alone.
    matches("transformers")


@pytest.mark.parametrize(
    ("version", "name", "size"), [(1, "vit_base_patch16_siglip_224", 224), (2, "vit_base_patch32_siglip_256", 256)]
)
def test_siglip_matches_open_clip(tmp_path, matches, version, name, size):
    vision = {"image_size": size, "timm_model_name": name, "timm_pool": "map", "timm_proj": "none"}
    vision["timm_model_kwargs"] = {"embed_dim": 32, "depth": 2, "num_heads": 4, "patch_size": 32}
    text = {"context_length": 64, "vocab_size": 258, "width": 16, "layers": 2, "heads": 2, "pool_type": "last"}
    text |= {"hf_tokenizer_name": "tiny", "tokenizer_kwargs": {"clean": "canonicalize"}, "norm_kwargs": {"eps": 1e-6}}
    text |= {"no_causal_mask": True, "proj_bias": True, "act_kwargs": {"approximate": "tanh"} if version == 2 else None}
    model = {"embed_dim": 32, "init_logit_bias": -10, "custom_text": True, "vision_cfg": vision, "text_cfg": text}
    write_open_clip(tmp_path, model, {"resize_mode": "squash"})
    siglip_tokenizer(version).save_pretrained(tmp_path)
    matches("open_clip")


@pytest.mark.parametrize(("version", "size", "resample"), [(1, 34, 3), (2, 32, 2)])
def test_siglip_matches_transformers(tmp_path, matches, version, size, resample):
    from transformers import SiglipConfig, SiglipImageProcessorPil, SiglipModel

    shape = SHAPE | {"intermediate_size": 48}
    vision = shape | {"image_size": size, "patch_size": 8}  # As in the largest SigLIP, 34 leaves a margin.
    shaken(SiglipModel(SiglipConfig(text_config=shape, vision_config=vision))).save_pretrained(tmp_path)
    SiglipImageProcessorPil(size={"height": size, "width": size}, resample=resample).save_pretrained(tmp_path)
    siglip_tokenizer(version).save_pretrained(tmp_path)
    matches("transformers")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("dinov2", {"image_size": 72}),
        ("dinov2", {"image_size": 24, "use_swiglu_ffn": True}),
        ("dinov2_with_registers", {"image_size": 72, "num_register_tokens": 3}),
        ("dinov2_with_registers", {"image_size": 24, "num_register_tokens": 1, "use_swiglu_ffn": True}),
    ],
)
def test_dinov2_matches_transformers(tmp_path, matches, kind, settings):
    from transformers import AutoConfig, AutoModel, BitImageProcessorPil

    config = AutoConfig.for_model(kind, patch_size=8, **SHAPE, **settings)
    shaken(AutoModel.from_config(config)).save_pretrained(tmp_path)
    BitImageProcessorPil(size={"shortest_edge": 39}, crop_size=32, **PROCESSOR).save_pretrained(tmp_path)
    matches("transformers")
