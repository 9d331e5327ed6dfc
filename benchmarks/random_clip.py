"""Checkpoints of CLIP, SigLIP and DINOv2 with random weights, for benchmarks and tests that download nothing."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import tokenizers
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.backbones import tensor_names as tables
from imaginefsl_jax.backbones.blueprint import Configs
from imaginefsl_jax.backbones.families import dinov2, siglip
from imaginefsl_jax.backbones.image_tower import ImageTower, ImageTowerConfig
from imaginefsl_jax.backbones.text_tower import TextTower, TextTowerConfig
from imaginefsl_jax.disk.name_table import to_theirs

VOCABULARY = 514  # every byte, inside a word and at its end, and the start and end tokens


def random_arrays(tower: Callable[..., nnx.Module], config: object, rng: np.random.Generator) -> weights.Arrays:
    outline = nnx.eval_shape(lambda: tower(config, nnx.Rngs(0)))
    shapes = {name: array.shape for name, array in weights.arrays(outline).items()}
    spread = {name: shape[0] ** -0.5 if name.endswith("kernel") else 0.1 for name, shape in shapes.items()}
    return {n: np.float32(rng.normal(n.endswith("scale"), spread[n], shape)) for n, shape in shapes.items()}


def write_random_clip(folder: str | Path, image: ImageTowerConfig, text: TextTowerConfig, seed: int = 0) -> str:
    """In open_clip's layout, with a tokenizer that spells words out byte by byte."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)

    tensors = to_theirs(tables.OPEN_CLIP_IMAGE, random_arrays(ImageTower, image, rng))
    tensors |= to_theirs(tables.OPEN_CLIP_TEXT, random_arrays(TextTower, text, rng))
    tensors["logit_scale"] = np.array(np.log(100), np.float32)
    safetensors.numpy.save_file(tensors, folder / "open_clip_model.safetensors")
    vision_cfg = {"image_size": image.size, "patch_size": image.patch, "head_width": image.width // image.heads}
    text_cfg = {"context_length": text.context, "vocab_size": text.vocabulary, "heads": text.heads}
    for section, tower in ((vision_cfg, image), (text_cfg, text)):
        section |= {"layers": tower.depth, "width": tower.width, "mlp_ratio": tower.hidden // tower.width}
    model = {"embed_dim": image.output, "quick_gelu": True, "vision_cfg": vision_cfg, "text_cfg": text_cfg}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": model}))

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    start, end = "<|startoftext|>", "<|endoftext|>"
    words = [*alphabet, *(letter + "</w>" for letter in alphabet), start, end]
    bpe = tokenizers.models.BPE({word: number for number, word in enumerate(words)}, [], end_of_word_suffix="</w>")
    tokenizer = tokenizers.Tokenizer(bpe)
    splitters = [tokenizers.pre_tokenizers.Whitespace(), tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(splitters)
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing((end, 513), (start, 512), add_prefix_space=False)
    tokenizer.add_special_tokens([start, end])
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


def write_random_siglip(folder: str | Path, image: ImageTowerConfig, text: TextTowerConfig, seed: int = 0) -> str:
    """In the layout of transformers, with the towers' sizes from `image` and `text`, and a context of 64 bytes."""
    rng = np.random.default_rng(seed)
    image = dataclasses.replace(image, class_token=False, patch_bias=True, input_norm=False, projection=False)
    text = dataclasses.replace(text, vocabulary=258, context=64, output=image.width, projection_bias=True)
    text_config = {"vocab_size": 258, "max_position_embeddings": 64, "projection_size": text.output} | _sizes(text)
    vision_config = {"image_size": image.size, "patch_size": image.patch} | _sizes(image)
    config = {"model_type": "siglip", "vision_config": vision_config, "text_config": text_config}
    blueprint = siglip.blueprint(Configs({}, config, {}))
    assert blueprint and blueprint.text
    tensors = to_theirs(blueprint.image.rules, random_arrays(ImageTower, image, rng))
    tensors |= to_theirs(blueprint.text.rules, random_arrays(TextTower, text, rng))
    tensors = {name: value for name, value in tensors.items() if name.startswith(("vision_model.", "text_model."))}
    tensors |= {"logit_scale": np.float32([np.log(110)]), "logit_bias": np.float32([-10])}
    _write(Path(folder), tensors, config, {"size": {"height": image.size, "width": image.size}})
    byte_tokenizer("<eos>").save(f"{folder}/tokenizer.json")
    return str(folder)


def write_random_dinov2(folder: str | Path, image: ImageTowerConfig, seed: int = 0) -> str:
    """In the layout of transformers. It sees the middle seven eighths of a picture."""
    image = dataclasses.replace(image, patch_bias=True, input_norm=False, projection=False)
    config = {"model_type": "dinov2", "image_size": image.size, "patch_size": image.patch}
    config |= {"mlp_ratio": image.hidden // image.width} | _sizes(image)
    blueprint = dinov2.blueprint(Configs({}, config, {}))
    assert blueprint
    tensors = to_theirs(blueprint.image.rules, random_arrays(ImageTower, image, np.random.default_rng(seed)))
    tensors = {name: value for name, value in tensors.items() if ".mlp.weights_" not in name}
    _write(Path(folder), tensors, config, {"size": {"shortest_edge": image.size * 8 // 7}, "crop_size": image.size})
    return str(folder)


def byte_tokenizer(end: str) -> tokenizers.Tokenizer:
    """Like SigLIP's, it has a padding token of id 0 and ends each text with a token of id 1."""
    words = ["<pad>", end, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({word: number for number, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(f"$A {end}", special_tokens=[(end, 1)])
    return tokenizer


def _sizes(tower: ImageTowerConfig | TextTowerConfig) -> dict[str, int]:
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    return dict(zip(names, (tower.width, tower.hidden, tower.depth, tower.heads), strict=True))


def _write(folder: Path, tensors: weights.Arrays, config: dict[str, Any], processor: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
