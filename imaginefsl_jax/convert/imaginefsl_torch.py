"""Runs a classifier that imaginefsl-jax exported. It needs torch, numpy, Pillow and safetensors.

    from imaginefsl_torch import Classifier

    model = Classifier.load()  # the files beside this one, or load("another/folder")
    print(model.classify(["a.jpg", pil_image, uint8_array]))

`model` is an ordinary module: `model(pixels)` gives logits, for a stack of `model.preprocess(picture)`.
"""

# The export job replaces the imports from imaginefsl_jax with copies of what they name, at the end of the file.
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

from imaginefsl_jax.image_set import ValueRange
from imaginefsl_jax.inputs.formats import is_deep_grey, open_with_pillow
from imaginefsl_jax.inputs.framing import Framing
from imaginefsl_jax.inputs.picture_arrays import split_batch
from imaginefsl_jax.inputs.pictures import naming_errors, read_picture

FORMAT_VERSION = 2
_EPSILON = 1e-5
_NEVER = -1e4  # a logit
_BITS_PER_SAMPLE = 258  # a TIFF tag
_ACTIVATIONS = {
    "gelu": functional.gelu,
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "tanh_gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "swiglu": lambda x: functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
}
Outputs = tuple[Tensor, list[Tensor]]  # of a tower: its tokens, and the standardised ones after some of its blocks


class Classifier(nn.Module):
    """One or more image towers, with any LoRA update merged in, and what was learned on top of them."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()
        self.classes: list[str] = description["classes"]
        self.preprocessing = description["preprocessing"]
        towers = [Tower(**settings) for settings in description["towers"]]
        self.tower, self.more_towers = towers[0], nn.ModuleList(towers[1:])
        self.head = _HEADS[description["kind"]](towers, len(self.classes), **description["head"])
        shots = description.get("shots")
        self.familiarity = Familiarity(shots, sum(tower.output for tower in towers)) if shots else None

    @classmethod
    def load(cls, folder: str | os.PathLike = Path(__file__).parent, device: str = "cpu") -> "Classifier":
        folder = Path(folder).expanduser()
        description = json.loads((folder / "classifier.json").read_bytes())
        if description["format_version"] != FORMAT_VERSION:
            raise ValueError(f"{folder} is from another release. Load it with the imaginefsl_torch.py that is in it.")
        return cls.of(description, load_file(folder / "classifier.safetensors")).to(device)

    @classmethod
    def of(cls, description: dict[str, Any], tensors: dict[str, Tensor]) -> "Classifier":
        with torch.device("meta"):  # Skips drawing weights that are about to be replaced.
            model = cls(description)
        model.load_state_dict(tensors, strict=True, assign=True)
        return model.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """Logits for normalised pixels of shape [batch, 3, size, size]."""
        return self.logits_and_embedding(pixels)[0]

    def logits_and_embedding(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.outputs(pixels)
        embeddings = [_unit(tokens[:, 0]) for tokens, _ in outputs]
        return self.head(outputs), torch.cat(embeddings, -1) / len(embeddings) ** 0.5

    def outputs(self, pixels: Tensor) -> list[Outputs]:
        return [self.tower(pixels), *(tower(tower.own_pixels(pixels, self.tower)) for tower in self.more_towers)]

    def is_unknown(self, logits: Tensor, embedding: Tensor) -> Tensor:
        """Whether each picture seems to be none of the classes. A model without shots cannot tell."""
        if self.familiarity is None:
            return torch.zeros_like(logits[:, 0], dtype=torch.bool)
        return self.familiarity(logits, embedding)

    def preprocess(self, picture: Any) -> Tensor:
        """Normalised pixels, [3, size, size], of a path, encoded bytes, a PIL image or an array."""
        framing, value_range = Framing(**self.preprocessing["framing"]), self.preprocessing["value_range"]
        square = framing(_decoded(picture, framing.min_side, value_range and ValueRange(**value_range)))
        return self.normalised(torch.from_numpy(np.array(square)))

    def normalised(self, squares: Tensor) -> Tensor:
        """From uint8 [..., size, size, 3]."""
        pixels = squares.float() / 255
        return ((pixels - pixels.new_tensor(self.tower.mean)) / pixels.new_tensor(self.tower.std)).movedim(-1, -3)

    def predict_proba(self, pictures: Any, batch_size: int = 32) -> Tensor:
        """Probabilities, with a row for each picture and a column for each of `classes`."""
        return self._opinions(pictures, batch_size)[0]

    def predict(self, pictures: Any, batch_size: int = 32) -> list[str]:
        """The label of each picture. A single picture gives a list of one."""
        return [self.classes[label] for label in self.predict_proba(pictures, batch_size).argmax(-1).tolist()]

    def classify(self, pictures: Any, batch_size: int = 32) -> list[dict[str, Any]]:
        """For each picture its `label`, that label's `probability`, and whether it is `unknown`."""
        probabilities, unknown = self._opinions(pictures, batch_size)
        return [
            {"label": self.classes[row.argmax()], "probability": row.max().item(), "unknown": flag}
            for row, flag in zip(probabilities, unknown.tolist(), strict=True)
        ]

    @torch.no_grad()
    def _opinions(self, pictures: Any, batch_size: int) -> tuple[Tensor, Tensor]:
        remaining = iter(_several(pictures))
        probabilities, unknown = [torch.zeros(0, len(self.classes))], [torch.zeros(0, dtype=torch.bool)]
        while batch := [self.preprocess(picture) for picture in itertools.islice(remaining, batch_size)]:
            logits, embedding = self.logits_and_embedding(torch.stack(batch).to(self.tower.conv1.weight))
            probabilities.append(logits.float().softmax(-1).cpu())
            unknown.append(self.is_unknown(logits, embedding).cpu())
        return torch.cat(probabilities), torch.cat(unknown)


class Familiarity(nn.Module):
    """Tells unknown pictures by their nearest shots and their logits."""

    def __init__(self, shots: int, width: int) -> None:
        super().__init__()
        for name, shape in {"shots": [shots, width], "signs": [4], "threshold": []}.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("labels", torch.zeros(shots, dtype=torch.int64))

    def forward(self, logits: Tensor, embedding: Tensor) -> Tensor:
        cosines, (best, label) = embedding @ self.shots.T, logits.topk(2)
        is_fellow = label[:, :1] == self.labels
        signs = [cosines.amax(-1), (cosines * is_fellow).amax(-1).clamp(min=0), best[:, 0], best[:, 0] - best[:, 1]]
        # Nothing says what the pictures of a class without shots look like.
        return is_fellow.any(-1) & ((torch.stack(signs, -1) * self.signs).sum(-1) < self.threshold)


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int, activation: str) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, 2 * hidden if activation == "swiglu" else hidden)
        self.fc2, self.activation = nn.Linear(hidden, width), activation

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(_ACTIVATIONS[self.activation](self.fc1(x)))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        inner = heads * head_width
        self.qkv, self.proj, self.heads = nn.Linear(width, 3 * inner), nn.Linear(inner, width), heads

    def forward(self, x: Tensor) -> Tensor:
        return self.join(functional.scaled_dot_product_attention(*self.split(x)))

    def split(self, x: Tensor) -> Tensor:
        return self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def join(self, heads: Tensor) -> Tensor:
        return self.proj(heads.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(
        self, width: int, heads: int, head_width: int, hidden: int, activation: str = "gelu", epsilon: float = _EPSILON
    ) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, epsilon), nn.LayerNorm(width, epsilon)
        self.attn, self.mlp = Attention(width, heads, head_width), Mlp(width, hidden, activation)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Stack(nn.ModuleList):
    def forward(self, x: Tensor) -> list[Tensor]:
        """The tokens after each block."""
        return [x := block(x) for block in self]


class AttentionPool(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int, hidden: int, activation: str, epsilon: float) -> None:
        super().__init__()
        self.probe, self.norm = _parameter(width), nn.LayerNorm(width, epsilon)
        self.attn, self.mlp = Attention(width, heads, head_width), Mlp(width, hidden, activation)

    def forward(self, patches: Tensor) -> Tensor:
        # With one query, the keys' weights can join it and the values' can follow the mixing: no patch is projected.
        to_query, to_key, to_value = self.attn.qkv.weight.unflatten(0, (3, self.attn.heads, -1))
        query_bias, _, value_bias = self.attn.qkv.bias.view(3, self.attn.heads, 1, -1)
        query = (to_query * self.probe).sum(-1)[:, None] + query_bias
        scores = (query @ to_key)[:, 0] @ patches.mT * query.shape[-1] ** -0.5
        values = (scores.softmax(-1) @ patches).transpose(0, 1) @ to_value.mT + value_bias
        pooled = self.attn.proj(values.transpose(0, 1).flatten(1))[:, None]
        return pooled + self.mlp(self.norm(pooled))


class Tower(nn.Module):
    """The image transformer of CLIP, SigLIP or DINOv2. `levels` are the blocks, from 1, that the head reads too."""

    def __init__(self, levels: Sequence[int], mean: Sequence[float], std: Sequence[float], **c: Any) -> None:
        super().__init__()
        self.levels, self.mean, self.std = levels, mean, std
        self.size, self.width, self.output = c["size"], c["width"], c["output"]
        self.prefix = c["class_token"] + c["registers"]
        width, epsilon = self.width, c["epsilon"]
        block = (width, c["heads"], width // c["heads"], c["hidden"], c["activation"], epsilon)
        self.conv1 = nn.Conv2d(3, width, c["patch"], c["patch"], bias=c["patch_bias"])
        self.class_embedding = _parameter(width) if c["class_token"] else None
        self.registers = _parameter(c["registers"], width) if c["registers"] else None
        self.positional_embedding = _parameter((self.size // c["patch"]) ** 2 + c["class_token"], width)
        self.ln_pre = nn.LayerNorm(width, epsilon) if c["input_norm"] else nn.Identity()
        self.blocks = Stack(Block(*block) for _ in range(c["depth"]))
        self.ln_post = nn.LayerNorm(width, epsilon)
        self.pool = None if c["class_token"] else AttentionPool(*block)
        self.proj = _parameter(width, self.output) if c["projection"] else None

    def forward(self, pixels: Tensor) -> Outputs:
        """Tokens are a summary of the picture, then its patches."""
        if pixels.shape[-1] != self.size:  # Towers that are used together share one frame, of the largest size.
            pixels = functional.interpolate(pixels.float(), self.size, mode="bicubic", antialias=True).to(pixels)
        x, count = self.conv1(pixels).flatten(2).transpose(1, 2), pixels.shape[0]
        if self.class_embedding is not None:
            x = torch.cat([self.class_embedding.expand(count, 1, -1), x], 1)
        x = x + self.positional_embedding
        if self.registers is not None:
            x = torch.cat([x[:, :1], self.registers.expand(count, -1, -1), x[:, 1:]], 1)
        outputs = self.blocks(self.ln_pre(x))
        scaled = [functional.layer_norm(outputs[number - 1], [self.width]) for number in self.levels]
        inner = [self._tokens(x[:, :1] if self.pool is None else x.amax(1, True), x) for x in scaled]
        x = self.ln_post(outputs[-1])
        tokens = self._tokens(x[:, :1] if self.pool is None else self.pool(x), x)
        return tokens if self.proj is None else tokens @ self.proj, inner

    def own_pixels(self, pixels: Tensor, other: "Tower") -> Tensor:
        """Pixels that are normalised for this tower, from those for another."""
        mean, std, their_mean, their_std = pixels.new_tensor([self.mean, self.std, other.mean, other.std])[
            ..., None, None
        ]
        return (pixels * their_std + their_mean - mean) / std

    def _tokens(self, summary: Tensor, x: Tensor) -> Tensor:
        return torch.cat([summary, x[:, self.prefix :]], 1)


def moments(tokens: Tensor) -> list[Tensor]:
    """The summary, then the patches' mean and the roots of their second and third central moments."""
    exact = tokens.to(torch.promote_types(tokens.dtype, torch.float32))
    patches = exact[:, 1:]
    average = patches.new_full((1, patches.shape[1]), 1 / patches.shape[1])  # onnxruntime is slow at `mean(1)`
    centred = patches - (mean := average @ patches)
    second, third = (average @ (squares := centred * centred))[:, 0], (average @ (squares * centred))[:, 0]
    parts = [exact[:, 0], mean[:, 0], (second + _EPSILON).sqrt(), third.sign() * (third.abs() + _EPSILON) ** (1 / 3)]
    return [part.to(tokens.dtype) for part in parts]


class Head(nn.Module):
    """From the towers' outputs to calibrated logits."""

    def __init__(self, **shapes: Sequence[int]) -> None:
        super().__init__()
        for name, shape in {"confidence": (), **shapes}.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, outputs: list[Outputs]) -> Tensor:
        return self.confidence * self.logits(outputs, _unit(outputs[0][0][:, 0]))


class ZeroShotHead(Head):
    """Cosines with each class's text."""

    def __init__(self, towers: list[Tower], classes: int) -> None:
        super().__init__(text=[classes, towers[0].output])

    def logits(self, outputs: list[Outputs], embedding: Tensor) -> Tensor:
        return embedding @ self.text.T


class AdapterHead(Head):
    """ImagineFSL: the V classifier on the adapter's moments, fused with the VL classifier on the tower's embedding."""

    def __init__(self, towers: list[Tower], classes: int, depth: int, block: dict[str, Any], lora: bool) -> None:
        super().__init__(log_scale=(), fusion=())
        self.adapter = nn.Sequential(*(Block(**block) for _ in range(depth)))
        self.v = nn.Linear(4 * block["width"], classes, bias=not lora)
        self.vl = nn.Linear(towers[0].output, classes, bias=not lora)
        self.lora = lora

    def logits(self, outputs: list[Outputs], embedding: Tensor) -> Tensor:
        v = self.v(torch.cat(moments(self.adapter(outputs[0][0])), -1))
        vl = self.log_scale.exp() * self.vl(embedding)
        return self.fusion * v + vl if self.lora else self.fusion * _unit(v) + (1 - self.fusion) * _unit(vl)


class InstantHead(Head):
    """Linear in each tower's embedding and in the moments of some of its blocks, plus the names' zero-shot logits."""

    def __init__(self, towers: list[Tower], classes: int) -> None:
        size = sum(4 * tower.width * len(tower.levels) + tower.output for tower in towers)
        shapes = {"centre": [size], "spread": [size], "kernel": [size, classes], "text": [classes, towers[0].output]}
        shapes |= {name: [classes] for name in ("bias", "named", "pictured")}
        super().__init__(name_weight=(), names_alone=(), **shapes)

    def logits(self, outputs: list[Outputs], embedding: Tensor) -> Tensor:
        # A block's four parts share one unit of length.
        lengths = [length for _, inner in outputs for length in [0.5] * 4 * len(inner) + [1.0]]
        scaled = _standardised(self.parts(outputs), self.centre, self.spread)
        features = torch.cat([part * length for part, length in zip(scaled, lengths, strict=True)], -1)
        zero_shot, named, pictured = embedding @ self.text.T, self.named > 0, self.pictured > 0
        # A class without a name is as good as the best that has one.
        best = (zero_shot + _NEVER * ~(named & pictured)).amax(-1, keepdim=True) * named.any()
        logits = (
            features @ self.kernel + self.bias + self.name_weight * torch.where(named, zero_shot, best.to(features))
        )
        # The names alone decide between the classes that have no picture and all the rest.
        alone = self.names_alone * zero_shot
        total, total_alone = (x.masked_fill(~pictured, -torch.inf).logsumexp(-1, keepdim=True) for x in (logits, alone))
        return torch.where(pictured, logits, alone + total - total_alone)

    def parts(self, outputs: list[Outputs]) -> list[Tensor]:
        return [part for tokens, inner in outputs for part in (*_all_moments(inner), _unit(tokens[:, 0]))]


class Format1InstantHead(Head):
    """The `instant` of release 0.1.0: linear in the moments of several depths, plus CLIP's opinion of the names."""

    def __init__(self, towers: list[Tower], classes: int, penalty_gap: float) -> None:
        [tower] = towers
        size = 4 * (tower.width * len(tower.levels) + tower.output)
        shapes = {"centre": [size], "spread": [size], "moment_kernel": [size, classes], "text": [classes, tower.output]}
        super().__init__(**shapes, **{name: [classes] for name in ("slopes", "bias", "penalty")})
        self.penalty_gap = penalty_gap

    def logits(self, outputs: list[Outputs], embedding: Tensor) -> Tensor:
        [(tokens, inner)] = outputs
        features = torch.cat(_standardised(_all_moments([*inner, tokens]), self.centre, self.spread), -1)
        cosines = embedding @ self.text.T
        # A class whose name means nothing has no penalty, and cannot be the best.
        best = (cosines - 2 * (self.penalty <= 0)).amax(-1, keepdim=True)
        prior = self.slopes * cosines + self.penalty * (cosines - best).clamp(-self.penalty_gap, 0)
        return features @ self.moment_kernel + self.bias + prior


_HEADS = {
    "zero_shot": ZeroShotHead,
    "finetune": AdapterHead,
    "finetune_lora": AdapterHead,
    "instant": InstantHead,
    "instant_format_1": Format1InstantHead,
}


def _all_moments(levels: list[Tensor]) -> list[Tensor]:
    return [part for tokens in levels for part in moments(tokens)]


def _standardised(parts: list[Tensor], centre: Tensor, spread: Tensor) -> list[Tensor]:
    """Each part, of unit length after its values have been standardised."""
    values = (torch.cat(parts, -1) - centre) / spread
    return [_unit(part) for part in values.split([part.shape[-1] for part in parts], -1)]


def _decoded(picture: Any, min_side: int, value_range: Any) -> Image.Image:
    picture = os.path.expanduser(picture) if isinstance(picture, str | os.PathLike) else picture
    try:
        return read_picture(picture, min_side=min_side, large_only=True, value_range=value_range)
    except ModuleNotFoundError as error:
        if error.name == "tifffile":  # Pillow can stand in for it, unless it would drop bits.
            image = open_with_pillow(io.BytesIO(picture if isinstance(picture, bytes) else Path(picture).read_bytes()))
            if is_deep_grey(image) or np.max(image.getexif().get(_BITS_PER_SAMPLE, 1)) <= 8:
                return read_picture(image, value_range=value_range)
        raise ModuleNotFoundError(f"This kind of picture needs one more package: pip install {error.name}") from error


def _several(pictures: Any) -> Iterable[Any]:
    if isinstance(pictures, np.ndarray) and pictures.dtype.kind not in "OSU":
        with naming_errors("given in memory"):
            return split_batch(pictures)
    return [pictures] if isinstance(pictures, bytes | str | os.PathLike | Image.Image) else pictures


def _parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


def _unit(x: Tensor) -> Tensor:
    return functional.normalize(x, dim=-1)
