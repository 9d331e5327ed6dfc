"""`FewShotClassifier`, the Python interface."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict

import numpy as np
from ml_collections import ConfigDict

from imaginefsl_jax.config import BEST_CLIP, UNKNOWN_SHARE, checked, flatten, load_config, user_settings
from imaginefsl_jax.devices import process
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.held_items import labels_in
from imaginefsl_jax.inputs.known_sets import DEFAULT_TEMPLATE
from imaginefsl_jax.inputs.loose import images_from_items, labelled_items
from imaginefsl_jax.inputs.names import readable_names
from imaginefsl_jax.inputs.prompts import read_templates
from imaginefsl_jax.methods import fitting, suggestions
from imaginefsl_jax.methods.predictor import Predictor, restore
from imaginefsl_jax.models.model_store import StoredModel, save_model
from imaginefsl_jax.workflows.few_shot.fit import run_problem
from imaginefsl_jax.workflows.few_shot.problem import Problem
from imaginefsl_jax.workflows.model_files import open_model

# A path, a folder, a glob, an open file, a PIL image or an array; or a list, a column or a data set of pictures.
Pictures = Any
Location = str | os.PathLike


class Record(TypedDict):
    """What a model says of one picture.

    Attributes:
        path: The picture's file, or None for a picture in memory.
        label: The likeliest class, even if the picture is unknown.
        probability: That class's probability, from 0 to 1.
        unknown: Whether the picture seems to be none of the classes.
    """

    path: str | None
    label: str
    probability: float
    unknown: bool


class FewShotClassifier:
    """A classifier learned from a few pictures of each class, or from the classes' names alone.

        model = FewShotClassifier.fit("photos/")
        model.classify(["a.jpg", pil_picture, uint8_array])
        model.save("birds")

    Make one with `fit`, `from_names` or `load`. Wherever a method takes `pictures`, it takes a path, a folder, a glob,
    an open file, a PIL image or an array; or a list, a pandas column or a Hugging Face data set of pictures. A damaged
    picture, like any mistake that you can put right, raises `UserError`.

    Attributes:
        classes: The labels, in the order of `predict_proba`'s columns.
        results: What `fit` measured, as in `results.json`. Empty for a loaded model.
    """

    def __init__(self, predictor: Predictor, stored: StoredModel | None = None) -> None:
        self._predictor, self._stored = predictor, stored
        self.classes = list(predictor.classes)
        self.results: dict[str, Any] = {}

    @classmethod
    def fit(
        cls,
        root: Location | Pictures,
        method: str = "instant",
        *,
        labels: Iterable[Any] | None = None,
        unlabelled: Pictures = None,
        workdir: Location | None = None,
        **settings: Any,
    ) -> "FewShotClassifier":
        """Learns the classes of a folder, or of pictures and their labels.

        Args:
            root: A folder with a folder for each class, or any other supported layout. With `labels`, the pictures.
            method: "instant", "finetune", "finetune_lora", or the name of another few-shot config.
            labels: One for each picture. The classes are the labels as text.
            unlabelled: More pictures for "instant" to learn from.
            workdir: Where to keep the model, the report and the checkpoints that let an interrupted fit resume.
            **settings: The config's keys, such as `steps=100` or `clip=...`. Those under `data` need no prefix
                (`shots=4`, `synthetic=...`), and a group is a dict (`search={"enabled": True}`).

        Returns:
            The classifier, with what was measured of it in `results`.
        """
        if not isinstance(method, str):
            raise UserError("The second argument is the method. Give labels by name: fit(pictures, labels=labels).")
        labelled, dump = None, None
        if labels is not None:
            labelled = labelled_items(root, labels)
        elif isinstance(root, Location):
            settings["root"] = root
        else:
            raise UserError("Give a folder with a folder for each class, or the labels too: fit(pictures, labels=...).")
        if isinstance(unlabelled, Location):
            settings["unlabelled"] = unlabelled
        elif unlabelled is not None:
            settings["unlabelled"], dump = "", images_from_items(unlabelled)
        config = _config(method, settings)
        process.set_up()
        with process.root_logger_kept():
            problem = Problem(config, labelled, dump)
            if workdir:
                results = run_problem(problem, os.fspath(workdir))
                model = cls.load(results["workdir"], precision=config.precision, cache=config.cache)
            else:
                model, results = cls._in_memory(problem)
        model.results = results
        return model

    @classmethod
    def _in_memory(cls, problem: Problem) -> tuple["FewShotClassifier", dict[str, Any]]:
        started, task = time.monotonic(), problem.task()
        fit = problem.fit(task)
        results = problem.measure(task, fit).results
        return cls(fit.predictor), {"seconds": round(time.monotonic() - started, 2)} | results

    @classmethod
    def from_names(
        cls,
        names: Iterable[str],
        *,
        clip: Location = BEST_CLIP,
        templates: Location = DEFAULT_TEMPLATE,
        precision: str = "auto",
        cache: bool = True,
    ) -> "FewShotClassifier":
        """Makes a zero-shot classifier, which knows its classes by their names and needs no pictures.

        Args:
            names: The classes, in plain words.
            clip: The model that reads both pictures and text: a Hugging Face id, a folder or a weights file.
            templates: The prompts: one such as "a photo of a {}.", a file of them, or "ensemble".
            precision: "float32", "bfloat16" or "float16". "auto" suits the device.
            cache: Whether to keep the features of picture files in your cache folder.

        Returns:
            The classifier. It has seen no pictures, so it takes none for unknown.
        """
        classes, patterns = labels_in(names), read_templates(templates)
        process.set_up()
        encoder = open_encoder(os.fspath(clip), (), precision, cache=cache)
        return cls(fitting.from_names(encoder, classes, readable_names(classes), patterns))

    @classmethod
    def load(
        cls,
        path: Location,
        *,
        clip: Location = "",
        towers: Sequence[Location] = (),
        precision: str = "auto",
        cache: bool = True,
    ) -> "FewShotClassifier":
        """Opens a saved classifier, and fetches the frozen towers that it names.

        Args:
            path: A folder that `save` wrote, the workdir of a run, a checkpoint, or one of the papers' authors' files.
            clip: Where the model's picture-and-text model is, if it has moved.
            towers: Where its picture-only towers are, in order, if they have moved.
            precision: "float32", "bfloat16" or "float16". "auto" suits the device.
            cache: Whether to keep the features of picture files in your cache folder.

        Returns:
            The classifier, with empty `results`.
        """
        process.set_up()
        clip = os.fspath(clip)
        moved = [os.fspath(towers)] if isinstance(towers, Location) else [os.fspath(tower) for tower in towers]
        stored = open_model(os.path.expanduser(path), clip=clip, precision=precision)
        return cls(restore(stored, clip, precision, towers=moved, cache=cache), stored)

    def save(self, path: Location) -> None:
        """Writes the model into the folder `path`, replacing a model that is there. The towers are not copied."""
        save_model(os.path.expanduser(path), self._stored or self._predictor.stored())

    def predict(self, pictures: Pictures) -> list[str]:
        """Returns the likeliest of `classes` for each of `pictures`. A single picture gives a list of one."""
        return [self.classes[label] for label in self._predictor.opinions(images_from_items(pictures)).labels[:, 0]]

    def predict_proba(self, pictures: Pictures) -> np.ndarray:
        """Returns probabilities, with a row for each of `pictures` and a column for each of `classes`."""
        return self._predictor.column(images_from_items(pictures), "probabilities")

    def classify(self, pictures: Pictures, *, unknown_share: float = UNKNOWN_SHARE) -> list[Record]:
        """Labels pictures, and tells which of them seem to be none of the classes.

        Args:
            pictures: The pictures to label.
            unknown_share: The share of the classes' own pictures that may be taken for unknown. A larger share catches
                more pictures of other things, and 0 flags none.

        Returns:
            A dict for each picture, in order, with its `path`, `label` and `probability` and whether it is `unknown`.
        """
        images = images_from_items(pictures)
        found = self._predictor.opinions(images, unknown_share=unknown_share)
        rows = zip(found.labels[:, 0].tolist(), found.probabilities[:, 0].tolist(), found.unknown.tolist(), strict=True)
        return [
            Record(path=images.path(index), label=self.classes[label], probability=probability, unknown=unknown)
            for index, (label, probability, unknown) in enumerate(rows)
        ]

    def embed(self, pictures: Pictures) -> np.ndarray:
        """Returns an array with a unit vector for each of `pictures`. Similar pictures have a large dot product."""
        return self._predictor.column(self._for_towers(pictures), "embedding")

    def suggest(self, pictures: Pictures, count: int = 20) -> list[str | int]:
        """Chooses the pictures that are most worth labelling next.

        Args:
            pictures: The unlabelled pictures to choose from.
            count: The most pictures to choose.

        Returns:
            The chosen pictures, best first: the path of a file, or the position of a picture in memory.
        """
        images = self._for_towers(pictures)
        return [images.path(index) or index for index in suggestions.suggest(images, count, self._predictor).tolist()]

    def _for_towers(self, pictures: Pictures) -> ImageSet:
        if self._predictor.encoder is None:
            raise UserError("This needs a few-shot classifier, and the model is a network from OFDB.")
        return images_from_items(pictures)

    def __repr__(self) -> str:
        return f"FewShotClassifier({(self._stored or self._predictor.model).kind}, {len(self.classes)} classes)"


def _config(method: str, settings: dict[str, Any]) -> ConfigDict:
    config = load_config(method)
    if config.job != "few_shot":
        raise UserError(f'{method} is not a few-shot method. Use "instant", "finetune" or "finetune_lora".')
    known = user_settings(config)
    return checked(
        config, {f"data.{k}" if f"data.{k}" in known else k: value for k, value in flatten(settings).items()}
    )
