"""A labelled set as `instant`'s features, encoded once and kept in a file, and `instant`'s solver run on them."""

import dataclasses
from pathlib import Path

import numpy as np

from imaginefsl_jax.config import UNKNOWN_SHARE
from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.evaluation.held_out import HeldOut
from imaginefsl_jax.evaluation.inference import collect_outputs
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.datasets import open_dataset
from imaginefsl_jax.inputs.near_copies import Looks, copy_groups
from imaginefsl_jax.inputs.prompts import class_prompts
from imaginefsl_jax.methods.familiarity import Familiarity
from imaginefsl_jax.methods.instant import scaling, solver
from imaginefsl_jax.methods.instant.head import Instant


@dataclasses.dataclass(frozen=True)
class Pictures:
    features: np.ndarray
    thumbnails: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Pictures":
        return Pictures(self.features[rows], self.thumbnails[rows], self.labels[rows])

    def __add__(self, other: "Pictures") -> "Pictures":
        return Pictures(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __len__(self) -> int:
        return len(self.labels)


@dataclasses.dataclass(frozen=True)
class StoredSet:
    images: ImageSet  # those of `train`, from which shots are drawn as the product draws them
    train: Pictures
    test: Pictures
    text: np.ndarray  # times the tower's scale
    levels: tuple[scaling.Level, ...]

    def shots(self, count: int, seed: int) -> np.ndarray:
        return np.flatnonzero(np.isin(self.images.records, self.images.shots(count, seed).records))

    def embeddings(self, pictures: Pictures) -> list[np.ndarray]:
        """For each tower."""
        return [pictures.features[:, level.columns] for level in self.levels if level.is_embedding]

    def looks(self, pictures: Pictures) -> Looks:
        parts = self.embeddings(pictures)
        return Looks(np.concatenate(parts, axis=1) / len(parts) ** 0.5, pictures.thumbnails)


class Solved:
    """`instant` on some shots, among the classes that they have."""

    def __init__(self, data: StoredSet, shots: Pictures, named: bool = True, dump: Pictures | None = None) -> None:
        self.data, self.shots = data, shots
        self.classes, self._labels = np.unique(shots.labels, return_inverse=True)
        self._text = data.text[self.classes] * named
        groups = copy_groups(data.looks(shots))
        main = solver.Encoded(shots.features.copy(), self._names(shots), self._labels)
        more = solver.Encoded(dump.features.copy(), self._names(dump), dump.labels) if dump else None
        self._solution = solver.solve(main, groups, data.levels, dump=more)
        images = ImageSet.from_source(data.images.source, self._labels, map(str, self.classes))
        self.held_out = HeldOut(images, self._solution.held_out, groups)

    def logits(self, pictures: Pictures) -> np.ndarray:
        features, solution = pictures.features.copy(), self._solution
        scaling.scale_in_place(features, solution.centre, solution.spread, self.data.levels)
        return features @ solution.kernel + solution.bias + solution.name_weight * self._names(pictures)

    def familiarity(self, *sets: Pictures) -> list[np.ndarray]:
        """For each set, how far each picture is above the default threshold for `unknown`."""
        judge = Familiarity.of(
            self.data.looks(self.shots).embeddings, self._labels, self.held_out.groups, self.held_out
        )
        return [
            np.asarray(judge(self.data.looks(s).embeddings, self.logits(s))) - judge.threshold(UNKNOWN_SHARE)
            for s in sets
        ]

    def _names(self, pictures: Pictures) -> np.ndarray:
        return np.float32(self.data.embeddings(pictures)[0] @ self._text.T)


def open_stored(root: Path, file: Path) -> StoredSet:
    dataset = open_dataset(root)
    if not file.exists():
        encoder = open_encoder("")
        model = Instant.outline(encoder, 2)
        text = encoder.clip.scale * encoder.embed_prompts(class_prompts(dataset.train.names, dataset.templates))
        arrays = {"text": text, "levels": np.array([dataclasses.astuple(level) for level in model.levels])}
        for split in ("train", "test"):
            found = collect_outputs(lambda features: features, getattr(dataset, split), **model.frozen_pass(encoder))
            arrays |= {split: found["levels"], f"{split}_thumbnails": found["thumbnail"]}
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, **arrays)
    stored = np.load(file)
    train, test = (
        Pictures(stored[s], stored[f"{s}_thumbnails"], getattr(dataset, s).labels) for s in ("train", "test")
    )
    levels = tuple(scaling.Level(*row[:-1], bool(row[-1])) for row in stored["levels"].tolist())
    return StoredSet(dataset.train, train, test, stored["text"], levels)
