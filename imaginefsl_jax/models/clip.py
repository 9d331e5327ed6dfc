"""A CLIP checkpoint as frozen Flax towers. Each part is read only when it is first used."""

import functools
import hashlib
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import ml_dtypes  # noqa: F401  (lets NumPy, and so safetensors, read bfloat16)
import numpy as np
import safetensors
from flax import nnx

from imaginefsl_jax import weights
from imaginefsl_jax.config import DEFAULT_CLIP
from imaginefsl_jax.convert import clip_names as tables
from imaginefsl_jax.convert.name_table import to_ours
from imaginefsl_jax.convert.torch_files import SUFFIXES, read_torch
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.precision import Precision, choose_precision
from imaginefsl_jax.errors import UserError, check_choice
from imaginefsl_jax.layers.block import ACTIVATIONS
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.models.clip_files import ClipFiles, find_clip
from imaginefsl_jax.models.image_tower import ImageTower, ImageTowerConfig
from imaginefsl_jax.models.text_tower import TextTower, TextTowerConfig
from imaginefsl_jax.models.tokenizer import Tokenizer
from imaginefsl_jax.weights import Arrays, Frozen, M

# Fingerprints of OpenAI's ViT-B/32, B/16 and L/14, whose settings are known even without a config file.
_OPENAI = ("05ebb71149f184fa", "ec5b5ed723b09d38", "2277748a2ecb8fec")


class Clip:
    def __init__(self, files: ClipFiles, precision: Precision) -> None:
        self.files, self.precision = files, precision
        values = self.read("image")
        self.fingerprint = _fingerprint(values)
        self._stated = self._read_config()
        patch = math.isqrt(len(values["embedding.kernel"]) // 3)
        size = patch * math.isqrt(len(values["positions"]) - 1)
        self.config = ImageTowerConfig(size, patch, **self._shape("image", values))
        self.image = self._build(lambda: ImageTower(self.config, nnx.Rngs(0)), values)

    @functools.cached_property
    def text(self) -> TextTower:
        values = self.read("text")
        config = TextTowerConfig(len(values["vocabulary"]), len(values["positions"]), **self._shape("text", values))
        return self._build(lambda: TextTower(config, nnx.Rngs(0)), values)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        folder = self.files.weights.parent
        if not any((folder / name).exists() for name in ("tokenizer.json", "merges.txt")):
            if self.text.config.vocabulary != TextTowerConfig.vocabulary:
                raise UserError(f"{folder} has no tokenizer. Put the model's tokenizer.json beside its weights.")
            folder = find_clip(DEFAULT_CLIP).weights.parent
        return Tokenizer(folder, self.text.config.context)

    @property
    def loading(self) -> dict[str, Any]:
        """What `evaluation.inference` needs to know of the image tower."""
        return {"size": self.config.size, "tokens": self.config.tokens}

    def identity(self) -> dict[str, Any]:
        """What a saved model records, so that it finds these weights again and notices others."""
        return {"id": self.files.source, "revision": self.files.revision, "fingerprint": self.fingerprint}

    def check_is(self, identity: Mapping[str, Any], what: str) -> None:
        if identity["fingerprint"] != self.fingerprint:
            raise UserError(
                f"{what} was made with another CLIP ({identity['id']}) than the weights at {self.files.source}. "
                "Set clip to the one it was made with."
            )

    def read(self, tower: str) -> Arrays:
        """The "image" or "text" tower's arrays under our names, as stored."""
        path = self.files.weights

        def wanted(name: str) -> bool:
            return name.startswith(tables.IMAGE_PREFIXES) == (tower == "image")

        try:
            if path.suffix in SUFFIXES:
                tensors = {name: tensor for name, tensor in read_torch(path).items() if wanted(name)}
            else:
                with safetensors.safe_open(path, "np") as file:
                    tensors = {name: file.get_tensor(name) for name in filter(wanted, file.keys())}
            transformers = any("_model." in name for name in tensors)
            rules = {
                "image": tables.TRANSFORMERS_IMAGE if transformers else tables.OPEN_CLIP_IMAGE,
                "text": tables.TRANSFORMERS_TEXT if transformers else tables.OPEN_CLIP_TEXT,
            }[tower]
            values = to_ours(rules, tensors, tables.EXEMPT)
            if "stack.blocks.0.mlp.up.kernel" not in values:
                raise ValueError(f"it has no {tower} transformer")
        except (ValueError, safetensors.SafetensorError) as error:
            raise self._unsupported(error) from error
        return values

    def _unsupported(self, cause: Exception) -> UserError:
        return UserError(
            f"{self.files.weights} is not a whole CLIP vision transformer in the open_clip or transformers layout "
            f"({cause}). Download it again, or set clip to another model."
        )

    def _read_config(self) -> dict[str, dict[str, Any]]:
        """For each tower, the settings that tensor shapes do not show."""

        def read(name: str) -> dict[str, Any]:
            path = self.files.weights.parent / name
            try:
                return json.loads(path.read_bytes()) if path.exists() else {}
            except ValueError as error:
                raise UserError(f"{path} is not valid JSON ({error}). Download it again.") from error

        if "model_cfg" in (config := read("open_clip_config.json")):
            model, pixels = config["model_cfg"], config.get("preprocess_cfg", {})
            activation = "quick_gelu" if model.get("quick_gelu") else "gelu"
            heads = model["vision_cfg"].get("width", 768) // model["vision_cfg"].get("head_width", 64)
            image = {"heads": heads, "activation": activation} | {
                k: tuple(pixels[k]) for k in ("mean", "std") if k in pixels
            }
            return {"image": image, "text": {"heads": model["text_cfg"].get("heads", 8), "activation": activation}}
        if "vision_config" in (config := read("config.json")):
            stated = {}
            for tower, key, heads in (("image", "vision_config", 12), ("text", "text_config", 8)):
                given = config[key] | (config.get(f"{key}_dict") or {})
                activation = given.get("hidden_act", "quick_gelu")
                check_choice("activation in CLIP's config", activation, ACTIVATIONS)
                stated[tower] = {"heads": given.get("num_attention_heads", heads), "activation": activation}
            pixels = read("preprocessor_config.json")
            stated["image"] |= {k: tuple(pixels[f"image_{k}"]) for k in ("mean", "std") if f"image_{k}" in pixels}
            return stated
        if self.fingerprint in _OPENAI:
            return {"image": {}, "text": {}}
        raise UserError(
            f"{self.files.weights} does not say which GELU it was trained with. "
            "Put the model's open_clip_config.json or config.json beside it."
        )

    def _shape(self, tower: str, values: Arrays) -> dict[str, Any]:
        width, hidden = values["stack.blocks.0.mlp.up.kernel"].shape
        depth = sum(name.endswith("mlp.up.kernel") for name in values)
        output = values["projection.kernel"].shape[1]
        shape = {"width": width, "depth": depth, "heads": width // 64, "hidden": hidden, "output": output}
        return shape | self._stated[tower]

    def _build(self, create: Callable[[], M], values: Arrays) -> M:
        def convert(name: str, value: np.ndarray) -> jax.Array:
            dtype = self.precision.dtype if name.endswith(".kernel") else "float32"
            # Transposing is quicker after narrowing.
            return sharding.replicate(np.ascontiguousarray(value.astype(dtype, copy=False)))

        try:
            tower = weights.fill(nnx.eval_shape(create), {name: convert(name, v) for name, v in values.items()})
        except ValueError as error:
            raise self._unsupported(error) from error
        return with_precision(weights.with_role(tower, Frozen), self.precision)


def load_clip(source: str = DEFAULT_CLIP, precision: str = "auto", revision: str | None = None) -> Clip:
    """Loads a Hugging Face id, a folder or a weights file. The last CLIP loaded is shared between callers."""
    files = find_clip(source, revision)
    return _load(files, choose_precision(precision), files.weights.stat().st_mtime_ns)


@functools.lru_cache(maxsize=1)
def _load(files: ClipFiles, precision: Precision, modified: int) -> Clip:
    return Clip(files, precision)


def _fingerprint(values: Arrays) -> str:
    """The same for the same image tower in either layout, stored in 16 or 32 bits."""
    digest = hashlib.sha256()
    for name in sorted(values):
        sample = values[name][::37, ::41] if values[name].ndim == 2 else values[name]
        digest.update(sample.astype(np.float16).tobytes())
    return digest.hexdigest()[:16]
