"""Reads one split from folders alone: one for each class, perhaps under view1..viewN."""

import posixpath
import re
from collections.abc import Collection, Sequence

from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs import listing, own_output, storage
from imaginefsl_jax.inputs.labelling import check_class_count, labelled_set, spelling_key
from imaginefsl_jax.inputs.layouts import doubts, segmentation
from imaginefsl_jax.inputs.layouts.found import Layout
from imaginefsl_jax.inputs.sources import FileSource, ViewSource

VIEW = re.compile(r"view[-_ ]?\d+", re.IGNORECASE)
# Labelling tools put untagged pictures here, and `predict` those that are none of the classes.
NO_LABEL = re.compile(r"_unknown|_?(no[-_ ]?labels?|un(labell?ed|tagged|sorted)([-_ ](images|data))?)", re.IGNORECASE)
_CLOSED = re.compile(r"(.+?)\.(zip|7z|rar|tar|tar\.gz|tgz|lnk)", re.IGNORECASE)


def set_aside(folder: str) -> dict[str, str]:
    """The subfolders that are neither classes nor splits, each with what it holds."""
    folders, files = listing.children(folder)
    aside = {name: "pictures without labels" for name in folders if NO_LABEL.fullmatch(name)}
    aside |= dict.fromkeys(segmentation.mask_folders(folders), "masks or annotations")
    if own_output.is_workdir(folder, files):
        aside |= {name: "output of imaginefsl" for name in folders if name in own_output.FOLDERS}
    return aside


def aside_notes(folder: str, aside: dict[str, str]) -> list[str]:
    return [
        f"Leaving out {storage.join(folder, name)}, which holds {what}."
        for name, what in sorted(aside.items())
        if listing.has_pictures(storage.join(folder, name))
    ]


def check_links(folder: str, paths: Sequence[str]) -> None:
    """Of links that lead nowhere, any could be a class or a split on a disk that is not mounted."""
    if paths:
        raise UserError(
            f"Cannot open {abridged(sorted(paths))} in {folder}: the link leads nowhere. "
            "Mount the disk that it points to, or remove the link."
        )


def read_classes(root: str, prefix: str, splits: Collection[str] = ()) -> Layout:
    """The folder `prefix` of `root` as a training split, without the folders of other `splits` that lie in it."""
    folder = storage.join(root, prefix).rstrip("/") or "/"
    folders, files = listing.children(folder)
    check_class_count(folders)
    views = sorted(filter(VIEW.fullmatch, folders), key=lambda name: listing.natural_order(name.lower()))
    if views and set(listing.filled_folders(folder)) <= set(views):
        return _read_views(root, [f"{prefix}{view}/" for view in views])
    found, aside = listing.survey(folder), set_aside(folder)
    paths, notes = found.pictures, found.left_out() + aside_notes(folder, aside)
    if skipped := {*aside, *splits}:
        paths = [path for path in paths if _class_of(path) not in skipped]
    if covers := segmentation.masks_among(paths):
        paths = [path for path in paths if path not in covers]
        notes.append(f"Leaving out {listing.counted(len(covers), 'mask')} in {folder}, such as {min(covers)}.")
    labels = [_class_of(path) for path in paths]
    names = sorted(set(labels) - {""})
    if paths:
        notes += _unread_classes(found, set(folders) - set(names) - skipped)
    if len(names) > 1:
        doubts.check_subfolders(folder, names, paths)
        doubts.check_masks(folder, names, paths)
    notes += doubts.check_class_names(folder, names, in_split=bool(prefix)) + _lookalikes(folder, names)
    closed = [name for name in files if (match := _CLOSED.fullmatch(name)) and match[1] not in folders]
    if closed and names:
        notes.append(f"Leaving out the archives and shortcuts in {folder}: {abridged(sorted(closed))}.")
    ids = [prefix + path for path in paths] if prefix else paths
    images = labelled_set(FileSource(root, ids), ids, labels, exact=True)
    return Layout("class folders" if names else "loose pictures", {"train": images}, notes=notes)


def _unread_classes(found: listing.Survey, empty: set[str]) -> list[str]:
    """A folder without pictures is left out, unless it has some that cannot be opened."""
    check_links(found.folder, [path for path in found.broken_links if _class_of(path) in empty or "/" not in path])
    if lost := {path: kind for path, kind in found.unsupported.items() if _class_of(path) in empty}:
        raise doubts.UnclearFolders(
            f"{found.folder} has no pictures that can be read in {abridged(sorted(set(map(_class_of, lost))))}: "
            + listing.not_supported(lost.values())
        )
    empty = empty - {path.partition("/")[0] for path in found.own_output}
    note = f"Leaving out these folders of {found.folder}, which have no pictures: {abridged(sorted(empty))}."
    return [note] if empty else []


def _lookalikes(folder: str, names: Sequence[str]) -> list[str]:
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in dict.fromkeys(map(listing.portable, names)):
        groups.setdefault(spelling_key(name), []).append(name)
    return [
        f"The folders {' and '.join(map(repr, group))} in {folder} are separate classes. Merge them if they are one."
        for group in groups.values()
        if len(group) > 1
    ]


def _read_views(root: str, prefixes: Sequence[str]) -> Layout:
    """Files with the same path under each view's folder show one caption, whatever their extensions."""
    captions: dict[str, list[str]] = {}
    notes = []
    for prefix in prefixes:
        found = listing.survey(storage.join(root, prefix))
        check_links(found.folder, [path for path in found.broken_links if "/" not in path])
        notes += found.left_out()
        for path in found.pictures:
            captions.setdefault(listing.portable(posixpath.splitext(path)[0]), []).append(prefix + path)
    keys = sorted(captions)
    files = [captions[key] for key in keys]
    if incomplete := [paths[0] for paths in files if len(paths) < len(prefixes)]:
        notes.append(
            f"{len(incomplete)} of {len(files)} captions in {root} lack some of the {len(prefixes)} views, such as "
            f"{incomplete[0]}. They use the views they have."
        )
    ids, labels = [paths[0] for paths in files], [_class_of(key) for key in keys]
    return Layout(
        "view folders", {"train": labelled_set(ViewSource(root, files), ids, labels, exact=True)}, notes=notes
    )


def _class_of(path: str) -> str:
    folder, slash, _ = path.partition("/")
    return folder if slash else ""
