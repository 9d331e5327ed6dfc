"""Decides which folders of a data root are its splits."""

from collections.abc import Sequence

from imaginefsl_jax.class_matching import name_key
from imaginefsl_jax.errors import UserError, abridged
from imaginefsl_jax.inputs import listing, storage
from imaginefsl_jax.inputs.layouts.doubts import UnclearFolders
from imaginefsl_jax.inputs.layouts.split_names import split_in, split_meant, split_named


def find_splits(root: str, folders: Sequence[str]) -> dict[str, str]:
    """The folder of each split among `folders`, which hold pictures. "" stands for the root itself."""
    roles = {name: split for name in folders if (split := split_in(name)[0])}
    inner = {name: listing.filled_folders(storage.join(root, name)) for name in roles}
    keys = {name: set(map(name_key, subfolders)) for name, subfolders in inner.items()}
    training = [name for name, split in roles.items() if split == "train"]
    held_out = [name for name in roles if name not in training]

    siblings = {name_key(name) for name in folders if name not in held_out}
    beside = [name for name in held_out if keys[name] & siblings and not any(keys[name] & keys[t] for t in training)]
    if beside and len(siblings) > 1:  # test/ was added beside the class folders.
        return {"train": ""} | _one_each(root, {name: roles[name] for name in beside})

    # `toy_train` and `test tube` are classes; `cars_train` and `cars_test` are splits.
    def fellows(name: str) -> list[str]:
        return [
            other
            for other in held_out
            if split_in(name)[1] == split_in(other)[1]
            or keys[name] & keys[other]
            or (inner[name] and split_meant(other))
        ]

    if training := [name for name in training if fellows(name) or _is_lone_split(root, name, folders, inner[name])]:
        chosen = [*training, *(other for name in training for other in fellows(name))]
        splits = _one_each(root, {name: roles[name] for name in chosen})
        if "train" not in splits:
            raise UnclearFolders(
                f"Any of {abridged(training)} in {root} could be the training split. Merge them into train/."
            )
        return splits
    if len(held_out) == len(folders) > 1 and all(inner.values()):
        raise UnclearFolders(f"{root} has {abridged(folders)} but no train/. Give one of them as the root.")
    return {"train": ""}


def _is_lone_split(root: str, name: str, folders: Sequence[str], inner: Sequence[str]) -> bool:
    """Whether train/ is a split although no val/ or test/ has pictures. It may be a class, beside bus/ and car/."""
    others = [other for other in folders if split_in(other)[0] != "train"]
    if not split_meant(name) or not others:
        return bool(split_meant(name) or split_named(name) and len(folders) == 1) and bool(inner)
    if len(inner) < 2 or _has_own_pictures(storage.join(root, name)):
        return False
    if len(others) == 1 and not _has_own_pictures(storage.join(root, others[0])):
        return True
    raise UnclearFolders(
        f"{storage.join(root, name)} has folders of its own ({abridged(inner, 4)}) and lies beside "
        f"{abridged(others, 4)}. If it is the training split, give it as the root. If it is a class, rename it."
    )


def _one_each(root: str, roles: dict[str, str]) -> dict[str, str]:
    """`test` goes before `test2`. Between `test1` and `test2` there is no telling, and neither is taken."""
    splits = {}
    for split in ("train", "val", "test"):
        names = [name for name in roles if roles[name] == split]
        usual = [name for name in names if split_named(name)]
        if len(usual) > 1:
            raise UserError(f"Both {usual[0]} and {usual[1]} in {root} could be the {split} split. Rename or move one.")
        if usual or len(names) == 1:
            splits[split] = (usual or names)[0]
    return splits


def _has_own_pictures(folder: str) -> bool:
    return bool(listing.pictures_among(folder, listing.children(folder)[1], warn=False))
