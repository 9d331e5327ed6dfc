"""The pages of `predict` and `suggest`."""

import numpy as np
from etils import epath

from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs.framing import Preprocessing
from imaginefsl_jax.methods.predictor import Opinions, Predictor
from imaginefsl_jax.workflows.reports.page import Card, cards, verdict, write_page

_ROW, _MOST_UNSURE, _MOST_UNKNOWN, _MOST_SUGGESTED = 6, 120, 36, 500  # pictures


def write_predictions_page(workdir: epath.Path, predictor: Predictor, images: ImageSet, opinions: Opinions) -> None:
    """`report.html`: each class's count and least sure pictures, and the pictures that are none of the classes."""
    classes, preprocessing = predictor.classes, predictor.about.preprocessing
    assert preprocessing is not None
    labels, sureness = opinions.labels[:, 0], opinions.probabilities[:, 0]

    def shown(rows: np.ndarray) -> list[Card]:
        found = cards(images, opinions.indices[rows], preprocessing)
        for card, row in zip(found, rows, strict=True):
            first, second = map(
                verdict, (classes[label] for label in opinions.labels[row]), opinions.probabilities[row]
            )
            card |= {"label": first, "note": f"or {second}"}
        return found

    known, unknown = np.flatnonzero(~opinions.unknown), np.flatnonzero(opinions.unknown)
    known = known[np.argsort(sureness[known], kind="stable")]
    counts = np.bincount(labels[known], minlength=len(classes))
    # Of very many classes, those with the least sure pictures are shown.
    doubtful = list(dict.fromkeys(labels[known].tolist()))[: _MOST_UNSURE // _ROW]
    write_page(
        workdir / "report.html",
        "predictions.html",
        title="Predictions",
        about=predictor.about,
        total=len(labels),
        unread=len(images) - len(labels),
        tells_unknown=predictor.familiarity is not None,
        unknown_count=len(unknown),
        unknown=shown(unknown[np.argsort(opinions.familiarity[unknown], kind="stable")[:_MOST_UNKNOWN]]),
        counts=[(classes[label], int(counts[label])) for label in np.argsort(-counts, kind="stable") if counts[label]],
        empty=[label for label, count in zip(classes, counts, strict=True) if not count],
        unsure=[
            (classes[label], int(counts[label]), shown(known[labels[known] == label][:_ROW])) for label in doubtful
        ],
    )


def write_contact_sheet(workdir: epath.Path, images: ImageSet, preprocessing: Preprocessing) -> None:
    """`suggestions.html`: the pictures in order."""
    found = cards(images, range(min(len(images), _MOST_SUGGESTED)), preprocessing)
    numbered = [card | {"label": number} for number, card in enumerate(found, 1)]
    title = "Pictures to label next"
    write_page(workdir / "suggestions.html", "suggestions.html", title=title, pictures=numbered, total=len(images))
