"""The last words of a command."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from imaginefsl_jax.errors import abridged
from imaginefsl_jax.inputs.listing import counted


def summary(results: Mapping[str, Any]) -> str:
    """Sentences for a job that fits, scores or labels. For any other, a line for each plain value in its results."""
    if "zero_shot_accuracy" in results:
        page = os.path.join(results["workdir"], "report.html")
        lines = [*_of_fit(results), *_of_scores(results), f"The report is {page}"]
    elif "num_predicted" in results:
        lines = [*_of_predictions(results)]
    elif "num_suggested" in results:
        lines = [
            f"Chose {counted(results['num_suggested'])} to label next, listed in {results['suggestions']}",
            f"See them in {results['contact_sheet']}",
        ]
    else:
        plain = {key: value for key, value in results.items() if isinstance(value, str | int | float)}
        return "\n".join(f"{key}: {round(v, 4) if isinstance(v, float) else v}" for key, v in plain.items())
    if unreadable := results.get("unreadable"):
        lines.append(f"Warning: {counted(len(unreadable))} could not be read: {abridged(unreadable, 3)}")
    if results.get("warning"):
        lines.append(f"Warning: {results['warning']}")
    return "\n".join(lines)


def _of_fit(results: Mapping[str, Any]) -> Iterator[str]:
    if "num_train" not in results:
        return
    classes = f"{len(results['classes']):,} classes" if results.get("classes") else "the classes"
    generated = f" and {results['num_synthetic']:,} generated" if results.get("num_synthetic") else ""
    yield f"Learned {classes} from {counted(results['num_train'])}{generated}. The model is in {results['workdir']}"
    if (estimate := results.get("leave_one_out_accuracy")) is not None:
        interval = results.get("leave_one_out_interval")
        within = " (90% interval: {:.0f}% to {:.0f}%)".format(*interval) if interval else ""
        yield f"Its accuracy is estimated at {estimate:.1f}%{within}, by holding out each training picture."
        if unmeasured := results.get("unmeasured_classes"):
            yield f"That leaves out the classes with too few pictures: {abridged(unmeasured)}."
    elif results.get("accuracy") is None and results.get("validation_accuracy") is None:
        yield "Its accuracy was not measured. Add a test/ folder beside train/ to measure it."


def _of_scores(results: Mapping[str, Any]) -> Iterator[str]:
    for prefix, pictures in (
        ("validation_", "the validation pictures"),
        ("", counted(results["num_test"], "test picture")),
    ):
        if (accuracy := results.get(f"{prefix}accuracy")) is not None:
            zero_shot = results.get(f"{prefix}zero_shot_accuracy")
            beside = "" if zero_shot is None else f", against {zero_shot:.1f}% from the class names alone (zero-shot)"
            yield f"Accuracy on {pictures} is {accuracy:.1f}%{beside}."
    if "harmonic_mean" in results:
        yield "On the new classes it is {new_accuracy:.1f}%, for a harmonic mean of {harmonic_mean:.1f}%.".format(
            **results
        )
    for root, scores in results.get("targets", {}).items():
        yield f"Accuracy on {root} is {scores['accuracy']:.1f}%."


def _of_predictions(results: Mapping[str, Any]) -> Iterator[str]:
    yield f"Labelled {counted(results['num_predicted'])}, listed in {results['predictions']}"
    if results.get("num_unknown"):
        yield f"Marked {results['num_unknown']:,} of them as unknown: none of the classes."
    if "sorted" in results:
        yield f"The sorted copies are in {results['sorted']}"
    if "report" in results:
        yield f"The report is {results['report']}"
