"""Runs a classifier that imaginefsl-jax exported. It needs torch, numpy, Pillow and safetensors, and nothing else.

    from imaginefsl_torch import Classifier

    model = Classifier.load()  # the files beside this one, or load("another/folder")
    print(model.predict(["a.jpg", pil_image, uint8_array]))

`model` is an ordinary module: `model(pixels)` gives logits, for a stack of `model.preprocess(picture)`.
"""

# The export job copies this file as it is, so it imports nothing from the package.
from __future__ import annotations

import contextlib
import io
import itertools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

FORMAT_VERSION = 1
_EPSILON = 1e-5
# Pillow's other formats include EPS, which runs Ghostscript. HEIF needs `pillow_heif.register_heif_opener()`.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF", "HEIF")
_EXIF_ORIENTATION = 0x0112
_TURNS = ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90")


class Classifier(nn.Module):
    """CLIP's image tower, with any LoRA update merged into it, and what was learned on top of it."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()
        self.classes: list[str] = description["classes"]
        self.preprocessing = description["preprocessing"]
        self.tower = Tower(**description["tower"])
        head = InstantHead if description["kind"] == "instant" else AdapterHead
        self.head = head(self.tower, len(self.classes), **description["head"])

    @classmethod
    def load(cls, folder: str | os.PathLike = Path(__file__).parent, device: str = "cpu") -> Classifier:
        folder = Path(folder).expanduser()
        description = json.loads((folder / "classifier.json").read_bytes())
        if description["format_version"] != FORMAT_VERSION:
            raise ValueError(f"{folder} is from another release. Load it with the imaginefsl_torch.py that is in it.")
        with torch.device("meta"):  # Skips drawing weights that are about to be replaced.
            model = cls(description)
        model.load_state_dict(load_file(folder / "classifier.safetensors"), strict=True, assign=True)
        return model.to(device).eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """Logits for normalised pixels of shape [batch, 3, size, size]."""
        return self.head(*self.tower(pixels, self.head.levels))

    def preprocess(self, picture: Any) -> Tensor:
        """Normalised pixels, [3, size, size], of a path, encoded bytes, a PIL image or a uint8 array."""
        mean, std = (torch.tensor(self.preprocessing[key]) for key in ("mean", "std"))
        square = centre_square(read_picture(picture), self.preprocessing["size"])
        return ((torch.from_numpy(np.array(square)) / 255 - mean) / std).permute(2, 0, 1)

    @torch.no_grad()
    def predict_proba(self, pictures: Any, batch_size: int = 32) -> Tensor:
        """Probabilities, with a row for each picture and a column for each of `classes`."""
        remaining, rows = iter(_several(pictures)), [torch.zeros(0, len(self.classes))]
        while batch := [self.preprocess(picture) for picture in itertools.islice(remaining, batch_size)]:
            rows.append(self(torch.stack(batch).to(self.tower.proj)).float().softmax(-1).cpu())
        return torch.cat(rows)

    def predict(self, pictures: Any, batch_size: int = 32) -> list[str]:
        """The label of each picture. A single picture gives a list of one."""
        return [self.classes[label] for label in self.predict_proba(pictures, batch_size).argmax(-1).tolist()]


class Block(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int, hidden: int, activation: str = "gelu") -> None:
        super().__init__()
        inner = heads * head_width
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict({"qkv": nn.Linear(width, 3 * inner), "proj": nn.Linear(inner, width)})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, hidden), "fc2": nn.Linear(hidden, width)})
        self.heads, self.quick = heads, activation == "quick_gelu"

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.attn.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.attn.proj(functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        hidden = self.mlp.fc1(self.norm2(x))
        return x + self.mlp.fc2(hidden * torch.sigmoid(1.702 * hidden) if self.quick else functional.gelu(hidden))


class Tower(nn.Module):
    def __init__(
        self, size: int, patch: int, width: int, depth: int, heads: int, hidden: int, output: int, activation: str
    ) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, patch, patch, bias=False)
        self.class_embedding = nn.Parameter(torch.zeros(width))
        self.positional_embedding = nn.Parameter(torch.zeros((size // patch) ** 2 + 1, width))
        self.ln_pre, self.ln_post = nn.LayerNorm(width), nn.LayerNorm(width)
        self.blocks = nn.ModuleList(Block(width, heads, width // heads, hidden, activation) for _ in range(depth))
        self.proj = nn.Parameter(torch.zeros(width, output))

    def forward(self, pixels: Tensor, levels: Sequence[int] = ()) -> tuple[Tensor, list[Tensor]]:
        """Every token in CLIP's joint space, CLS first, and the outputs of the blocks in `levels` (from 1)."""
        patches = self.conv1(pixels).flatten(2).transpose(1, 2)
        x = torch.cat([self.class_embedding.expand(patches.shape[0], 1, -1), patches], 1)
        x, kept = self.ln_pre(x + self.positional_embedding), {}
        for number, block in enumerate(self.blocks, 1):
            x = block(x)
            if number in levels:
                kept[number] = x
        return self.ln_post(x) @ self.proj, [kept[number] for number in levels]


def moments(tokens: Tensor) -> list[Tensor]:
    """CLS, then the patches' mean and the roots of their second and third central moments."""
    exact = tokens.to(torch.promote_types(tokens.dtype, torch.float32))
    mean = exact[:, 1:].mean(1)
    second, third = ((exact[:, 1:] - mean[:, None]).pow(order).mean(1) for order in (2, 3))
    parts = [exact[:, 0], mean, (second + _EPSILON).sqrt(), third.sign() * (third.abs() + _EPSILON) ** (1 / 3)]
    return [part.to(tokens.dtype) for part in parts]


class AdapterHead(nn.Module):
    """ImagineFSL: the V classifier on the adapter's moments, fused with the VL classifier on the tower's CLS."""

    levels = ()

    def __init__(self, tower: Tower, classes: int, depth: int, block: dict[str, Any], lora: bool) -> None:
        super().__init__()
        self.adapter = nn.Sequential(*(Block(**block) for _ in range(depth)))
        self.v = nn.Linear(4 * block["width"], classes, bias=not lora)
        self.vl = nn.Linear(tower.proj.shape[1], classes, bias=not lora)
        for name in ("log_scale", "fusion", "confidence"):
            self.register_buffer(name, torch.zeros(()))
        self.lora = lora

    def forward(self, tokens: Tensor, levels: list[Tensor]) -> Tensor:
        v = self.v(torch.cat(moments(self.adapter(tokens)), -1))
        vl = self.log_scale.exp() * self.vl(_unit(tokens[:, 0]))
        fused = self.fusion * v + vl if self.lora else self.fusion * _unit(v) + (1 - self.fusion) * _unit(vl)
        return self.confidence * fused


class InstantHead(nn.Module):
    """Linear in the moments of several depths of the tower, plus CLIP's own opinion of the class names."""

    def __init__(self, tower: Tower, classes: int, levels: list[int], penalty_gap: float) -> None:
        super().__init__()
        width, output = tower.proj.shape
        self.levels, self.penalty_gap = levels, penalty_gap
        self.part_sizes = [width] * 4 * len(levels) + [output] * 4
        size = sum(self.part_sizes)
        shapes = {"centre": [size], "spread": [size], "moment_kernel": [size, classes], "text": [classes, output]}
        for name, shape in (shapes | dict.fromkeys(("slopes", "bias", "penalty"), [classes])).items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("confidence", torch.zeros(()))

    def forward(self, tokens: Tensor, levels: list[Tensor]) -> Tensor:
        levels = [functional.layer_norm(level, level.shape[-1:]) for level in levels] + [tokens]
        standardised = (
            torch.cat([part for level in levels for part in moments(level)], -1) - self.centre
        ) / self.spread
        features = torch.cat([_unit(part) for part in standardised.split(self.part_sizes, -1)], -1)
        cosines = _unit(tokens[:, 0]) @ self.text.T
        # A class whose name means nothing has no penalty, and cannot be the best.
        best = (cosines - 2 * (self.penalty <= 0)).amax(-1, keepdim=True)
        prior = self.slopes * cosines + self.penalty * (cosines - best).clamp(-self.penalty_gap, 0)
        return self.confidence * (features @ self.moment_kernel + self.bias + prior)


def read_picture(picture: Any) -> Image.Image:
    """The picture as a viewer shows it: upright, on white where it is transparent, in 8-bit RGB."""
    if isinstance(picture, bytes | str | os.PathLike):
        Image.init()
        source = io.BytesIO(picture) if isinstance(picture, bytes) else os.path.expanduser(picture)
        with Image.open(source, formats=[name for name in _FORMATS if name in Image.OPEN]) as opened:
            return read_picture(opened)
    if not isinstance(picture, Image.Image):
        array = np.asarray(picture)
        if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
            raise ValueError(f"A picture's array is uint8 [height, width, channels], not {array.dtype} {array.shape}.")
        picture = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    picture.load()
    orientation = 1
    with contextlib.suppress(Exception):  # Broken metadata does not spoil the picture.
        orientation = int(picture.getexif()[_EXIF_ORIENTATION])
    layer = (_scale_deep_grey(picture) if picture.mode[0] in "IF" else picture).convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer).convert("RGB")
    return flat.transpose(Image.Transpose[_TURNS[orientation - 2]]) if 2 <= orientation <= 8 else flat


def centre_square(image: Image.Image, size: int) -> Image.Image:
    """Bicubic to a shorter side of `size`, then the centre."""
    resized = np.array([int(size * side / min(image.size)) for side in image.size])
    corner = np.rint((resized - size) / 2)
    box = np.array([corner, corner + size])
    if resized.max() > 64 * size:  # Resizing the whole of a thin strip could take gigabytes.
        box = np.minimum(box * (image.size / resized), image.size)
        return image.resize((size, size), Image.Resampling.BICUBIC, tuple(box.ravel().tolist()))
    return image.resize(tuple(resized.tolist()), Image.Resampling.BICUBIC).crop(tuple(box.ravel().tolist()))


def _scale_deep_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16 and 32 bits to white."""
    values = np.nan_to_num(np.asarray(image).astype(np.float32), posinf=0, neginf=0)
    peak = 65535.0 if image.mode.startswith("I;16") else float(values.max())
    white = min((top for top in (1.0, 255.0, 65535.0) if peak <= top), default=peak)
    grey = np.rint(values * (255 / white)).clip(0, 255)
    return Image.fromarray(np.where(values == image.info.get("transparency", np.nan), 255, grey).astype(np.uint8))


def _several(pictures: Any) -> Iterable[Any]:
    if isinstance(pictures, np.ndarray):
        return [pictures] if pictures.ndim == 2 or (pictures.ndim == 3 and pictures.shape[2] <= 4) else pictures
    return [pictures] if isinstance(pictures, bytes | str | os.PathLike | Image.Image) else pictures


def _unit(x: Tensor) -> Tensor:
    return functional.normalize(x, dim=-1)
