"""The authors' input pipelines: Pillow and torchvision in worker processes, one for each core."""

import itertools
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter
from torchvision import transforms as T

from imaginefsl_jax.devices.threads import default_threads

WORKERS = default_threads()
_BICUBIC = T.InterpolationMode.BICUBIC
_COLOUR = [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), T.RandomGrayscale(0.2)]
_TENSOR = [T.ToTensor(), T.Normalize((0.481, 0.458, 0.408), (0.269, 0.261, 0.276))]


def _blur(chance: float) -> Callable[[Image.Image], Image.Image]:
    return T.RandomApply([lambda image: image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))], chance)


def _crop(smallest: float) -> list:
    return [T.RandomResizedCrop(224, (smallest, 1), interpolation=_BICUBIC), T.RandomHorizontalFlip()]


_VIEWS = (
    T.Compose([*_crop(0.32), *_COLOUR, _blur(1.0), *_TENSOR]),
    T.Compose([*_crop(0.32), *_COLOUR, _blur(0.1), T.RandomSolarize(128, 0.2), *_TENSOR]),
)
FEW_SHOT = T.Compose([*_crop(0.08), T.RandAugment(2, 9), *_COLOUR, _blur(0.2), *_TENSOR])
TEST = T.Compose([T.Resize(224, _BICUBIC), T.CenterCrop(224), *_TENSOR])


class Pictures(torch.utils.data.Dataset):
    """Endless, so that the workers never restart."""

    def __init__(self, folder: Path, transform: Any = None) -> None:
        self.paths, self.transform = sorted(folder.rglob("*.[jp][pn]g")), transform

    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.open(self.paths[index % len(self.paths)]).convert("RGB")), index % 10


class Pairs(Pictures):
    """Two of a caption's four pictures."""

    def __getitem__(self, index: int) -> Any:
        path = self.paths[index % len(self.paths)]
        views = (
            path.parents[2] / f"view{view}" / path.parent.name / path.name for view in random.sample(range(1, 5), 2)
        )
        return [transform(Image.open(view).convert("RGB")) for transform, view in zip(_VIEWS, views, strict=True)]


def batches(pictures: Pictures, batch_size: int, workers: int = WORKERS) -> Iterator:
    options = {"num_workers": workers, "pin_memory": torch.cuda.is_available()}
    return iter(torch.utils.data.DataLoader(pictures, batch_size, sampler=itertools.count(), **options))


def block_masks(crops: int) -> torch.Tensor:
    """Half of the crops, at ratios spread over 0.1 to 0.5. They are made once, which favours PyTorch a little."""
    rng = np.random.default_rng(0)
    masks = np.zeros((crops, 14, 14), bool)
    for mask, ratio in zip(masks, np.linspace(0.1, 0.5, crops // 2), strict=False):
        while mask.mean() < ratio:
            top, left = rng.integers(0, 13, 2)
            mask[top : top + 2, left : left + 2] = True
    return torch.from_numpy(rng.permutation(masks).reshape(crops, -1))
