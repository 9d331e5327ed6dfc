"""A CLIP checkpoint with random weights, for benchmarks and tests that download nothing."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy
import tokenizers
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.backbones import tensor_names as tables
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
