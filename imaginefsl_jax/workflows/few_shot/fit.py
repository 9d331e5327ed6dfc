"""The few-shot jobs: fit a classifier by any method, save it, and only then look at the test images."""

import logging
import statistics
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax import hosts
from imaginefsl_jax.backbones.backbone import load_clip
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.evaluation.inference import KeptFeatures
from imaginefsl_jax.evaluation.report import write_report
from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.methods.classifier import Classifier
from imaginefsl_jax.methods.registry import classifier_type
from imaginefsl_jax.methods.scoring import score
from imaginefsl_jax.methods.task import Task
from imaginefsl_jax.training.metrics import read_metrics
from imaginefsl_jax.workflows.evaluate import score_dataset
from imaginefsl_jax.workflows.few_shot.data import FewShotData, load_data
from imaginefsl_jax.workflows.model_files import open_model
from imaginefsl_jax.workflows.workdir import Run, open_run

_logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | None, kept: KeptFeatures | None = None) -> dict[str, Any]:
    problem = Problem(config)
    with open_run(config, workdir, problem.inputs, notes={"clip": problem.task.clip.identity()}) as job:
        return job.results or job.finish(problem.solve(job, kept))


class Problem:
    """Everything that a config names, opened and checked before any workdir is made or anything is compiled."""

    def __init__(self, config: ConfigDict) -> None:
        self.config, self.method = config, classifier_type(config.method)
        data = load_data(config)
        self.method.check(data.shots)
        self.inputs = data.fingerprints()
        self.data = data
        self.new_classes: FewShotData | None = None
        if config.base_to_new:
            self.data, self.new_classes = data.halves()
        self.searches = "search" in config and config.search.enabled
        if self.searches and data.validation is None:
            raise UserError("A search needs validation pictures. Add a val/ folder, or leave search.enabled off.")
        pretrained = None
        if config.get("pretrained"):
            pretrained = open_model(config.pretrained, "pretrained", clip=config.clip, precision=config.precision)
        clip = load_clip(config.clip, config.precision)
        self.inputs["clip"] = clip.fingerprint
        if pretrained is not None:
            if "clip" not in pretrained.spec:
                raise UserError(f"{config.pretrained} was not trained on CLIP. Set pretrained to a homdino run.")
            clip.check_is(pretrained.spec["clip"], config.pretrained)
            self.inputs["pretrained"] = pretrained.fingerprint()
        data.check_pictures()
        data = self.data
        self.task = Task(clip, data.shots, data.prompts, data.named, data.synthetic, data.validation, pretrained)

    def solve(self, job: Run, kept: KeptFeatures | None = None) -> dict[str, Any]:
        data, task = self.data, self.task
        leaks = data.leaks()
        if hosts.is_leader():
            data.write_shots(job.path / "shots.csv")
        classifier = self._fit(job)
        job.save_model(classifier.store(task.clip.identity(), data.shots.classes, data.shots.names))

        test = score(classifier, task.clip, data.test, task.text, kept=kept) if data.test else None
        validation = score(classifier, task.clip, data.validation, task.text) if data.validation else None
        results: dict[str, Any] = {"accuracy": None, "zero_shot_accuracy": None, "num_test": 0}
        results |= (test.summary() if test else {}) | _validation_results(validation)
        if self.new_classes and test:
            results |= _base_to_new(classifier, task, self.new_classes, test)
        for root, target in data.targets.items():
            scores = score_dataset(classifier, task.clip, target, data.shots.classes, data.shots.names, task.text)
            results[f"accuracy on {target.name or root}"] = scores.accuracy
            results.setdefault("targets", {})[root] = scores.summary()
        results |= {"num_train": len(data.shots), "num_synthetic": len(data.synthetic or ())} | task.findings
        if leaks:
            results |= {"num_test_also_in_train": len(leaks), "test_also_in_train": leaks}
        if hosts.is_leader():
            prompts = dict(zip(data.shots.classes, data.prompts, strict=True))
            split = "test" if test else "validation"
            write_report(
                job.path, self.config.name, results, test or validation, split, prompts, read_metrics(job.path)
            )
            if self.searches:  # They hold every trial's state, gigabytes that a finished search no longer needs.
                job.discard = ("checkpoints", "search/*/checkpoints")
        return results

    def _fit(self, job: Run) -> Classifier:
        if "steps" not in self.config:
            return with_precision(self.method.create(self.task, self.config), self.task.clip.precision)
        # Imported here, since orbax takes a second that the closed-form methods need not wait.
        from imaginefsl_jax.methods.search_trials import fit_by_training

        return fit_by_training(self.task, self.config, job)


def _validation_results(scores: Scores | None) -> dict[str, Any]:
    if scores is None or scores.zero_shot_accuracy is None:
        return {}
    results = {"validation_accuracy": scores.accuracy, "validation_zero_shot_accuracy": scores.zero_shot_accuracy}
    if scores.accuracy >= scores.zero_shot_accuracy:
        return results
    warning = (
        f"This model is below zero-shot CLIP on the {len(scores.images)} validation pictures "
        f"({scores.accuracy:.1f}% against {scores.zero_shot_accuracy:.1f}%). Check the labels, or try another method."
    )
    _logger.warning(warning)
    return results | {"warning": warning}


def _base_to_new(classifier: Classifier, base: Task, data: FewShotData, base_scores: Scores) -> dict[str, Any]:
    if data.test is None:
        raise UserError("base_to_new needs test pictures of the second half of the classes. Check data.root.")
    task = Task(base.clip, data.shots.select([]), data.prompts, data.named)
    new = score(classifier, task.clip, data.test, task.text, unseen=classifier.embed_unseen(task))
    return {
        "base_accuracy": base_scores.accuracy,
        "new_accuracy": new.accuracy,
        "harmonic_mean": statistics.harmonic_mean([base_scores.accuracy, new.accuracy]),
        "new_zero_shot_accuracy": new.zero_shot_accuracy,
    }
