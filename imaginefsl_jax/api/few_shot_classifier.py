"""`FewShotClassifier`, the Python interface."""

import contextlib
import os
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from imaginefsl_jax import jobs
from imaginefsl_jax.config import flatten, load_config, override, user_settings
from imaginefsl_jax.devices import process
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.loose import images_from_items
from imaginefsl_jax.inputs.pictures import Picture
from imaginefsl_jax.methods.registry import restore
from imaginefsl_jax.models.model_store import StoredModel, save_model
from imaginefsl_jax.workflows.model_files import open_model


class FewShotClassifier:
    """A classifier learned from a few pictures of each class.

        model = FewShotClassifier.fit("photos/")
        model.predict(["a.jpg", pil_image, uint8_array])
        model.save("birds")

    Attributes:
        classes: The labels, in the order of `predict_proba`'s columns.
        results: What `fit` measured, as in `results.json`. Empty for a loaded model.
    """

    def __init__(self, stored: StoredModel, clip: str = "", precision: str = "auto") -> None:
        process.set_up()
        self._stored = stored
        self._predictor = restore(stored, clip, precision)
        self.classes = list(self._predictor.classes)
        self.results: dict[str, Any] = {}

    @classmethod
    def fit(
        cls,
        root: str | os.PathLike,
        method: str = "instant",
        *,
        workdir: str | os.PathLike | None = None,
        **settings: Any,
    ) -> "FewShotClassifier":
        """Learns the classes of a folder.

        Args:
            root: A folder with a folder for each class, or any other supported layout.
            method: "instant", "finetune", "finetune_lora", or the name of another few-shot config.
            workdir: Where to keep the report, the logs and the checkpoints that let an interrupted fit resume.
            **settings: The config's keys, such as `steps=100` or `clip=...`. Those under `data` need no prefix
                (`shots=4`, `synthetic=...`), and a group is a dict (`search={"enabled": True}`).
        """
        config = load_config(method)
        if config.job != "few_shot":
            raise UserError(f'{method} is not a few-shot method. Use "instant", "finetune" or "finetune_lora".')
        known = user_settings(config)
        given = flatten(settings | {"root": root})
        override(config, {f"data.{key}" if f"data.{key}" in known else key: value for key, value in given.items()})
        with contextlib.nullcontext(workdir) if workdir else tempfile.TemporaryDirectory() as folder:
            results = jobs.run(config, workdir=folder)
            model = cls(open_model(results["workdir"]), precision=config.precision)
        model.results = {key: value for key, value in results.items() if workdir or key != "workdir"}
        return model

    @classmethod
    def load(cls, path: str | os.PathLike, *, clip: str = "", precision: str = "auto") -> "FewShotClassifier":
        """Opens a saved model, a workdir or one of the authors' files. Give `clip` only if the weights have moved."""
        clip = os.fspath(clip)
        return cls(open_model(os.path.expanduser(path), clip=clip, precision=precision), clip, precision)

    def save(self, path: str | os.PathLike) -> None:
        """Writes the model into a folder, replacing a model that is there. CLIP's own weights are not copied."""
        save_model(os.path.expanduser(path), self._stored)

    def predict(self, pictures: Picture | Iterable[Picture]) -> list[str]:
        """The label of each picture: paths, PIL images or uint8 arrays. A single one gives a list of one."""
        batches = self._predictor.probabilities(images_from_items(pictures))
        return [self.classes[label] for _, probabilities in batches for label in probabilities.argmax(-1)]

    def predict_proba(self, pictures: Picture | Iterable[Picture]) -> np.ndarray:
        """Probabilities, with a row for each picture and a column for each of `classes`."""
        rows = [probabilities for _, probabilities in self._predictor.probabilities(images_from_items(pictures))]
        return np.concatenate([np.zeros((0, len(self.classes)), np.float32), *rows])

    def __repr__(self) -> str:
        return f"FewShotClassifier({self._stored.kind}, {len(self.classes)} classes)"
