"""`report.html`: a run's results on one page that needs no other file."""

import base64
import collections
import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
from etils import epath
from PIL import Image

from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.disk.resources import asset
from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.inputs.crops import center_crop

_MATRIX_CLASSES = 40
_MISTAKES = 18
_THUMBNAIL = 144
_CURVES = ("loss", "train_accuracy", "gradient_norm")


def write_report(
    workdir: epath.Path,
    title: str,
    results: Mapping[str, Any],
    scores: Scores | None,
    split: str,
    prompts: Mapping[str, Sequence[str]],
    metrics: Sequence[Mapping[str, Any]],
) -> None:
    values: dict[str, Any] = {"title": title, "results": results, "scores": scores, "split": split, "prompts": prompts}
    values["curves"] = [curve for name in _CURVES if (curve := _curve(name, metrics))]
    if scores is not None:
        values |= {"classes": _classes(scores), "matrix": _matrix(scores), "mistakes": _mistakes(scores)}
    page = jinja2.Template(asset("report", "report.html").read_text("utf-8"), autoescape=True, trim_blocks=True)
    write_atomic(workdir / "report.html", page.render(values))


def _classes(scores: Scores) -> list[dict[str, Any]]:
    images, wrong = scores.images, ~scores.correct
    taken_for: dict[int, str] = {}
    pairs = collections.Counter(zip(images.labels[wrong].tolist(), scores.predicted[wrong].tolist(), strict=True))
    for (label, predicted), count in pairs.most_common():
        taken_for.setdefault(label, f"{images.classes[predicted]} ({count})")
    accuracy, counts = scores.per_class(scores.predicted), images.counts()
    zero_shot = None if scores.zero_shot is None else scores.per_class(scores.zero_shot)
    return [
        {
            "name": images.classes[label],
            "count": counts[label],
            "accuracy": accuracy[label],
            "zero_shot": None if zero_shot is None else zero_shot[label],
            "taken_for": taken_for.get(label, ""),
        }
        for label in np.argsort(accuracy, kind="stable").tolist()
        if counts[label]
    ]


def _matrix(scores: Scores) -> list[tuple[str, list[tuple[int, float]]]]:
    """For each true class shown, its name and each cell's count and share of the row."""
    images, wrong = scores.images, ~scores.correct
    errors = np.bincount(np.r_[images.labels[wrong], scores.predicted[wrong]], minlength=len(images.classes))
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MATRIX_CLASSES])
    rows = []
    for label in shown:
        counts = np.bincount(scores.predicted[images.labels == label], minlength=len(images.classes))
        rows.append((images.classes[label], [(count, count / max(1, counts.sum())) for count in counts[shown]]))
    return rows


def _mistakes(scores: Scores) -> list[dict[str, Any]]:
    images, wrong = scores.images, np.flatnonzero(~scores.correct)
    mistakes = []
    for index in wrong[np.argsort(-scores.probability[wrong], kind="stable")[:_MISTAKES]].tolist():
        jpeg = io.BytesIO()
        Image.fromarray(center_crop(images.image(index), _THUMBNAIL)).save(jpeg, "JPEG", quality=85)
        mistakes.append(
            {
                "id": images.ids[index],
                "truth": images.classes[images.labels[index]],
                "predicted": images.classes[scores.predicted[index]],
                "probability": scores.probability[index],
                "jpeg": base64.b64encode(jpeg.getvalue()).decode(),
            }
        )
    return mistakes


def _curve(name: str, metrics: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """Points in the template's box of 240 by 120."""
    logged = [(row["step"], row[name]) for row in metrics if row.get(name) is not None]
    if len(logged) < 2:
        return None
    steps, values = np.array(logged).T
    x, y = 240 * steps / steps[-1], 120 * (values.max() - values) / (np.ptp(values) or 1)
    points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
    return {"name": name, "points": points, "lowest": values.min(), "highest": values.max(), "steps": int(steps[-1])}
