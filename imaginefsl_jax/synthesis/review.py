"""The filter stage for one class: scores its images, moves the doubtful ones aside, and reports on them."""

import dataclasses
import io
import logging
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from etils import epath

from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.inputs.pictures import read_picture
from imaginefsl_jax.inputs.text_files import csv_writer
from imaginefsl_jax.synthesis.concepts import Concept
from imaginefsl_jax.synthesis.contact_sheets import Tile, contact_sheet
from imaginefsl_jax.synthesis.draws import digest
from imaginefsl_jax.synthesis.rendering import KEPT, SET_ASIDE, RenderRequest, move, stored_paths
from imaginefsl_jax.synthesis.stage_files import read_stamped, write_stamped
from imaginefsl_jax.synthesis.verdicts import BLACK, OTHER_CLASS, Rules, Verdicts, judge, thumbnail

logger = logging.getLogger(__name__)


class Scorer(Protocol):
    """CLIP, with the text features of all classes of the set."""

    concepts: Sequence[Concept]
    identity: str

    @property
    def class_features(self) -> np.ndarray: ...

    def image_features(self, paths: Sequence[epath.Path]) -> np.ndarray: ...


def score(paths: Sequence[epath.Path], label: int, scorer: Scorer, rules: Rules) -> Verdicts:
    thumbnails = np.stack([thumbnail(read_picture(path, min_side=64)) for path in paths])
    return judge(scorer.image_features(paths), thumbnails, scorer.class_features, label, rules)


def review(
    workdir: epath.Path, concept: Concept, pictures: Sequence[RenderRequest], scorer: Scorer, rules: Rules
) -> float:
    """Filters a class unless nothing has changed since the last time. Returns its agreement rate.

    A file moves only when its verdict changes, so one that a person moved, in either direction, stays where it is.
    """
    record_path = workdir / "records" / f"{concept.folder}.filter"
    table, sheet = (workdir / "review" / f"{concept.folder}.{extension}" for extension in ("csv", "html"))
    record = read_stamped(record_path)
    aside = stored_paths(workdir / SET_ASIDE, concept.folder)

    def place(picture: RenderRequest) -> str:
        return f"{SET_ASIDE if picture.path in aside else KEPT}/{picture.path}"

    def inputs() -> str:
        # BLACK is here so that a set that was filtered without that rule is filtered again.
        return digest(list(map(place, pictures)), scorer.identity, dataclasses.astuple(rules), BLACK)

    if record.get("inputs") == inputs() and table.exists() and sheet.exists():
        return record["agreement"]

    verdicts = score([workdir / place(p) for p in pictures], scorer.concepts.index(concept), scorer, rules)
    if verdicts.agreement < rules.min_agreement:
        logger.warning(
            "CLIP recognises %.0f%% of the pictures of %r, too few to filter them by class. Look at %s.",
            *(verdicts.agreement, concept.label, sheet),
        )
    rejected = set(record.get("rejected", []))
    for picture, reason in zip(pictures, verdicts.reasons, strict=True):
        if bool(reason) != (picture.path in rejected):
            source = place(picture)
            for paths in (rejected, aside):
                (paths.add if reason else paths.discard)(picture.path)
            if place(picture) != source:
                move(workdir / source, workdir / place(picture))

    stream = io.StringIO()
    writer = csv_writer(stream)
    writer.writerow(["path", "verdict", "probability", "likeliest_class", "caption", "seed"])
    tiles: tuple[list[Tile], list[Tile]] = ([], [])
    for row, picture in enumerate(pictures):
        reason, likeliest = verdicts.reasons[row], scorer.concepts[verdicts.best[row]].name
        probability = round(float(verdicts.probabilities[row]), 3)
        writer.writerow([place(picture), reason or "keep", probability, likeliest, picture.caption, picture.seed])
        note = f"looks like {likeliest}" if reason == OTHER_CLASS else reason or f"{probability:.0%}"
        tiles[picture.path in aside].append(Tile(workdir / place(picture), picture.caption, note))
    write_atomic(table, stream.getvalue())
    write_atomic(sheet, contact_sheet(concept.name, verdicts.agreement, *tiles))
    agreement = round(verdicts.agreement, 1)
    write_stamped(record_path, {"inputs": inputs(), "agreement": agreement, "rejected": sorted(rejected)})
    return agreement
