"""The field's eleven benchmark sets and ImageNet's four test sets: their aliases, prompts and class names."""

import dataclasses
import functools
from collections.abc import Sequence

from imaginefsl_jax.class_matching import name_key
from imaginefsl_jax.disk.resources import asset

DEFAULT_TEMPLATE = "a photo of a {}."


@dataclasses.dataclass(frozen=True)
class KnownSet:
    name: str
    aliases: tuple[str, ...] = ()  # of its folder, its CoOp split file and its TFDS entry
    image_root: str = ""  # within its folder in CoOp's layout
    template: str = DEFAULT_TEMPLATE
    test_only: bool = False

    def classes(self) -> dict[str, str]:
        """Each label as the set is distributed, with its name. A test set may use only some of them."""
        return class_table("imagenet" if self.test_only else self.name)


KNOWN_SETS = {
    known.name: known
    for known in (
        KnownSet("imagenet", ("imagenet2012",)),
        KnownSet("caltech101", (), "101_ObjectCategories"),
        KnownSet("oxford_pets", ("oxford_iiit_pet",), "images", "a photo of a {}, a type of pet."),
        KnownSet("stanford_cars", ("cars196",)),
        KnownSet("oxford_flowers", ("oxford_flowers102", "flowers102"), "jpg", "a photo of a {}, a type of flower."),
        KnownSet("food101", (), "images", "a photo of {}, a type of food."),
        KnownSet("fgvc_aircraft", (), "images", "a photo of a {}, a type of aircraft."),
        KnownSet("sun397", (), "SUN397"),
        KnownSet("dtd", ("DescribableTextures",), "images", "{} texture."),
        KnownSet("eurosat", (), "2750", "a centered satellite photo of {}."),
        KnownSet("ucf101", (), "UCF-101-midframes", "a photo of a person doing {}."),
        KnownSet("imagenet_v2", ("imagenetv2-matched-frequency-format-val",), test_only=True),
        KnownSet("imagenet_sketch", test_only=True),
        KnownSet("imagenet_a", ("imagenet-adversarial",), test_only=True),
        KnownSet("imagenet_r", ("imagenet-rendition",), test_only=True),
    )
}
_ENOUGH_CLASSES = 10


def by_alias(alias: str) -> KnownSet | None:
    key = name_key(alias)
    return next((known for known in KNOWN_SETS.values() if key in map(name_key, (known.name, *known.aliases))), None)


def by_classes(classes: Sequence[str]) -> KnownSet | None:
    """The set that at least ten of `classes`, and nine in ten, belong to."""
    if len(classes) < _ENOUGH_CLASSES:
        return None
    keys = [name_key(label) for label in classes]
    for known in KNOWN_SETS.values():
        # ImageNet is known by its ids alone: its names include most pets and many everyday things.
        table = known.classes() if known.name == "imagenet" or known.test_only else names_by_key(known.name)
        if sum(key in table for key in keys) >= max(_ENOUGH_CLASSES, 0.9 * len(keys)):
            return known
    return None


def is_benchmark(known: KnownSet, classes: Sequence[str], *, named: bool) -> bool:
    """Whether a set with these classes is `known` itself, and not a user's own pictures of some of its classes.

    `named` says that its folder has the benchmark's name, and then half of the classes are enough.
    """
    keys, count = set(map(name_key, classes)), len(known.classes())
    if known.name == "imagenet" or known.test_only:  # Nobody's own folders have these ids, and some sets use a fifth.
        return keys <= known.classes().keys() and (named or len(keys) >= 0.9 * count)
    if named and len(keys) == count and all(key.isdecimal() for key in keys):
        return True
    shared = len(keys & names_by_key(known.name).keys())
    return shared >= 0.9 * len(keys) and shared >= (0.5 if named else 0.9) * count


@functools.cache
def class_table(name: str) -> dict[str, str]:
    lines = asset("classes", f"{name}.tsv").read_text(encoding="utf-8").splitlines()
    return dict(line.split("\t") for line in lines)


@functools.cache
def names_by_key(name: str) -> dict[str, str]:
    """A known set's names, under the keys of both its labels and its names."""
    return {name_key(text): shown for label, shown in KNOWN_SETS[name].classes().items() for text in (shown, label)}
