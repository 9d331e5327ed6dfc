"""Reads a tree of folders that no index describes: through its wrappers, split by split."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from imaginefsl_jax.errors import abridged
from imaginefsl_jax.inputs import listing, own_output, packed, storage
from imaginefsl_jax.inputs.labelling import check_class_count, labelled_set
from imaginefsl_jax.inputs.layouts import doubts, folders, segmentation, tables, unread
from imaginefsl_jax.inputs.layouts.arbitration import folders_or_table
from imaginefsl_jax.inputs.layouts.found import Layout
from imaginefsl_jax.inputs.layouts.split_folders import find_splits
from imaginefsl_jax.inputs.layouts.split_names import split_meant
from imaginefsl_jax.inputs.sources import FileSource

_DEEPEST_WRAPPER = 16


def levels(folder: str) -> Iterator[str]:
    """The folder, and then each lone subfolder that holds the whole set, as unzipping leaves it."""
    for _ in range(_DEEPEST_WRAPPER):
        yield folder
        if not (inner := _wrapped(folder)):
            return
        folder = storage.join(folder, inner)


def read_tree(trail: Sequence[str], label_column: str) -> Layout:
    """The splits under the last of the `levels` of a root."""
    layout = folders_or_table(functools.partial(_read_splits, trail, label_column), trail, label_column)
    if layout.kind == "class folders" and len(layout.splits) == 1:
        said = " ".join(layout.notes)
        if lists := [path for folder in trail for path in unread.split_lists(folder) if path not in said]:
            layout.notes.append(
                f"{abridged(lists, 3)} is not read, so all {len(layout.splits['train']):,} pictures are for training. "
                "To keep its splits, list the pictures in a CSV with the headings path,label,split."
            )
    if tables.KIND not in layout.kind and layout.splits["train"].classes[1:]:
        layout.notes += [note for folder in trail for note in unread.other_tables(folder)]
    return layout


def read_loose(root: str) -> Layout:
    """The pictures of a tree, or of its training split, without labels."""
    *_, folder = levels(root)
    filled = _filled(folder)
    training = [name for name in filled if split_meant(name) == "train"]
    skipped = {name for name, what in folders.set_aside(folder).items() if "without labels" not in what}
    skipped |= {name for name in filled if training and split_meant(name) in ("val", "test")}
    found = listing.survey(folder)
    covers = segmentation.masks_among(found.pictures)
    paths = [path for path in found.pictures if path.partition("/")[0] not in skipped and path not in covers]
    notes = found.left_out()
    if rest := sorted(set(found.pictures) - set(paths)):
        notes.append(f"Leaving out {len(rest):,} masks and held-out pictures in {folder}, such as {rest[0]}.")
    images = labelled_set(FileSource(folder, paths), paths, [""] * len(paths))
    return Layout("loose pictures", {"train": images}, notes=notes)


def _filled(folder: str) -> list[str]:
    aside = folders.set_aside(folder)
    return [name for name in listing.filled_folders(folder) if name not in aside]


def _wrapped(folder: str) -> str | None:
    names, files = listing.children(folder)
    check_class_count(names)
    if _is_generated(names, files):
        return "images"
    filled = _filled(folder)
    # A cover picture or a contact sheet may lie beside a wrapper; more than that is a set of loose pictures.
    if len(filled) > 1 or len(listing.pictures_among(folder, files, warn=False)) > 3:
        return None
    if not filled:  # The workdir of a pack or a generated set may have been zipped too.
        inner = listing.children(storage.join(folder, names[0])) if len(names) == 1 else ([], [])
        return names[0] if _is_generated(*inner) or packed.INDEX in inner[1] else None
    if folders.VIEW.fullmatch(filled[0]):
        return None
    inner_folder = storage.join(folder, filled[0])
    return filled[0] if listing.filled_folders(inner_folder) or tables.tables_in(inner_folder) else None


def _is_generated(names: Sequence[str], files: Sequence[str]) -> bool:
    """Whether a folder is the workdir of a generated set, whose other folders hold rejects and previews."""
    return "config.json" in files and "images" in names


def _read_splits(trail: Sequence[str], label_column: str) -> Layout:
    root = trail[-1]
    names = find_splits(root, _filled(root))
    notes = [note for folder in trail[:-1] for note in _beside(folder, trail)]
    if names["train"]:
        places = [storage.join(root, name) for name in names.values()]
        notes += _beside(root, places)
        train = _read_split(root, names["train"], "train", label_column)
        kind = "split folders" if train.kind == "class folders" else f"split folders with {train.kind}"
    else:
        train = folders.read_classes(root, "", set(names.values()) - {""})
        kind = " beside ".join([train.kind, *filter(None, [" and ".join(f"{n}/" for n in names.values() if n)])])
    layout = Layout(kind, train.splits, notes=notes + train.notes)
    if len(names) > 1 and not train.splits["train"].classes:
        raise doubts.UnclearFolders(
            f"{storage.join(root, names['train'])} has no class folders. Put the pictures of each split in one folder "
            "for each class, or list paths and labels in train.csv and test.csv."
        )
    for split in ("val", "test"):
        if split in names:
            part = _read_split(root, names[split], split, label_column)
            layout.notes += part.notes
            if (images := part.splits.get(split) or part.splits.get("train")) and images.classes:
                layout.splits[split] = images
            else:
                hints = [] if part.kind == tables.KIND else unread.label_lists(storage.join(root, names[split]))
                note = f"Leaving out the {split} split of {root}, which has no labelled pictures."
                layout.notes.append(" ".join([note, *hints]))
    return layout


def _beside(folder: str, used: Sequence[str]) -> list[str]:
    """What is left out of a folder that holds the splits, or a wrapper."""
    names, files = listing.children(folder)
    if _is_generated(names, files) and own_output.is_workdir(folder, files):
        return []
    folders.check_links(folder, listing.broken_links(folder, files))
    aside = folders.set_aside(folder)
    notes = folders.aside_notes(folder, aside)
    if others := [name for name in _filled(folder) if storage.join(folder, name) not in used]:
        notes.append(f"Leaving out these folders of {folder}, which are not train, val or test: {abridged(others)}.")
    for name in sorted(set(names) - set(listing.filled_folders(folder)) - set(aside)):
        inner = storage.join(folder, name)
        if own_output.is_workdir_or_model(inner, listing.children(inner)[1]):
            notes += [f"Leaving out output of imaginefsl in {folder}: {name}."] * (inner not in used)
        else:
            notes += listing.survey(inner).left_out()
    if loose := listing.pictures_among(folder, files, warn=False):
        notes.append(f"Leaving out {listing.counted(len(loose), 'loose picture')} in {folder}, such as {min(loose)}.")
    return notes


def _read_split(root: str, name: str, split: str, label_column: str) -> Layout:
    trail = [storage.join(root, name)]
    prefix, inner = f"{name}/", _filled(trail[0])
    # `train/train/` and `train/images/` are wrappers. Any other lone folder is the split's only class.
    if len(inner) == 1 and (inner[0] == name or segmentation.PICTURE_FOLDER.fullmatch(inner[0])):
        prefix += f"{inner[0]}/"
        trail.append(storage.join(trail[0], inner[0]))

    def read_folders() -> Layout:
        layout = folders.read_classes(root, prefix)
        layout.notes += _beside(trail[0], trail) if trail[1:] else []
        return layout

    layout = folders_or_table(read_folders, trail, label_column, split)
    if layout.kind == tables.KIND:  # Its paths start at the table, and ids start at the root.
        for key, images in layout.splits.items():
            start = len(storage.join(root, ""))
            ids = [images.source.name(record, 0) for record in images.records.tolist()]
            ids = [path[start:] if path.startswith(trail[0]) else path for path in ids]
            layout.splits[key] = dataclasses.replace(images, ids=ids)
    return layout
