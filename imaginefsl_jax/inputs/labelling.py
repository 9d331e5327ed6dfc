"""Builds a class list from labels as users wrote them."""

import logging
from collections.abc import Collection, Sequence

from imaginefsl_jax.class_matching import UNLABELLED, marks, name_key
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.image_set import ImageSet, Source
from imaginefsl_jax.inputs.listing import natural_order, portable

logger = logging.getLogger(__name__)

MAX_CLASSES = 100_000


def labelled_set(source: Source, ids: Sequence[str], labels: Sequence[str], *, exact: bool = False) -> ImageSet:
    """A set whose classes are the distinct `labels` in natural order; "" is no label.

    Spellings of one name, such as `Sea Lake` and `sea_lake`, are one class unless `exact` is set, as it is for
    folders. Letters such as `A` and `a` are always two.
    """
    written = set(labels) - {""}
    check_class_count(written)
    spellings: dict[tuple[str, ...], list[str]] = {}
    for label in sorted(written):
        spellings.setdefault((name_key(label), portable(label)) if exact else spelling_key(label), []).append(label)
    groups = [spellings[key] for key in sorted(spellings, key=lambda key: (natural_order(key[0]), key[1:]))]
    for group in groups:
        if len(group) > 1:
            logger.warning("Reading %s as one class.", " and ".join(map(repr, group)))
    positions = {label: position for position, group in enumerate(groups) for label in group} | {"": UNLABELLED}
    classes = [portable(group[0]) for group in groups]
    return ImageSet.from_source(source, [positions[label] for label in labels], classes, ids=ids)


def spelling_key(label: str) -> tuple[str, ...]:
    """Equal for labels that are spellings of one name."""
    key = name_key(label)
    return key, portable(label) if len(key) == 1 and key.isalpha() else "", *marks(label)


def check_class_count(classes: Collection[str]) -> None:
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"There are {len(classes):,} classes and the limit is {MAX_CLASSES:,}. "
            "Check that each folder or label is a class, and not a single picture."
        )
