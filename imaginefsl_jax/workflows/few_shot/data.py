"""From a config's `data` keys to the shots, the generated images, the prompts and the sets to score on."""

import dataclasses
import hashlib
import io
import logging
import math

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.datasets import Dataset, open_dataset, open_images
from imaginefsl_jax.inputs.duplicates import shared_pictures
from imaginefsl_jax.inputs.loader import check_pictures
from imaginefsl_jax.inputs.prompts import class_prompts, read_descriptions, read_templates
from imaginefsl_jax.inputs.sources import separate_views
from imaginefsl_jax.inputs.text_files import csv_writer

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

    def fingerprints(self) -> dict[str, str]:
        def of(*sets: ImageSet | None) -> str:
            return " ".join(images.fingerprint() for images in sets if images is not None)

        return {
            "data.root": of(self.shots, self.validation, self.test),
            "data.synthetic": of(self.synthetic),
            "data.targets": of(*(held_out(target) for target in self.targets.values())),
            "the prompts": hashlib.sha256(repr(self.prompts).encode()).hexdigest()[:16],
        }

    def check_pictures(self) -> None:
        """Names every damaged picture before any time is spent. A few damaged generated ones do not stop training."""
        check_pictures(*filter(None, (self.shots, self.validation, self.test)))

    def leaks(self) -> list[tuple[str, str]]:
        """Pairs of ids: a picture that the model learns from, and the same picture in the test set."""
        learned = filter(None, (self.shots, self.validation, self.synthetic))
        pairs = [pair for images in learned for pair in shared_pictures(images, self.test)] if self.test else []
        if pairs:
            listed = abridged([f"{ours} = {theirs}" for ours, theirs in pairs], 3)
            _logger.warning(
                "%d test picture(s) are also used to train, so accuracy is too high: %s.", len(pairs), listed
            )
        return pairs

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
            return FewShotData(shots, synthetic, validation, test, self.prompts[labels], self.named[labels])

        return part(slice(math.ceil(count / 2))), part(slice(math.ceil(count / 2), None))

    def write_shots(self, path: epath.Path) -> None:
        stream = io.StringIO(newline="")
        writer = csv_writer(stream)
        writer.writerow(["path", "label", "split"])
        for split, images in (("train", self.shots), ("val", self.validation)):
            if images:
                for image_id, label in zip(images.ids, images.labels.tolist(), strict=True):
                    writer.writerow([image_id, images.classes[label], split])
        write_atomic(path, stream.getvalue())


def held_out(dataset: Dataset) -> ImageSet:
    """The split to score a finished model on."""
    return dataset.test or dataset.val or dataset.train


def load_data(config: ConfigDict) -> FewShotData:
    data = config.data
    if not (data.root or data.synthetic):
        raise UserError("data.root is not set. Give a folder with a folder for each class: --config.data.root=photos/")
    dataset = open_dataset(data.root or data.synthetic, data.names or None)
    pool = dataset.train if data.root else dataset.train.select([])
    shots = _first(pool, data.shots, config.seed)
    synthetic = None
    if data.synthetic:
        synthetic = separate_views(open_images(data.synthetic)).with_classes(pool.classes, pool.names, drop=True)
        if not synthetic:
            raise UserError(f"{data.synthetic} has none of the classes {abridged(pool.classes)}. Check data.synthetic.")
    if not (shots or synthetic):
        raise UserError("There are no pictures to learn from. Raise data.shots, or set data.synthetic.")

    validation, test = (dataset.val, dataset.test) if data.root else (None, None)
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
        held_out(target).with_classes(pool.classes, pool.names)  # Refuses unknown classes now, not after training.
    prompts = class_prompts(pool.names, templates, descriptions)
    named = [bool(name or (descriptions and descriptions[label])) for label, name in enumerate(pool.names)]
    return FewShotData(shots, synthetic, validation, test, prompts, named, targets)


def _first(images: ImageSet, shots: int | None, seed: int) -> ImageSet:
    if shots is None:
        return images
    return images.shots(shots, seed) if shots else images.select([])
