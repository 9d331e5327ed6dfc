"""Opens a data root, in whichever layout, as image sets on one class list with readable names."""

import dataclasses
import logging
import os
import posixpath

from imaginefsl_jax.class_matching import UNLABELLED, name_key
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import known_sets, storage
from imaginefsl_jax.inputs.known_sets import KnownSet
from imaginefsl_jax.inputs.layouts import Layout, read_layout
from imaginefsl_jax.inputs.loose import find_images as find_images
from imaginefsl_jax.inputs.names import read_names, readable_names

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Splits that share one class list. `train` is empty only for ImageNet's test sets."""

    train: ImageSet
    val: ImageSet | None
    test: ImageSet | None
    templates: tuple[str, ...] = (known_sets.DEFAULT_TEMPLATE,)
    name: str = ""  # a key of KNOWN_SETS, or else the folder's name


def open_dataset(root: str | os.PathLike, names_file: str | os.PathLike | None = None) -> Dataset:
    """The labelled splits at `root`: a folder, a CSV, a split file or `tfds:NAME`."""
    root = storage.location(root)
    return _dataset(root, read_layout(root), names_file)


def open_images(root: str | os.PathLike) -> ImageSet:
    """A base set or a generated set, which need not have labels. Of a root with splits, the training images."""
    root = storage.location(root)
    return _images(root, read_layout(root))


def open_splits(root: str | os.PathLike) -> tuple[dict[str, ImageSet], str]:
    """Every split that `root` has, labelled or not, and the set's name."""
    root = storage.location(root)
    layout = read_layout(root)
    if len(layout.splits) == 1 and len(_main_split(root, layout).classes) < 2:
        return {"train": _images(root, layout)}, ""
    data = _dataset(root, layout, None)
    splits = {"train": data.train, "val": data.val, "test": data.test}
    return {split: images for split, images in splits.items() if images}, data.name


def _dataset(root: str, layout: Layout, names_file: str | os.PathLike | None) -> Dataset:
    main = _main_split(root, layout)
    if len(main.classes) < 2:
        found = f"only the class {main.classes[0]!r}" if main.classes else "pictures but no class folders"
        raise UserError(
            f"{root} has {found}. Put the pictures of each class, at least two, in a folder named after it."
        )
    known = _recognise(layout, main)
    main = _named(main, layout, known, names_file)
    splits = {split: _aligned(root, split, images, main) for split, images in layout.splits.items()}
    train, val, test = splits.get("train"), splits.get("val"), splits.get("test")
    if known and known.test_only:
        train, val, test = None, None, test or val or train
    elif known and known.name == "imagenet" and test is None:  # Its test labels are not public.
        val, test = None, val
    if train and (empty := [label for label, count in zip(main.classes, train.counts(), strict=True) if not count]):
        logger.warning("These classes of %s have no training pictures: %s.", root, abridged(empty))
    template = known.template if known else known_sets.DEFAULT_TEMPLATE
    name = known.name if known else posixpath.basename(root if ":" in root else os.path.abspath(root))
    return Dataset(train or main.select([]), val, test, (template,), name)


def _images(root: str, layout: Layout) -> ImageSet:
    images = _main_split(root, layout)
    return _named(images, layout, _recognise(layout, images), None) if images.classes else images


def _main_split(root: str, layout: Layout) -> ImageSet:
    images = next((layout.splits[split] for split in ("train", "test", "val") if split in layout.splits), None)
    if not images:
        raise UserError(f"There are no pictures to train on in {root}. Check the path; unpack any archive first.")
    return images


def _recognise(layout: Layout, images: ImageSet) -> KnownSet | None:
    known = layout.known
    # These change which split is which, so a folder's name is not enough.
    if known and (known.test_only or known.name == "imagenet"):
        known = known if set(images.classes) <= known.classes().keys() else None
    return known or known_sets.by_classes(images.classes)


def _named(images: ImageSet, layout: Layout, known: KnownSet | None, names_file: str | os.PathLike | None) -> ImageSet:
    """A name comes from the user's file, else from a file with the data, else a built-in list, else the label."""
    names = dict(zip(images.classes, images.names if layout.has_names else readable_names(images.classes), strict=True))
    if known and not layout.has_names:
        built_in = known_sets.names_by_key(known.name)
        names = {label: built_in.get(name_key(label), name) for label, name in names.items()}
    for path in filter(None, (layout.names_file, names_file)):
        names |= {label: name for label, name in read_names(path, images.classes).items() if name}
    return dataclasses.replace(images, names=tuple(names.values()))


def _aligned(root: str, split: str, images: ImageSet, main: ImageSet) -> ImageSet | None:
    if (images.labels == UNLABELLED).all():
        logger.warning("Leaving out the %s split of %s, which has no labelled pictures.", split, root)
        return None
    if images.classes != main.classes:  # Readable names let `001.Sea_Lake` meet `sea_lake`.
        images = dataclasses.replace(images, names=readable_names(images.classes))
    try:
        return images.with_classes(main.classes, main.names)
    except UserError as error:
        raise UserError(f"The {split} split of {root} does not fit the training split. {error}") from error
