"""What speaks against taking folders as classes."""

import collections
import posixpath
import re
from collections.abc import Sequence

from imaginefsl_jax.class_matching import name_key
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs import storage
from imaginefsl_jax.inputs.layouts.segmentation import PICTURE_FOLDER
from imaginefsl_jax.inputs.layouts.split_names import split_in, split_meant

REMEDY = "Put the pictures in one folder for each class, or list them in a CSV with the headings path,label."
_PART = re.compile(
    r"((?:.*[-_ ])?(?:fold|split|archive|images?|imgs?|data|dataset)|.*(?:part|batch|shard|chunk))"
    r"[-_ (]*\d+\)?(?:.?of.?\d+)?"
)
# Subfolders that many classes may have, and that nobody takes for classes: dates, counters and kinds of file.
_NEUTRAL = re.compile(
    r"(19|20)\d\d([-_. ]?\d\d){0,2}|(part|batch|day|view|cam|camera|session|take|video|clip)[-_ ]?\d+"
    r"|images?|imgs?|photos|pictures|frames|jpe?g|png|raw|originals?|edited|old|new|misc|others?|extra|more|dcim"
)


class UnclearFolders(UserError):
    """The folders do not say what the classes are. A table may, and pretraining needs none."""


def check_class_names(folder: str, names: Sequence[str], *, in_split: bool) -> list[str]:
    """Refuses names of splits and of parts, and returns a note on any class that merely could be a split."""
    mentions = {name: split_in(name) for name in names if split_in(name)[0]}
    plain = [name for name in mentions if split_meant(name)]
    rests = collections.Counter(rest for _, rest in mentions.values())
    paired = [name for name, (_, rest) in mentions.items() if rests[rest] > 1]  # train_cats and test_cats
    if paired and (not in_split or len(paired) == len(names)):
        raise UnclearFolders(
            f"The folders {abridged(paired)} in {folder} are named like splits, so they are not taken as classes. "
            "Arrange the pictures as train/<class>/ and test/<class>/, or rename the folders if they are classes."
        )
    for name in plain:
        # Trains are vehicles, and `valid` may stand against `invalid`.
        natural = name.lower() == "train" or any(other != name and name_key(other).endswith("valid") for other in names)
        if not (natural or in_split or len(names) == 1):
            raise UnclearFolders(
                f"{storage.join(folder, name)} is named like a split, but has no folders for the classes beside it. "
                "Sort its pictures into such folders or move it elsewhere. If it is a class, rename it."
            )
    parts = {name: match[1] for name in names if (match := _PART.fullmatch(name.lower()))}
    stems = collections.Counter(parts.values())
    pieces = [name for name in names if stems[parts.get(name, "")] > 1 or PICTURE_FOLDER.fullmatch(name)]
    if pieces and len(names) > 1:
        raise UnclearFolders(f"{folder} has {abridged(pieces)}, named like parts of a set and not classes. {REMEDY}")
    if plain and len(names) > 1:
        return [f"Reading {abridged(plain)} in {folder} as a class, not as a split."]
    return []


def check_masks(folder: str, names: Sequence[str], paths: Sequence[str]) -> None:
    """`masks` may be a class, but hardly if each of its files has the name of a picture in another folder."""
    for name in (name for name in names if name.lower() in ("masks", "labels", "gt")):
        stems: dict[bool, set[str]] = {True: set(), False: set()}
        for path in paths:
            stems[path.startswith(f"{name}/")].add(
                posixpath.splitext(posixpath.basename(path))[0].removesuffix("_mask")
            )
        if stems[True] <= stems[False]:
            raise UnclearFolders(
                f"{storage.join(folder, name)} seems to hold the masks of the other pictures. "
                "Move it elsewhere, or rename it if it is a class."
            )


def check_subfolders(folder: str, names: Sequence[str], paths: Sequence[str]) -> None:
    """Refuses folders whose subfolders look more like the classes, or like splits, than they do themselves."""
    branches = collections.Counter(tuple(path.split("/", 2)[:2]) for path in paths if path.count("/") > 1)
    keys = {name_key(name) for name in names}
    owners, repeats = collections.defaultdict(set), collections.defaultdict(list)
    for outer, inner in branches:
        if name_key(inner) == name_key(outer):  # as unzipping leaves it
            continue
        if not _NEUTRAL.fullmatch(inner.lower()):
            owners[inner.lower()].add(outer)
        if name_key(inner) in keys:
            repeats[outer].append(inner)
    for outer, inners in repeats.items():
        if len(inners) > 1 or split_meant(outer):
            raise UnclearFolders(
                f"{storage.join(folder, outer)} holds {abridged(inners)}, like the folders beside it, so it is not a "
                "class. Move it elsewhere, or make it the test/ folder of the data root."
            )
    splits = [f"{outer}/{inner}" for outer, inner in branches if split_meant(inner)]
    if len(splits) > 1 or any(split_meant(path.split("/")[1]) != "train" for path in splits):
        raise UnclearFolders(
            f"The folders of {folder} have splits inside them ({abridged(splits, 4)}). Arrange the pictures as "
            "train/<class>/ and test/<class>/ or, if each folder is a set of its own, give one as the root."
        )
    shared = sorted(inner for inner, outers in owners.items() if len(outers) >= max(2, len(names) / 2))
    nested = sum(count for (_, inner), count in branches.items() if inner.lower() in shared)
    if shared and len(owners) > 1 and 2 * nested >= len(paths):
        raise UnclearFolders(
            f"The folders {abridged(names, 4)} in {folder} have the same subfolders ({abridged(shared, 4)}), so either "
            f"could be the classes. {REMEDY}"
        )
