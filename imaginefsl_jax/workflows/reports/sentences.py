"""The sentences that the summaries of several jobs share."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from imaginefsl_jax.config.commands import command
from imaginefsl_jax.inputs.listing import counted

# These stand in a command for a folder that only the user knows.
PHOTOS, NEW_PICTURES = "PHOTOS", "NEW_PICTURES"
NOT_MEASURED = "Its accuracy was not measured. The evaluate job scores it on other labelled pictures."


def next_step(purpose: str, job: str, settings: Mapping[str, Any], workdir: str | None = None) -> str:
    return f"Next, {purpose}:\n  {command(job, settings, workdir)}"


def label_next(model: str, **settings: Any) -> str:
    inputs = {"model": model, "images": NEW_PICTURES}
    return next_step(f"label pictures, with their folder in place of {NEW_PICTURES}", "predict", inputs | settings)


def learn_next(purpose: str, job: str, settings: Mapping[str, Any]) -> str:
    purpose = f"{purpose}, where {PHOTOS} has a folder of pictures for each class"
    return next_step(purpose, job, {"data.root": PHOTOS, **settings})


def file_of(results: Mapping[str, Any], name: str) -> str:
    return os.path.join(results["workdir"], name)


def counted_classes(count: int) -> str:
    return f"{count:,} class{'es' * (count != 1)}"


def training_length(results: Mapping[str, Any]) -> str:
    return f"{counted(results['steps'], 'step')} with batches of {results['batch_size']:,}"


def scores(results: Mapping[str, Any]) -> Iterator[str]:
    """The accuracies of a classifier on towers."""
    tested = counted(results["num_test"], "test picture") + " of the base classes" * ("harmonic_mean" in results)
    for prefix, pictures in (("validation_", "the validation pictures"), ("", tested)):
        if (accuracy := results.get(f"{prefix}accuracy")) is not None:
            zero_shot = results.get(f"{prefix}zero_shot_accuracy")
            beside = "" if zero_shot is None else f", against {zero_shot:.1f}% from the class names alone (zero-shot)"
            yield f"Accuracy on {pictures} is {accuracy:.1f}%{beside}."
    if "harmonic_mean" in results:
        new, mean = results["new_accuracy"], results["harmonic_mean"]
        yield f"On the new classes it is {new:.1f}%, for a harmonic mean of {mean:.1f}%."
    for root, target in results.get("targets", {}).items():
        yield f"Accuracy on {root} is {target['accuracy']:.1f}%."


def model_and_report(results: Mapping[str, Any]) -> Iterator[str]:
    yield f"The model is in {results['workdir']}"
    yield f"The report is {file_of(results, 'report.html')}"
