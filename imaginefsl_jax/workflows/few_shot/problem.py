"""From a config to a fitted model and what was measured of it, with no files. Test pictures are looked at last."""

import contextlib
import dataclasses
import logging
import statistics
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax.backbones.backbone import Backbone
from imaginefsl_jax.backbones.loading import load_recorded
from imaginefsl_jax.config import DEFAULT_CLIP
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.encoder import Encoder, open_encoder
from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.image_set import FORMAT_1_RANGE, ImageSet
from imaginefsl_jax.inputs.framing import Preprocessing
from imaginefsl_jax.inputs.near_copies import copies_among
from imaginefsl_jax.inputs.picture_errors import PictureError
from imaginefsl_jax.inputs.value_range import find_value_range
from imaginefsl_jax.methods import fitting
from imaginefsl_jax.methods.classifier import ClosedForm
from imaginefsl_jax.methods.instant.head import Instant
from imaginefsl_jax.methods.registry import classifier_type
from imaginefsl_jax.methods.scoring import score
from imaginefsl_jax.methods.task import Place, Task
from imaginefsl_jax.models.model_store import StoredModel
from imaginefsl_jax.workflows.evaluate import score_dataset
from imaginefsl_jax.workflows.few_shot import troubles
from imaginefsl_jax.workflows.few_shot.data import FewShotData, load_data
from imaginefsl_jax.workflows.model_files import open_model
from imaginefsl_jax.workflows.run_record import Input

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Measured:
    results: dict[str, Any]  # as in results.json
    test: Scores | None
    validation: Scores | None


class Problem:
    """Everything that a config names, opened and checked before any workdir is made or anything is compiled."""

    def __init__(
        self, config: ConfigDict, labelled: ImageSet | None = None, unlabelled: ImageSet | None = None
    ) -> None:
        self.config, self.method = config, classifier_type(config.method)
        data: FewShotData = load_data(config, labelled, unlabelled)
        self._whole = data
        self.method.check(data.shots)
        self.data = data
        self._new_classes: FewShotData | None = None
        if config.base_to_new:
            self.data, self._new_classes = data.halves()
        self.searches = not issubclass(self.method, ClosedForm) and config.search.enabled
        if self.searches and data.validation is None:
            raise UserError("A search needs validation pictures. Add a val/ folder, or leave search.enabled off.")
        self._pretrained = None
        if config.get("pretrained"):
            self._pretrained = open_model(config.pretrained, "pretrained", clip=config.clip, precision=config.precision)
        self.encoder = self._open_encoder()
        if config.base_to_new and self.encoder.clip is None:
            raise UserError("base_to_new knows the new classes by their names, so it needs `clip`. Set that too.")
        if self.method is not Instant:  # It loses no work to a damaged picture, and need not decode cached ones.
            data.check_pictures()

    def inputs(self) -> dict[str, Input]:
        """Format 1 knew of `clip` alone, so towers that the user did not name are recorded apart from it."""
        backbones = self.encoder.backbones
        named = int(bool(self.config.clip))
        towers: dict[str, Input] = {"clip": backbones[0]} if named else {}
        return self._whole.inputs() | towers | {"towers": backbones[named:], "pretrained": self._pretrained}

    def task(self, began_in_format_1: bool = False) -> Task:
        """A run that began in format 1 goes on as it began, unless its method has been replaced since."""
        is_old, is_papers = began_in_format_1 and self.method is not Instant, self.method is not Instant
        keeps, learned = self.config.framing, self.data.shots or self.data.synthetic or self.data.shots
        if keeps == "auto":
            crops = is_old or (is_papers and self.data.benchmark)
            keeps = self.encoder.backbones[0].framing.keeps if crops else "whole"
        value_range = FORMAT_1_RANGE if is_old else find_value_range(learned)
        data = self.data.scaled_by(value_range)
        sets = (data.synthetic, data.validation, data.unlabelled)
        encoder = self.encoder.framed(keeps, value_range)
        return Task(encoder, data.shots, data.prompts, data.named, *sets, self._pretrained, balances=not is_old)

    def fit(self, task: Task, place: Place | None = None) -> fitting.Fit:
        with self._naming_every_damaged_picture():
            return fitting.fit(task, self.config, place)

    def measure(self, task: Task, fit: fitting.Fit) -> Measured:
        with self._naming_every_damaged_picture():
            return self._measure(task, fit)

    def _measure(self, task: Task, fit: fitting.Fit) -> Measured:
        data, classifier, encoder = self.data, fit.predictor.model, task.encoder
        text = task.text if encoder.clip else None
        test, validation = (score(classifier, encoder, s, text) if s else None for s in (data.test, data.validation))
        results: dict[str, Any] = {"accuracy": None, "zero_shot_accuracy": None, "num_test": 0}
        results |= test.summary() if test else {}
        if validation:
            results["validation_accuracy"] = validation.accuracy
            results["validation_zero_shot_accuracy"] = validation.zero_shot_accuracy
        if self._new_classes and test:
            results |= _base_to_new(fit, task, self._new_classes, test)
        for root, target in data.targets.items():
            scores = score_dataset(fit.predictor, target, text)
            results[f"accuracy on {target.name or root}"] = scores.accuracy
            results.setdefault("targets", {})[root] = scores.summary()
        results |= {"num_train": len(data.shots), "num_synthetic": len(data.synthetic or ())} | fit.measurements
        results |= {"root": self.config.data.root, "layout": data.layout}
        results["classes"] = dict(zip(data.shots.classes, data.shots.counts().tolist(), strict=True))
        if leaks := _leaks(data, fit, test):
            results |= {"num_test_also_in_train": len(leaks), "test_also_in_train": leaks}

        found = troubles.of_scores(validation, test, fit) + troubles.of_names(task) + troubles.of_leaks(leaks)
        if contradiction := troubles.of_generated(task):
            results |= self._without_generated(task, test)
            found.append(contradiction + troubles.without_generated(results))
        for warning in found:
            _logger.warning("%s", warning)
        return Measured(results | ({"warning": " ".join(found)} if found else {}), test, validation)

    def _open_encoder(self) -> Encoder:
        config = self.config
        if not (config.clip or self.method is Instant):
            raise UserError(f"{config.name} needs a picture-and-text model. Set clip, or leave it at its default.")
        if self._pretrained is None:
            return open_encoder(config.clip, config.get("towers", ()), config.precision, cache=config.cache)
        clip = _clip_of(self._pretrained, config)
        return Encoder(clip, Preprocessing(clip.framing), caches=config.cache)

    def _without_generated(self, task: Task, test: Scores | None) -> dict[str, Any]:
        """The test accuracy from the real pictures alone, where that needs no second training."""
        if test and not task.shots:
            return {"real_only_accuracy": test.zero_shot_accuracy}
        if not (test and issubclass(self.method, ClosedForm)):
            return {}
        alone = fitting.fit(dataclasses.replace(task, synthetic=None), self.config).predictor
        return {"real_only_accuracy": score(alone.model, task.encoder, test.images, None).accuracy}

    @contextlib.contextmanager
    def _naming_every_damaged_picture(self) -> Iterator[None]:
        try:
            yield
        except PictureError:
            self._whole.check_pictures()
            raise


def _clip_of(pretrained: StoredModel, config: ConfigDict) -> Backbone:
    """The tower that `pretrained` was made on, from where it was then unless `clip` says where it is now."""
    if (identity := pretrained.about.clip) is None:
        raise UserError(f"{config.pretrained} was not trained on CLIP. Set pretrained to a homdino run.")
    if config.clip != DEFAULT_CLIP:
        return load_recorded(identity, config.clip, config.precision, config.pretrained)
    try:
        return load_recorded(identity, "", config.precision, config.pretrained)
    except UserError as error:
        with contextlib.suppress(UserError):  # It may have been made on a copy of the default's weights.
            return load_recorded(identity, DEFAULT_CLIP, config.precision)
        raise UserError(f"{error} If the tower of {config.pretrained} has moved, give its place as clip.") from error


def _leaks(data: FewShotData, fit: fitting.Fit, test: Scores | None) -> list[tuple[str, str]]:
    """Each test picture that is a copy or a near copy of one that the model learns from, after that one."""
    originals = {}
    if test and test.looks and fit.looks:
        originals = {test.images.ids[row]: fit.compared.ids[shot] for row, shot in copies_among(test.looks, fit.looks)}
    originals |= {theirs: ours for ours, theirs in data.leaks()}
    return [(ours, theirs) for theirs, ours in originals.items()]


def _base_to_new(fit: fitting.Fit, base: Task, data: FewShotData, base_scores: Scores) -> dict[str, Any]:
    if data.test is None:
        raise UserError("base_to_new needs test pictures of the second half of the classes. Check data.root.")
    task, classifier = Task(base.encoder, data.shots.select([]), data.prompts, data.named), fit.predictor.model
    new = score(classifier, task.encoder, data.test, task.text, unseen=classifier.embed_unseen(task))
    return {
        "base_accuracy": base_scores.accuracy,
        "new_accuracy": new.accuracy,
        "harmonic_mean": statistics.harmonic_mean([base_scores.accuracy, new.accuracy]),
        "new_zero_shot_accuracy": new.zero_shot_accuracy,
    }
