"""The few-shot jobs: a `Problem`, with a workdir for its model, checkpoints, lists and report."""

from typing import Any

import msgspec
from etils import epath
from ml_collections import ConfigDict
from scipy.special import softmax

from imaginefsl_jax import hosts
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.evaluation.held_out import HeldOut
from imaginefsl_jax.inputs.text_files import csv_text
from imaginefsl_jax.methods.instant.head import Instant
from imaginefsl_jax.methods.task import Place, Task
from imaginefsl_jax.training.metrics import read_metrics
from imaginefsl_jax.workflows.few_shot.problem import Problem
from imaginefsl_jax.workflows.reports.fit_page import write_report
from imaginefsl_jax.workflows.workdir import Run, open_run


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    return run_problem(Problem(config), workdir)


def run_problem(problem: Problem, workdir: str | None) -> dict[str, Any]:
    about = problem.encoder.about((), ())
    notes = msgspec.to_builtins({"clip": about.clip, "towers": list(about.towers)})
    with open_run(problem.config, workdir, problem.inputs(), notes=notes, refreshes=problem.method is Instant) as job:
        return job.results or job.finish(solve(problem, job))


def solve(problem: Problem, job: Run) -> dict[str, Any]:
    job.reserve("report.html", "shots.csv", *["held_out.csv"] * (problem.method is Instant))
    task = problem.task(job.began_in_format_1)
    hosts.on_leader(lambda: _write_shots(job.path / "shots.csv", task))
    fit = problem.fit(task, Place(job.path, job.batch_size))
    job.save_model(fit.predictor.stored())
    measured = problem.measure(task, fit)
    if hosts.is_leader():
        if fit.held_out:
            _write_held_out(job.path / "held_out.csv", fit.held_out)
        write_report(
            job.path,
            problem.config.name,
            measured.results,
            predictor=fit.predictor,
            scores=measured.test or measured.validation,
            split="test" if measured.test else "validation",
            prompts=dict(zip(task.shots.classes, task.prompts, strict=True)) if task.encoder.clip else {},
            metrics=read_metrics(job.path),
            shots=task.shots,
            held_out=fit.held_out,
        )
        if problem.searches:  # They hold every trial's state, gigabytes that a finished search no longer needs.
            job.discard = ("checkpoints", "search/*/checkpoints")
    return measured.results


def _write_shots(path: epath.Path, task: Task) -> None:
    rows = (
        (image_id, images.classes[label], split)
        for split, images in (("train", task.shots), ("val", task.validation))
        if images
        for image_id, label in zip(images.ids, images.labels.tolist(), strict=True)
    )
    write_atomic(path, csv_text([("path", "label", "split"), *rows]))


def _write_held_out(path: epath.Path, held_out: HeldOut) -> None:
    """A picture that could not be held out has no prediction."""
    images, measured, probabilities = held_out.images, held_out.measured, softmax(held_out.logits, axis=1)

    def row(index: int) -> tuple[str, ...]:
        best = probabilities[index].argmax()
        verdict = (images.classes[best], f"{probabilities[index, best]:.6f}") if measured[index] else ("", "")
        return images.ids[index], images.classes[images.labels[index]], *verdict

    header = ("path", "label", "predicted", "probability")
    write_atomic(path, csv_text([header, *map(row, held_out.most_suspect_first())]))
