"""The summaries of the jobs that fit, score, apply and export a classifier."""

from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax.config import user_settings
from imaginefsl_jax.errors import abridged
from imaginefsl_jax.inputs.listing import counted
from imaginefsl_jax.workflows.reports.sentences import (
    NOT_MEASURED,
    PHOTOS,
    counted_classes,
    file_of,
    label_next,
    model_and_report,
    next_step,
    scores,
)


def of_fit(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    data, sources = config.data, []
    if results["num_train"]:
        layout = f" ({results['layout']})" if results.get("layout") else ""
        sources.append(f"{counted(results['num_train'])} in {data.root}{layout}")
    if results.get("num_synthetic"):
        sources.append(f"{counted(results['num_synthetic'], 'generated picture')} in {data.synthetic}")
    if results.get("unlabelled_weight"):
        sources.append(f"the unlabelled pictures in {data.unlabelled}")
    classes = counted_classes(len(results["classes"])) if results.get("classes") else "the classes"
    yield f"Learned {classes} from {' and '.join(sources)}."
    if results.get("unlabelled_weight") == 0:
        yield f"The unlabelled pictures in {data.unlabelled} were not used, since they seemed unlikely to help."
    yield from _estimate(results)
    yield from scores(results)
    yield from model_and_report(results)
    yield label_next(results["workdir"])


def _estimate(results: Mapping[str, Any]) -> Iterator[str]:
    if (estimate := results.get("leave_one_out_accuracy")) is not None:
        interval = results.get("leave_one_out_interval")
        within = " (90% interval: {:.0f}% to {:.0f}%)".format(*interval) if interval else ""
        yield f"Its accuracy is estimated at {estimate:.1f}%{within}, by holding out each training picture."
        if unmeasured := results.get("unmeasured_classes"):
            yield f"That leaves out the classes with too few pictures: {abridged(unmeasured)}."
    elif results.get("accuracy") is None and results.get("validation_accuracy") is None:
        yield NOT_MEASURED


def of_evaluation(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    yield f"Scored the model {config.model} on {config.data.root}."
    yield from scores(results)
    yield f"The report is {file_of(results, 'report.html')}"
    yield label_next(config.model, clip=config.clip, towers=config.towers)


def of_predictions(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    judge = f"with the model {config.model}" if config.model else "by the class names alone"
    yield f"Labelled {counted(results['num_predicted'])} from {config.images} {judge}."
    if results.get("num_unknown"):
        yield f"Marked {results['num_unknown']:,} of them as unknown: none of the classes."
    yield f"The labels are in {results['predictions']}"
    if "report" in results:
        yield f"The report is {results['report']}"
    if "sorted" in results:
        yield f"The sorted copies are in {results['sorted']}"
        purpose = "move any mistakes to the right folders, and learn from the result"
        yield next_step(purpose, "instant", {"data.root": results["sorted"]} | _chosen_towers(config))
    else:
        sorting = user_settings(config) | {"sort": True}
        yield next_step("copy each picture into a folder for its class", "predict", sorting, results["workdir"])


def of_suggestions(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    yield f"Chose {counted(results['num_suggested'])} from {config.images} to label next."
    yield f"They are listed in {results['suggestions']}"
    yield f"See them in {results['contact_sheet']}"
    among = ", beside those that you have labelled" if config.model else ""
    purpose = f"copy each to {PHOTOS}/ITS_CLASS/{among}, and learn from that folder"
    yield next_step(purpose, "instant", {"data.root": PHOTOS} | _chosen_towers(config))


def _chosen_towers(config: ConfigDict) -> dict[str, Any]:
    """Beside a model, these settings only say where its own towers have moved."""
    return {} if config.model else {"clip": config.clip, "towers": config.towers}


def of_export(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    folder, files = results["workdir"], results["files"]
    yield f"Wrote the model {config.model} in the format {config.format}: {abridged(files)}."
    if agreement := results.get("agreement"):
        yield (
            f"It gives the model's own label to {agreement['same_label']:.1f}% of {counted(agreement['pictures'])}, "
            f"and agrees on whether {agreement['same_unknown']:.1f}% are unknown. The largest difference in a "
            f"probability (0 to 1) is {agreement['largest_difference']:.2g}."
        )
    elif config.format == "onnx":
        yield "It was not compared with the model. For that, add --config.images=FOLDER and choose a new workdir."
    yield f"The files are in {folder}"
    onnx, network, clip = (file_of(results, name) for name in ("classifier.onnx", "network.pth", "clip"))
    python = {
        "torch": f"import sys; sys.path.append({folder!r})\n"
        f"from imaginefsl_torch import Classifier; model = Classifier.load({folder!r})",
        "onnx": f"import onnxruntime; session = onnxruntime.InferenceSession({onnx!r})",
        "timm": f"import torch; weights = torch.load({network!r}, weights_only=True)['model']",
        "transformers": f"from transformers import CLIPModel; model = CLIPModel.from_pretrained({clip!r})",
    }
    if config.format in python:  # It is not indented, since Python would refuse that.
        yield f"Next, open it in Python:\n{python[config.format]}"
    elif config.format == "standalone":
        yield label_next(folder)
    else:
        yield "Next, give them to the authors' code, as docs/export.md describes."
