"""From a config's `data` keys to the shots, the generated images, the prompts and the sets to score on."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from imaginefsl_jax.class_matching import UNLABELLED, match_classes
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet, ValueRange
from imaginefsl_jax.inputs.datasets import Dataset, open_dataset, open_images
from imaginefsl_jax.inputs.duplicates import shared_pictures
from imaginefsl_jax.inputs.loader import check_pictures
from imaginefsl_jax.inputs.loose import find_images
from imaginefsl_jax.inputs.names import read_names, readable_names
from imaginefsl_jax.inputs.prompts import class_prompts, read_descriptions, read_templates
from imaginefsl_jax.inputs.sources import separate_views
from imaginefsl_jax.inputs.value_range import with_value_range
from imaginefsl_jax.workflows.run_record import Input

_VALIDATION_SHOTS = 4
_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FewShotData:
    """Sets on one class list. Those that are absent or empty are None, except `shots`, which carries the list."""

    shots: ImageSet
    synthetic: ImageSet | None
    validation: ImageSet | None
    test: ImageSet | None
    prompts: list[list[str]]
    named: list[bool]
    targets: dict[str, Dataset] = dataclasses.field(default_factory=dict)
    unlabelled: ImageSet | None = None
    layout: str = ""  # how the labels were read
    benchmark: bool = False

    def inputs(self) -> dict[str, Input]:
        """What a workdir records of the data."""
        return {
            "data.root": (self.shots, self.validation, self.test),
            "data.synthetic": self.synthetic,
            "data.targets": [scored_split(target) for target in self.targets.values()],
            "data.unlabelled": self.unlabelled,
            "the prompts": hashlib.sha256(repr(self.prompts).encode()).hexdigest()[:16],
        }

    def scaled_by(self, value_range: ValueRange | None) -> "FewShotData":
        """With one range for all the pictures of more than 8 bits that are learned from."""
        sets = {name: getattr(self, name) for name in ("shots", "synthetic", "validation", "test")}
        scaled: dict[str, Any] = {
            name: images and with_value_range(images, value_range) for name, images in sets.items()
        }
        return dataclasses.replace(self, **scaled)

    def check_pictures(self) -> None:
        """Names every damaged picture before any time is spent. A few damaged generated ones do not stop training."""
        check_pictures(*filter(None, (self.shots, self.validation, self.test)))

    def leaks(self) -> list[tuple[str, str]]:
        """Pairs of ids: a picture that the model learns from, and the same picture in the test set."""
        learned = filter(None, (self.shots, self.validation, self.synthetic))
        return [pair for images in learned for pair in shared_pictures(images, self.test)] if self.test else []

    def halves(self) -> tuple["FewShotData", "FewShotData"]:
        """The base classes (the first half, rounded up) and the new ones."""
        count = len(self.shots.classes)
        if self.targets:
            raise UserError("base_to_new and data.targets are different protocols. Run them one at a time.")
        if count < 4 or self.test is None:
            raise UserError("base_to_new needs a test split and at least four classes. Check data.root.")

        def part(labels: slice) -> FewShotData:
            classes = self.shots.classes[labels]
            synthetic, validation, test = (
                (images and images.select_classes(classes)) or None
                for images in (self.synthetic, self.validation, self.test)
            )
            shots = self.shots.select_classes(classes)
            half = FewShotData(shots, synthetic, validation, test, self.prompts[labels], self.named[labels])
            return dataclasses.replace(half, unlabelled=self.unlabelled, layout=self.layout, benchmark=self.benchmark)

        return part(slice(math.ceil(count / 2))), part(slice(math.ceil(count / 2), None))


def scored_split(dataset: Dataset) -> ImageSet:
    """The split to score a finished model on."""
    return dataset.test or dataset.val or dataset.train


def load_data(config: ConfigDict, labelled: ImageSet | None = None, unlabelled: ImageSet | None = None) -> FewShotData:
    """Sets that the caller holds take the place of `data.root` and `data.unlabelled`."""
    data = config.data
    has_real = labelled is not None or bool(data.root)
    if not (has_real or data.synthetic):
        raise UserError("data.root is not set. Give a folder with a folder for each class: --config.data.root=photos/")
    if labelled is None:
        dataset = open_dataset(data.root or data.synthetic, data.names or None, data.label_column)
    else:
        dataset = _held_dataset(labelled, data.names)
    dataset = _with_more_classes(dataset, data.get("classes", ()))
    pool = dataset.train if has_real else dataset.train.select([])
    shots = _first(pool, data.shots, config.seed)
    synthetic = None
    if data.synthetic:
        generated = open_images(data.synthetic, "" if has_real else data.label_column)
        if not generated.classes:
            raise UserError(f"{data.synthetic} has no classes. Put each class's pictures in a folder named after it.")
        synthetic = separate_views(generated).with_classes(pool.classes, pool.names, drop=True)
        if not synthetic:
            raise UserError(f"{data.synthetic} has none of the classes {abridged(pool.classes)}. Check data.synthetic.")
    if not (shots or synthetic):
        raise UserError("There are no pictures to learn from. Raise data.shots, or set data.synthetic.")

    validation, test = (dataset.val, dataset.test) if has_real else (None, None)
    if validation is not None:
        automatic = None if data.shots is None else min(data.shots, _VALIDATION_SHOTS)
        validation = _first(validation, automatic if data.val_shots is None else data.val_shots, config.seed) or None
    if test is None and len(shots) < len(pool):
        test = pool.select(~np.isin(pool.records, shots.records))
        _logger.info(
            "There is no test split, so the %d pictures that were not chosen as shots serve as one.", len(test)
        )

    templates = read_templates(data.templates) if data.templates else dataset.templates
    descriptions = read_descriptions(data.descriptions, pool.classes, pool.names) if data.descriptions else None
    targets = {root: open_dataset(root) for root in data.targets}
    for target in targets.values():
        scored_split(target).with_classes(pool.classes, pool.names)  # Refuses unknown classes now, not after training.
    prompts = class_prompts(pool.names, templates, descriptions)
    named = [bool(name or (descriptions and descriptions[label])) for label, name in enumerate(pool.names)]
    if unlabelled is None and data.get("unlabelled"):
        unlabelled = find_images(data.unlabelled)
    return FewShotData(
        shots, synthetic, validation, test, prompts, named, targets, unlabelled, dataset.layout, dataset.benchmark
    )


def _held_dataset(images: ImageSet, names_file: str) -> Dataset:
    if len(images.classes) < 2:
        raise UserError(f"Label pictures of at least two classes. These have: {abridged(images.classes) or 'none'}.")
    given = read_names(names_file, images.classes) if names_file else {}
    names = tuple(given.get(label) or name for label, name in zip(images.classes, images.names, strict=True))
    return Dataset(dataclasses.replace(images, names=names), None, None, layout="pictures and labels")


def _with_more_classes(dataset: Dataset, listed: Sequence[str]) -> Dataset:
    """Classes that have only a name come after the others."""
    train = dataset.train
    matches = match_classes(listed, listed, train.classes, train.names) if listed else ()
    new = tuple(dict.fromkeys(label for label, match in zip(listed, matches, strict=True) if match == UNLABELLED))
    classes, names = train.classes + new, train.names + readable_names(new)
    splits: dict[str, Any] = {
        split: dataclasses.replace(images, classes=classes, names=names) for split, images in dataset.splits().items()
    }
    return dataclasses.replace(dataset, **splits) if new else dataset


def _first(images: ImageSet, shots: int | None, seed: int) -> ImageSet:
    if shots is None:
        return images
    return images.shots(shots, seed) if shots else images.select([])
