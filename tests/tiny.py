"""A tiny random CLIP and tiny picture sets, which need no download."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
import tokenizers
from flax import nnx
from PIL import Image

from imaginefsl_jax import weights
from imaginefsl_jax.convert import clip as tables
from imaginefsl_jax.convert.table import to_theirs
from imaginefsl_jax.models.image_tower import ImageTower, ImageTowerConfig
from imaginefsl_jax.models.text_tower import TextTower, TextTowerConfig

COLOURS = {"red": (200, 40, 40), "green": (40, 180, 60), "blue": (40, 60, 210), "yellow": (220, 210, 40)}
IMAGE = ImageTowerConfig(size=32, patch=8, width=32, depth=2, heads=2, hidden=64, output=16)
TEXT = TextTowerConfig(vocabulary=514, context=77, width=16, depth=1, heads=2, hidden=32, output=16)


def write_clip(folder, seed=0):
    """In open_clip's layout, with a tokenizer that spells words out byte by byte."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)

    def drawn(create):
        shapes = {name: array.shape for name, array in weights.arrays(nnx.eval_shape(create)).items()}
        spread = {name: shape[0] ** -0.5 if name.endswith("kernel") else 0.1 for name, shape in shapes.items()}
        return {n: np.float32(rng.normal(n.endswith("scale"), spread[n], shape)) for n, shape in shapes.items()}

    tensors = to_theirs(tables.OPEN_CLIP_IMAGE, drawn(lambda: ImageTower(IMAGE, nnx.Rngs(0))))
    tensors |= to_theirs(tables.OPEN_CLIP_TEXT, drawn(lambda: TextTower(TEXT, nnx.Rngs(0))))
    tensors["logit_scale"] = np.array(np.log(100), np.float32)
    safetensors.numpy.save_file(tensors, folder / "open_clip_model.safetensors")
    vision = {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8, "mlp_ratio": 2}
    text = {"context_length": 77, "vocab_size": 514, "width": 16, "heads": 2, "layers": 1, "mlp_ratio": 2}
    model = {"embed_dim": 16, "quick_gelu": True, "vision_cfg": vision, "text_cfg": text}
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
