"""`report.html` of a fit or an evaluation: how good the model is, where it fails, and what to do next."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from imaginefsl_jax.evaluation.held_out import HeldOut
from imaginefsl_jax.evaluation.scores import Scores
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.framing import Preprocessing
from imaginefsl_jax.methods.predictor import Predictor
from imaginefsl_jax.workflows.reports.advice import advise, confusions
from imaginefsl_jax.workflows.reports.evidence import evidence_cards
from imaginefsl_jax.workflows.reports.page import Card, cards, in_turns, verdict, write_page

_MATRIX_CLASSES = 25
_MISTAKES, _EXAMPLES = 18, 12  # pictures
_CURVES = ("loss", "train_accuracy", "gradient_norm")


def write_report(
    workdir: epath.Path,
    title: str,
    results: Mapping[str, Any],
    *,
    predictor: Predictor,
    scores: Scores | None,
    split: str,
    prompts: Mapping[str, Sequence[str]],
    metrics: Sequence[Mapping[str, Any]] = (),
    shots: ImageSet | None = None,
    held_out: HeldOut | None = None,
) -> None:
    """`scores` are those of `split`. Without them, the classes are judged by the `held_out` training pictures."""
    preprocessing = predictor.about.preprocessing
    assert preprocessing is not None
    held_out = held_out if held_out and held_out.measured.any() else None
    judged = scores or (held_out.scores() if held_out else None)
    unseen = scores.images if scores else None
    examples, explained = shots or unseen, unseen or shots
    suspects = _suspects(held_out, preprocessing) if held_out else []
    write_page(
        workdir / "report.html",
        "fit.html",
        title=title,
        results=results,
        about=predictor.about,
        scores=scores,
        split=split,
        shots=shots,
        judged=judged,
        suspects=suspects,
        classes=_classes(judged, shots) if judged else [],
        matrix=_matrix(judged) if judged and not judged.correct.all() else [],
        mistakes=_mistakes(scores, preprocessing) if scores else [],
        examples=cards(examples, np.sort(in_turns(examples.labels)[:_EXAMPLES]), preprocessing) if examples else [],
        evidence=evidence_cards(predictor, explained) if explained else [],
        curves=[curve for name in _CURVES if (curve := _curve(name, metrics))],
        prompts=prompts,
        advice=advise(results, judged, shots, tested=scores is not None and split == "test", suspects=bool(suspects)),
    )


def _classes(scores: Scores, shots: ImageSet | None) -> list[dict[str, Any]]:
    """The weakest first, and last those that have training pictures but were not measured."""
    images = scores.images
    taken_for: dict[int, str] = {}
    for (label, predicted), count in confusions(scores):
        taken_for.setdefault(label, f"{images.classes[predicted]} ({count})")
    accuracy, counts = scores.per_class(scores.predicted), images.counts()
    zero_shot = None if scores.zero_shot is None else scores.per_class(scores.zero_shot)
    trained = collections.Counter(dict(zip(shots.classes, shots.counts(), strict=True)) if shots else {})
    return [
        {
            "name": images.classes[label],
            "trained": trained[images.classes[label]],
            "count": counts[label],
            "accuracy": accuracy[label],
            "zero_shot": None if zero_shot is None else zero_shot[label],
            "taken_for": taken_for.get(label, ""),
        }
        for label in np.argsort(accuracy, kind="stable").tolist()
        if counts[label] or shots
    ]


def _matrix(scores: Scores) -> list[tuple[str, list[tuple[int, float]]]]:
    """For each true class shown, its name and each cell's count and share of the row."""
    images = scores.images
    # Classes enter in pairs, the most confused first, so that a part of the matrix still shows confusions.
    confused = [label for pair, _ in confusions(scores) for label in pair]
    shown = sorted(list(dict.fromkeys([*confused, *range(len(images.classes))]))[:_MATRIX_CLASSES])
    rows = []
    for label in shown:
        counts = np.bincount(scores.predicted[images.labels == label], minlength=len(images.classes))
        rows.append((images.classes[label], [(count, count / max(1, counts.sum())) for count in counts[shown]]))
    return rows


def _mistakes(scores: Scores, preprocessing: Preprocessing) -> list[Card]:
    wrong = np.flatnonzero(~scores.correct)
    rows = wrong[np.argsort(-scores.probability[wrong], kind="stable")[:_MISTAKES]]
    return _taken_for(scores, rows, preprocessing)


def _suspects(held_out: HeldOut, preprocessing: Preprocessing) -> list[Card]:
    """The first rows of `held_out.csv`, as far as the model disagrees with their labels."""
    scores, order = held_out.scores(), held_out.most_suspect_first()
    rows = (np.cumsum(held_out.measured) - 1)[order[held_out.measured[order]]]
    return _taken_for(scores, rows[~scores.correct[rows]][:_MISTAKES], preprocessing)


def _taken_for(scores: Scores, rows: np.ndarray, preprocessing: Preprocessing) -> list[Card]:
    return [
        card | {"said": verdict(scores.images.classes[scores.predicted[row]], scores.probability[row])}
        for card, row in zip(cards(scores.images, rows, preprocessing), rows, strict=True)
    ]


def _curve(name: str, metrics: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """Points in the template's box of 240 by 120."""
    logged = [(row["step"], row[name]) for row in metrics if row.get(name) is not None]
    if len(logged) < 2:
        return None
    steps, values = np.array(logged).T
    x, y = 240 * steps / steps[-1], 120 * (values.max() - values) / (np.ptp(values) or 1)
    points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
    return {"name": name, "points": points, "lowest": values.min(), "highest": values.max(), "steps": int(steps[-1])}
