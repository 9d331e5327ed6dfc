"""Opens a data root, in whichever layout, as image sets on one class list with readable names."""

import dataclasses
import logging
import os
import posixpath
from collections.abc import Mapping

from imaginefsl_jax.class_matching import UNLABELLED, name_key
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.inputs import known_sets, listing, own_output, storage
from imaginefsl_jax.inputs.known_sets import KnownSet
from imaginefsl_jax.inputs.layouts import tables, trees, unread
from imaginefsl_jax.inputs.layouts.doubts import UnclearFolders
from imaginefsl_jax.inputs.layouts.found import Layout
from imaginefsl_jax.inputs.layouts.recognition import read_layout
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
    layout: str = ""  # a plain phrase, such as "class folders"
    benchmark: bool = False  # whether this is one of the field's sets itself, and not a user's set that resembles one

    def splits(self) -> dict[str, ImageSet]:
        """Those that have pictures."""
        splits = {"train": self.train, "val": self.val, "test": self.test}
        return {split: images for split, images in splits.items() if images}


@storage.listing_once()
def open_dataset(
    root: str | os.PathLike, names_file: str | os.PathLike | None = None, label_column: str = ""
) -> Dataset:
    """The labelled splits at `root`: a folder, a table, a split file or `tfds:NAME`."""
    root = storage.location(root)
    try:
        layout = _warned(read_layout(root, label_column))
        _check_classes(root, layout)
    except UnclearFolders as error:
        raise _explained(root, error) from None
    if label_column and tables.KIND not in layout.kind:
        logger.warning("data.label_column is not used: the labels of %s come from %s.", root, layout.kind)
    data = _dataset(root, layout, names_file)
    _describe(root, layout.kind, data.splits())
    return data


@storage.listing_once()
def open_images(root: str | os.PathLike, label_column: str = "") -> ImageSet:
    """A base set or a generated set, which need not have labels. Of a root with splits, the training images."""
    root = storage.location(root)
    layout = _labelled_or_loose(root, label_column)
    images = _images(root, layout)
    _describe(root, layout.kind, {"train": images})
    return images


@storage.listing_once()
def open_splits(root: str | os.PathLike, label_column: str = "") -> tuple[dict[str, ImageSet], str]:
    """Every split that `root` has, labelled or not, and the set's name."""
    root = storage.location(root)
    layout = _labelled_or_loose(root, label_column)
    if len(layout.splits) == 1 and len(_main_split(root, layout).classes) < 2:
        splits, name = {"train": _images(root, layout)}, ""
    else:
        _check_classes(root, layout)
        data = _dataset(root, layout, None)
        splits, name = data.splits(), data.name
    _describe(root, layout.kind, splits)
    return splits, name


def _warned(layout: Layout) -> Layout:
    for note in dict.fromkeys(layout.notes):
        logger.warning("%s", note)
    return layout


def _labelled_or_loose(root: str, label_column: str) -> Layout:
    """Pretraining takes any folder, so folders that are not classes only cost it the labels."""
    try:
        return _warned(read_layout(root, label_column))
    except UnclearFolders as error:
        logger.warning("Reading the pictures without labels. %s", error)
        return _warned(trees.read_loose(root))


def _describe(root: str, kind: str, splits: Mapping[str, ImageSet]) -> None:
    classes = next(iter(splits.values())).classes
    lines = [f"Read {root} as {kind}: {len(classes) or 'no'} class{'es' * (len(classes) != 1)}."]
    for split, images in splits.items():
        counts = [f"{label}: {count:,}" for label, count in zip(images.classes, images.counts(), strict=True)]
        views = f" in {images.num_views} views" * (images.num_views > 1)
        lines.append(f"  {split}: {listing.counted(len(images))}{views}" + f" ({abridged(counts, 10)})" * bool(counts))
    logger.info("%s", "\n".join(lines))


def _check_classes(root: str, layout: Layout) -> None:
    main = _main_split(root, layout)
    if len(main.classes) > 1:
        return
    for split, images in layout.splits.items():
        if main.classes and (rest := [label for label in images.classes if label not in main.classes]):
            raise UserError(
                f"In {root}, train has only one class, {main.classes[0]!r}, and {split} has the rest: "
                f"{abridged(rest)}. A classifier learns from pictures of every class, so move some of each to train."
            )
    if tables.KIND in layout.kind:
        raise UserError(f"The table of {root} has only the class {main.classes[0]!r}. Label at least two classes.")
    found = f"only the class {main.classes[0]!r}" if main.classes else "pictures but no class folders"
    raise UnclearFolders(
        f"{root} has {found}. Put the pictures of each class, at least two, in a folder named after it."
    )


def _explained(root: str, error: UnclearFolders) -> UserError:
    """Where the folders give no classes, the files beside them often say why."""
    if not storage.is_folder(root):
        return error
    if path := unread.boxes(root):
        return UserError(
            f"{root} is a set for object detection: its labels, such as {path}, are boxes, not classes. "
            "Crop each box to a picture of its own, and put those in one folder for each class."
        )
    hints = [hint for folder in trees.levels(root) for hint in unread.label_lists(folder)]
    return UserError(" ".join([str(error), *hints[:1]]))


def _dataset(root: str, layout: Layout, names_file: str | os.PathLike | None) -> Dataset:
    main = _main_split(root, layout)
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
    benchmark = known is not None and (
        layout.certain or known_sets.is_benchmark(known, main.classes, named=known is layout.known)
    )
    return Dataset(train or main.select([]), val, test, (template,), name, layout.kind, benchmark)


def _images(root: str, layout: Layout) -> ImageSet:
    images = _main_split(root, layout)
    return _named(images, layout, _recognise(layout, images), None) if images.classes else images


def _main_split(root: str, layout: Layout) -> ImageSet:
    images = next((layout.splits[split] for split in ("train", "test", "val") if split in layout.splits), None)
    if images:
        return images
    if not storage.is_folder(root):
        raise UserError(f"There are no pictures to train on in {root}. Check the path.")
    if own_output.is_workdir(root, listing.children(root)[1]):
        raise UserError(f"{root} is a workdir, with no pictures to train on. Give a folder of pictures.")
    if notes := unread.other_tables(root):
        raise UserError(f"There are no pictures in {root}. {notes[0]}")
    if listing.has_pictures(root):
        raise UserError(f"There are no pictures to train on in {root}, apart from those left out. Add class folders.")
    raise listing.no_pictures(root)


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
