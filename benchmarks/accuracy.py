"""The figures of docs/instant.md: shots are drawn from `train`, and each result is scored on `test`.

python -m benchmarks.accuracy FOLDER_OF_SETS SET [SET ...] [--draws 10] [--only shots unlabelled]
"""

import argparse
import collections
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.stored_features import Pictures, Solved, StoredSet, open_stored
from imaginefsl_jax.evaluation.scores import Scores, class_weights
from imaginefsl_jax.image_set import ImageSet
from imaginefsl_jax.methods.suggestions import choose

Figures = Iterator[tuple[str, float]]


def accuracy(predicted: np.ndarray, test: Pictures) -> float:
    """The mean over the classes."""
    return float(100 * class_weights(test.labels) @ (predicted == test.labels))


def tested(model: Solved) -> float:
    return accuracy(model.classes[model.logits(model.data.test).argmax(1)], model.data.test)


def honesty(model: Solved, case: str) -> Figures:
    test = model.data.test
    probabilities, images = softmax(model.logits(test), axis=1), model.held_out.images
    labelled = ImageSet.from_source(images.source, test.labels, images.classes)
    scores = Scores(labelled, probabilities.argmax(1), probabilities.max(1))
    yield case, scores.mean_class_accuracy
    yield f"{case}, calibration error", scores.calibration_error()
    if interval := model.held_out.summary().get("leave_one_out_interval"):
        yield f"{case}, interval holds", 100 * (interval[0] <= scores.mean_class_accuracy <= interval[1] + 1e-9)


def shots(data: StoredSet, strangers: Pictures, seed: int) -> Figures:
    yield "names alone", accuracy((data.embeddings(data.test)[0] @ data.text.T).argmax(1), data.test)
    for count in (1, 4, 16):
        drawn = data.train[data.shots(count, seed)]
        yield from honesty(Solved(data, drawn), f"{count} shots")
        yield f"{count} shots, no names", tested(Solved(data, drawn, named=False))
        for tower, (ours, theirs) in enumerate(zip(data.embeddings(drawn), data.embeddings(data.test), strict=True)):
            regression = LogisticRegression(C=100, max_iter=300, class_weight="balanced").fit(ours, drawn.labels)
            yield f"{count} shots, regression on tower {tower + 1}", accuracy(regression.predict(theirs), data.test)


def unequal(data: StoredSet, strangers: Pictures, seed: int) -> Figures:
    classes, many = len(data.text), data.shots(16, seed)
    many = many[np.isin(data.train.labels[many], np.random.default_rng(seed).permutation(classes)[: classes // 2])]
    for count in (3, 1):
        few = data.shots(count, seed)
        yield from honesty(Solved(data, data.train[np.union1d(few, many)]), f"{count} and 16 shots")
        yield f"{count} and 16 shots, cut to the few", tested(Solved(data, data.train[few]))


def unlabelled(data: StoredSet, strangers: Pictures, seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    for count in (1, 4):
        rows = data.shots(count, seed)
        rest = data.train[rng.permutation(np.setdiff1d(np.arange(len(data.train)), rows))]
        first, second = (rest.labels == label for label in rng.permutation(len(data.text))[:2])
        half = np.arange(min(len(rest), len(strangers)))
        dumps = {
            "the rest": rest,
            "two classes": rest[first | second],
            "90% from one": rest[first] + rest[np.flatnonzero(~first)[: max(1, first.sum() // 9)]],
            "half strangers": rest[half] + strangers[half],
        }
        without = tested(Solved(data, data.train[rows]))
        for name, dump in dumps.items():
            yield f"{count} shots, gain from {name}", tested(Solved(data, data.train[rows], dump=dump)) - without


def unknown(data: StoredSet, strangers: Pictures, seed: int) -> Figures:
    drawn, classes = data.train[data.shots(4, seed)], len(data.text)
    own, other = Solved(data, drawn).familiarity(data.test, strangers)
    yield "own pictures flagged", 100 * np.mean(own < 0)
    yield "another set's flagged", 100 * np.mean(other < 0)
    seen = np.random.default_rng(seed).permutation(classes)[round(0.3 * classes) :]
    (familiarity,) = Solved(data, drawn[np.isin(drawn.labels, seen)]).familiarity(data.test)
    yield "unseen classes, area under the curve", 100 * roc_auc_score(np.isin(data.test.labels, seen), familiarity)


def wrong_labels(data: StoredSet, strangers: Pictures, seed: int) -> Figures:
    drawn, rng, classes = data.train[data.shots(8, seed)], np.random.default_rng(seed), len(data.text)
    swapped = rng.permutation(len(drawn))[: round(0.05 * len(drawn))]
    drawn.labels[swapped] = (drawn.labels[swapped] + rng.integers(1, classes, len(swapped))) % classes
    top = Solved(data, drawn).held_out.most_suspect_first()[: 2 * len(swapped)]
    yield "swapped labels found", 100 * np.isin(swapped, top).mean()


def suggestions(data: StoredSet, strangers: Pictures, seed: int) -> Figures:
    """A class that gets no label cannot be predicted, and a label spent on a stranger is lost."""
    rng, count = np.random.default_rng(seed), 3 * len(data.text)
    own = data.train[rng.permutation(len(data.train))[: min(len(data.train) * 2 // 3, 2 * len(strangers))]]
    for name, dump in (("clean", own), ("a third strangers", own + strangers[np.arange(len(own) // 2)])):
        for way, rows in (
            ("suggested", choose(data.looks(dump), count)),
            ("random", rng.permutation(len(dump))[:count]),
        ):
            yield f"{way}, {name}", tested(Solved(data, own[rows[rows < len(own)]]))


TRIALS = {trial.__name__: trial for trial in (shots, unequal, unlabelled, unknown, wrong_labels, suggestions)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+", help="at least two: a set's strangers come from the others in turn")
    parser.add_argument("--features", type=Path, default=Path("runs/features"))
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=TRIALS, default=list(TRIALS))
    arguments = parser.parse_args()
    sets = {name: open_stored(arguments.folder / name, arguments.features / f"{name}.npz") for name in arguments.sets}
    for trial in arguments.only:
        figures = collections.defaultdict(lambda: collections.defaultdict(list))
        for name, data in sets.items():
            others = [other.train for other in sets.values() if other is not data]
            for seed in range(arguments.draws):
                other = others[seed % len(others)]
                strangers = other[np.random.default_rng(seed).permutation(len(other))]
                for figure, value in TRIALS[trial](data, strangers, seed):
                    figures[figure][name].append(value)
        for figure, by_set in figures.items():
            means = {name: np.mean(values) for name, values in by_set.items()}
            means["mean"] = np.mean(list(means.values()))
            print(json.dumps({"figure": figure} | {name: round(mean, 1) for name, mean in means.items()}), flush=True)


if __name__ == "__main__":
    main()
