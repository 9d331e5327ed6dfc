"""Which split the name of a folder, a file or a cell stands for."""

import functools
import re

_SPLITS = {"train": "train|training", "val": "val|valid|validation|dev", "test": "test|testing"}
_FILLER = r"(?:[-_ ]?(?:set|data|images|labels|split))?"
_WIDER = {
    "train": "train|training|trainval",
    "val": "val|valid|validation|validate|dev|eval|evaluation",
    "test": "tests?|testing|holdout|heldout",
}
_NOISE = "sets?|data|dataset|images?|imgs?|pictures|photos|files|labels?|split|fold|part|public|private|old|new|final"
_NOISE += "|extra|copy|backup|aug|augmented|small|full|all|my|raw|cropped|resized|and|[a-z]"


def split_named(name: str) -> str | None:
    """Which of "train", "val" and "test" is meant by a name such as `Train`, `valid`, `test_set` or `seg_train`."""
    text = name.strip().lower()
    return next((split for split, words in _SPLITS.items() if re.fullmatch(rf"(\w+_)?({words}){_FILLER}", text)), None)


@functools.lru_cache(4096)
def split_in(name: str) -> tuple[str | None, str]:
    """The split that a word of `name` stands for, and its other words that say something.

    `test1`, `PublicTest` and `train_v2` have no other words; `cars_train` and `test tube` do.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    found, rest = None, []
    for word in re.findall(r"[^\W\d_]+", re.sub(r"(hold|held)[-_ ]out", r"\1out", spaced)):
        splits = [split for split, words in _WIDER.items() if re.fullmatch(f"({words})(set|data|images)?", word)]
        if splits:
            found = found or splits[0]
        elif not re.fullmatch(_NOISE, word):
            rest.append(word)
    return found, " ".join(rest)


def split_meant(name: str) -> str | None:
    """The split of a name that says nothing else, such as `test1` but not `blood_test`."""
    split, rest = split_in(name)
    return None if rest else split
