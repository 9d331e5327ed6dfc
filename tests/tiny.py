"""Tiny random towers and tiny picture sets, which need no download."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import safetensors.numpy
import tokenizers
from PIL import Image

from benchmarks.random_clip import VOCABULARY, random_arrays, write_random_clip
from imaginefsl_jax.backbones.blueprint import Configs
from imaginefsl_jax.backbones.families import dinov2, siglip
from imaginefsl_jax.backbones.image_tower import ImageTower, ImageTowerConfig
from imaginefsl_jax.backbones.text_tower import TextTower, TextTowerConfig
from imaginefsl_jax.disk.name_table import to_theirs

COLOURS = {"red": (200, 40, 40), "green": (40, 180, 60), "blue": (40, 60, 210), "yellow": (220, 210, 40)}
IMAGE = ImageTowerConfig(size=32, patch=8, width=32, depth=2, heads=2, hidden=64, output=16)
TEXT = TextTowerConfig(vocabulary=VOCABULARY, context=77, width=16, depth=1, heads=2, hidden=32, output=16)


def write_clip(folder, seed=0):
    return write_random_clip(folder, IMAGE, TEXT, seed)


def write_siglip(folder, seed=0):
    """In the layout of transformers. Its embeddings have 32 values, and its context 64 bytes."""
    rng = np.random.default_rng(seed)
    image = dataclasses.replace(IMAGE, class_token=False, patch_bias=True, input_norm=False, projection=False)
    text = dataclasses.replace(TEXT, vocabulary=258, context=64, output=image.width, projection_bias=True)
    text_config = {"vocab_size": 258, "max_position_embeddings": 64, "projection_size": text.output} | _sizes(text)
    vision_config = {"image_size": image.size, "patch_size": image.patch} | _sizes(image)
    config = {"model_type": "siglip", "vision_config": vision_config, "text_config": text_config}
    blueprint = siglip.blueprint(Configs({}, config, {}))
    tensors = to_theirs(blueprint.image.rules, random_arrays(ImageTower, image, rng))
    tensors |= to_theirs(blueprint.text.rules, random_arrays(TextTower, text, rng))
    tensors = {name: value for name, value in tensors.items() if name.startswith(("vision_model.", "text_model."))}
    tensors |= {"logit_scale": np.float32([np.log(110)]), "logit_bias": np.float32([-10])}
    _write(folder, tensors, config, {"size": {"height": image.size, "width": image.size}})
    byte_tokenizer("<eos>").save(f"{folder}/tokenizer.json")
    return str(folder)


def write_dinov2(folder, seed=0):
    """It sees the middle 32 pixels of 36, and its embeddings have 32 values."""
    image = dataclasses.replace(IMAGE, patch_bias=True, input_norm=False, projection=False)
    config = {"model_type": "dinov2", "image_size": image.size, "patch_size": image.patch, "mlp_ratio": 2}
    config |= _sizes(image)
    rules = dinov2.blueprint(Configs({}, config, {})).image.rules
    tensors = to_theirs(rules, random_arrays(ImageTower, image, np.random.default_rng(seed)))
    tensors = {name: value for name, value in tensors.items() if ".mlp.weights_" not in name}
    _write(folder, tensors, config, {"size": {"shortest_edge": 36}, "crop_size": image.size})
    return str(folder)


def byte_tokenizer(end):
    """Like SigLIP's, it has a padding token of id 0 and ends each text with a token of id 1."""
    words = ["<pad>", end, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({word: number for number, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(f"$A {end}", special_tokens=[(end, 1)])
    return tokenizer


def _sizes(tower):
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    return dict(zip(names, (tower.width, tower.hidden, tower.depth, tower.heads), strict=True))


def _write(folder, tensors, config, processor):
    Path(folder).mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(tensors, f"{folder}/model.safetensors")
    Path(folder, "config.json").write_text(json.dumps(config))
    Path(folder, "preprocessor_config.json").write_text(json.dumps(processor))


def picture(colour, rng, size=(40, 36)):
    noisy = np.array(COLOURS.get(colour, colour)) + rng.normal(0, 25, (size[1], size[0], 3))
    return Image.fromarray(np.uint8(noisy.clip(0, 255)))


def write_classes(root, count, classes=tuple(COLOURS), seed=0):
    """Class folders of noisy colours. `classes` names the folders, in the order of COLOURS."""
    rng = np.random.default_rng(seed)
    for name, colour in zip(classes, COLOURS, strict=False):
        (Path(root) / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            picture(colour, rng).save(Path(root) / name / f"{number}.png")
    return Path(root)


def write_splits(root, classes=tuple(COLOURS)):
    for seed, (split, count) in enumerate({"train": 6, "val": 2, "test": 5}.items()):
        write_classes(Path(root) / split, count, classes, seed)
    return Path(root)
