"""The summaries of ImagineFSL's other jobs, from generating pictures to the paper's tables and figures."""

from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax.config import user_settings
from imaginefsl_jax.config.commands import command
from imaginefsl_jax.inputs.listing import counted
from imaginefsl_jax.workflows.reports.sentences import (
    counted_classes,
    file_of,
    learn_next,
    model_and_report,
    next_step,
    scores,
    training_length,
)

_FIGURES = {
    "attention": "where each adapter looks",
    "features": "the histograms of the adapter's features",
    "shots": "accuracy against the number of shots",
}


def of_quickstart(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"Pretrained an adapter for {counted(config.pretrain_steps, 'step')}, then fine-tuned it on "
        f"{counted(results['num_train'])} of handwritten digits (few-shot)."
    )
    yield from scores(results)
    yield from model_and_report(results)
    yield learn_next("make a classifier of your own", "instant", {})


def of_synthesis(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    folder, classes = results["workdir"], counted_classes(results["classes"])
    if config.dry_run:
        calls = [f"{n:,} for {key.removeprefix('calls_for_')}" for key, n in results.items() if "calls_for_" in key]
        yield (
            f"For {classes} from {config.classes}, a run would draw {counted(results['images'])} and make "
            f"{counted(results['llm_calls'], 'call')} to a language model"
            + (f": {', '.join(calls)}." if results["llm_calls"] else ".")
        )
        yield next_step("run it", "synthesize", user_settings(config) | {"dry_run": False}, folder)
        return
    yield (
        f"Finished {classes} from {config.classes} up to the stage {config.until}, with "
        f"{counted(results['captions'], 'caption')} and {counted(results['images'])}."
    )
    if "agreement" in results:
        yield (
            f"CLIP gives {results['agreement']:.1f}% of a class's pictures to that class, on average. The filter set "
            f"aside {results['set_aside']:,} more. See each class in {file_of(results, 'review')}"
        )
    yield f"The files are in {folder}"
    if results["classes_left"]:
        yield f"The other shards have {counted_classes(results['classes_left'])} left to finish."
    elif not results["images"]:
        purpose = "edit the texts there if you like, and draw the pictures"
        yield next_step(purpose, "synthesize", user_settings(config) | {"until": "filter"}, folder)
    else:
        yield learn_next("learn from these and your own", "finetune", {"data.synthetic": folder})
        if config.views > 1:
            yield f"Or first pretrain an adapter on them:\n  {command('homdino', {'data.root': folder})}"


def of_pack(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    folder, pictures = results["workdir"], results["num_pictures"]
    yield f"Packed {counted(pictures)} from {config.data.root} into {counted(results['num_shards'], 'file')}."
    yield f"The pack is in {folder}"
    job = "homdino" if pictures > results["num_images"] else "instant"  # Only a base set has several views.
    yield next_step("give it to a job in place of the pictures, for example", job, {"data.root": folder})


def of_pretraining(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    base_set = config.data.root or counted(config.data.fractal_categories, "generated fractal")
    yield f"Pretrained an adapter on {base_set} for {training_length(results)}."
    if "loss" in results:
        yield f"The last loss was {results['loss']:.3f}. Only fine-tuning shows how good the adapter is."
    if "train_accuracy" in results:
        yield f"Accuracy on the last training batch was {results['train_accuracy']:.1f}%."
    if "teacher_information" in results:
        yield (
            f"The teacher's targets carry {results['teacher_information']:.3f} nats about a picture, where a "
            "collapsed run has almost 0."
        )
    yield f"The adapter is in {results['workdir']}"
    job = "ablations/finetune_text" if config.get("method") == "homdino_text" else "finetune"
    yield learn_next("fine-tune it", job, {"pretrained": results["workdir"]})


def of_table(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    yield f"Ran {config.method} on {config.data.root} for the table above, which is also {file_of(results, 'table.md')}"
    yield f"Each run has its model and its report in {file_of(results, 'SET/shotsK-seedS')}"
    yield next_step(f"draw {_FIGURES['shots']}", "figures", {"tables": (results["workdir"],)})


def of_figures(config: ConfigDict, results: Mapping[str, Any]) -> Iterator[str]:
    yield f"Read {', '.join([*config.models, *config.tables])}."
    yield from (f"Drew {shown} in {results[name]}" for name, shown in _FIGURES.items() if name in results)
    if config.format == "png":
        for_print = user_settings(config) | {"format": "pdf"}
        yield next_step("if they are for print, draw them as PDF", "figures", for_print, results["workdir"])
