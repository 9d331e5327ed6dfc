"""The summaries of the jobs that generate fractals and train a network on them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax.inputs.listing import counted
from imaginefsl_jax.workflows.reports.sentences import (
    NOT_MEASURED,
    counted_classes,
    file_of,
    label_next,
    learn_next,
    next_step,
    training_length,
)


def of_fractals(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    origin = (
        f"read from {config.parameters}"
        if config.parameters
        else f"found among {counted(results['candidates'], 'candidate')}"
    )
    fractals = counted(results["categories"], f"{results['dimensions']}D fractal")
    yield f"Drew {counted(results['images'])} of {fractals}, {origin}."
    yield f"The pictures are in {file_of(results, 'images')}"
    yield f"See a sample in {file_of(results, 'contact_sheet.png')}"
    yield _pretrain_next(results)


def of_pretraining(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    yield f"Pretrained {_training(results, config.data.root or 'new fractals')}."
    if "loss" in results:
        guess = math.log(results["num_classes"])
        yield f"The last loss was {results['loss']:.3f} nats, where an even guess has {guess:.3f}."
    yield f"The network is in {results['workdir']}"
    yield learn_next("fine-tune it", "ofdb_finetune", {"pretrained": results["workdir"]})


def of_fine_tuning(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    yield f"Trained {_training(results, config.data.root)}, starting from {config.pretrained or 'random weights'}."
    if "val_accuracy" in results:
        yield f"Accuracy on {counted(results['num_val'], 'validation picture')} is {results['val_accuracy']:.1f}%."
    if "accuracy" in results:
        yield f"Accuracy on {counted(results['num_test'], 'test picture')} is {results['accuracy']:.1f}%."
    elif "val_accuracy" not in results:
        yield NOT_MEASURED
    yield f"The model is in {results['workdir']}"
    yield label_next(results["workdir"])


def of_pruning(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"Scored {counted(results['scored'], 'fractal')} with the network {config.model}, and kept the "
        f"{results['easy']:,} easiest and the {results['hard']:,} hardest."
    )
    yield f"The mean error (EL2N) is {results['el2n']:.3f}, on a scale from 0 to {math.sqrt(2):.3f}."
    yield f"Each fractal's score is in {file_of(results, 'el2n.csv')}"
    yield _pretrain_next(results)


def _training(results: Mapping[str, Any], source: str) -> str:
    classes = counted_classes(results["num_classes"])
    return f"a network of {results['parameters']:,} weights on {classes} from {source} for {training_length(results)}"


def _pretrain_next(results: Mapping[str, Any]) -> str:
    return next_step("pretrain a network on these fractals", "ofdb_pretrain", {"data.root": results["workdir"]})
