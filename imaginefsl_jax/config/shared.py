"""The settings that several configs share."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax.setting import COUNT, DROP_RATE, NOT_NEGATIVE, POSITIVE, SHARE, Range, Setting

DEFAULT_CLIP = "timm/vit_base_patch16_clip_224.openai"
# What `instant` and zero-shot prediction use unless they are told otherwise. The paper's methods keep the paper's CLIP.
BEST_CLIP, BEST_TOWERS = "timm/ViT-B-16-SigLIP2", ("facebook/dinov2-small",)
UNKNOWN_SHARE = 0.05  # of the classes' own pictures that are taken for none of the classes
CROP_SHARE = Range(least=0.001, most=1)


def settings(job: str, **keys: Any) -> ConfigDict:
    """The config of `job`, a key of `jobs.WORKFLOWS`. A key's value is a `Setting`, a plain value or a dict."""
    seed = Setting(0, "Decides every random choice.", Range(least=0, most=2**30))
    return ConfigDict({"job": job, "name": job, "seed": seed, **keys})


def automatic(kind: type) -> Any:
    """A setting that the job works out unless the user gives it."""
    return Setting(kind)


def precision_setting() -> Setting:
    choices = ("auto", "float32", "bfloat16", "float16")
    return Setting(
        "auto",
        "The number type of the arithmetic. 16 bits are faster where the device has them, and auto chooses.",
        choices,
    )


def clip_setting() -> Setting:
    return Setting(DEFAULT_CLIP, "The picture-and-text model: a Hugging Face id, a folder or a weights file.")


def moved_clip_setting() -> Setting:
    return Setting("", "Where the model's frozen weights are, if they have moved.")


def unknown_share_setting() -> Setting:
    meaning = "The share of the classes' own pictures that may be marked unknown. More catches more strangers."
    return Setting(UNKNOWN_SHARE, meaning, DROP_RATE)


def moved_towers_setting() -> Setting:
    return Setting((), "Where the weights of the model's picture-only towers are, in order, if they have moved.")


def model_setting(optional: bool = False) -> Setting:
    return Setting("", "The workdir of a run, or its model/ folder.", place=1, optional=optional)


def shots_setting(allowed: Range) -> Setting:
    return Setting(int, "The pictures of each class to learn from. Unset, all are used.", allowed)


def method_setting(method: str) -> Setting:
    return Setting(method, "The method that runs. To use another one, choose its job.")


def steps_setting() -> Setting:
    return Setting(int, "The training steps, in place of epochs.", COUNT)


def warmup_setting(share: float) -> Setting:
    return Setting(share, "The share of the steps over which the learning rate rises.", SHARE)


def cache_setting() -> Setting:
    return Setting(True, "Keeps the pictures' frozen features in your cache folder, so that each is encoded once.")


def label_column_setting() -> Setting:
    return Setting("", "For pictures listed in a table, the column with the labels. Unset, it is detected.")


def templates_setting() -> Setting:
    return Setting(
        "", 'The prompts: one such as "a photo of a {}.", a text file of them, or ensemble for a bundled list.'
    )


def drop_path_setting(rate: float) -> Setting:
    return Setting(rate, "The chance that training skips a block for an example.", DROP_RATE)


def weight_decay_setting(decay: float) -> Setting:
    return Setting(decay, "The strength of weight decay.", NOT_NEGATIVE)


def loop_settings(checkpoint_every: int, log_every: int = 10) -> dict[str, Any]:
    """The keys that every training job has."""
    return {
        "precision": precision_setting(),
        "chunk_size": Setting(int, "The examples that a device takes at once. Set it if memory runs out.", COUNT),
        "checkpoint_every": Setting(checkpoint_every, "The steps between checkpoints.", COUNT),
        "log_every": Setting(log_every, "The steps between rows of metrics.jsonl.", COUNT),
    }


def few_shot_settings(method: str, **keys: Any) -> ConfigDict:
    """The config of a few-shot method: what all of them take, and its own keys."""
    data = {
        "root": Setting(
            "",
            "The labelled pictures: a folder with a folder for each class, a table of paths and labels, or "
            "tfds:NAME from TensorFlow Datasets.",
            place=1,
        ),
        "label_column": label_column_setting(),
        "shots": shots_setting(NOT_NEGATIVE),
        "val_shots": Setting(
            int,
            "The validation pictures of each class to use. Unset, as many as data.shots up to 4, or all without it.",
            NOT_NEGATIVE,
        ),
        "synthetic": Setting("", "Generated pictures to learn from as well, such as a workdir of synthesize."),
        "names": Setting("", "A file of names for the prompts, for classes whose labels are not plain words."),
        "templates": templates_setting(),
        "descriptions": Setting("", "A JSON file with sentences about each class, which join its prompts."),
        "targets": Setting((), "More labelled sets to score the model on."),
    }
    common = {
        "method": method_setting(method),
        "data": data,
        "clip": clip_setting(),
        "precision": precision_setting(),
        "framing": Setting(
            "auto",
            "Whether the model sees the whole picture or its central square. With auto it sees the whole, except "
            "for the paper's methods and baselines on recognised benchmarks.",
            ("auto", "whole", "centre"),
        ),
        "cache": cache_setting(),
        "base_to_new": Setting(
            False, "Learns only the first half of the classes (base), and scores them and the rest (new) apart."
        ),
    }
    return settings("few_shot", **common | keys)


def training_settings(
    learning_rate: float, epochs: int, search: Mapping[str, Any], weight_decay: float = 1e-4
) -> dict[str, Any]:
    """The keys of a few-shot method that trains. `search` lists the values to try for some of them."""
    switches = {
        "enabled": Setting(
            search.get("enabled", False),
            "Tries the values in the search lists, and keeps the model that is best on the validation pictures.",
        ),
        "exhaustive": Setting(
            search.get("exhaustive", True), "Runs every trial to its end, instead of stopping the worse ones early."
        ),
    }
    return loop_settings(checkpoint_every=200) | {
        "pretrained": Setting(
            "", "The workdir of a pretraining run to start from. Unset, training starts from random weights."
        ),
        "steps": steps_setting(),
        "epochs": Setting(epochs, "The passes over the pictures, each of at least 20 steps.", COUNT),
        "batch_size": Setting(
            int,
            "The pictures in a step. Unset, 32, or the paper's 128 from 2,560 pictures up (1,280 with generated ones).",
            COUNT,
        ),
        "learning_rate": Setting(learning_rate, "The highest learning rate.", NOT_NEGATIVE),
        "weight_decay": weight_decay_setting(weight_decay),
        "real_weight": _real_weight_setting(),
        "augment": Setting(True, "Flips and recolours the pictures. Turn it off where that changes their class."),
        "smallest_crop": Setting(
            float, "The least share of a picture in a crop. Unset, 0.6, or 0.08 with generated pictures.", CROP_SHARE
        ),
        "search": {**search, **switches},
    }


def lora_settings() -> dict[str, Any]:
    return {
        "lora_rank": Setting(16, "The rank of LoRA's updates to the attention.", COUNT),
        "lora_alpha": Setting(32.0, "LoRA's updates are multiplied by this and divided by their rank.", POSITIVE),
        "lora_dropout": Setting(0.1, "The dropout on the inputs of LoRA's updates.", DROP_RATE),
    }


def closed_form_settings(method: str, *chosen: str, **explained: str) -> ConfigDict:
    """The config of a baseline without training.

    Its own keys, given by name or as KEY=meaning, are picked on the validation pictures unless the user sets them.
    """
    own = {
        key: Setting(float, f"{meaning} Unset, it is chosen on the validation pictures.".strip(), POSITIVE)
        for key, meaning in (dict.fromkeys(chosen, "") | explained).items()
    }
    crops = Setting(10, "The random crops of each picture to learn from.", Range(least=0, most=1000))
    return few_shot_settings(method, crops=crops, real_weight=_real_weight_setting(), **own)


def base_set_settings(epochs: int, batch_size: str, learning_rate: str) -> dict[str, Any]:
    """The keys of every way to pretrain the adapter. The two texts say what those settings are when unset."""
    return loop_settings(checkpoint_every=500) | {
        "data": {
            "root": Setting("", "The base set. Without one, fractals stand in.", place=1, optional=True),
            "label_column": label_column_setting(),
            "fractal_categories": Setting(1000, "The number of fractals that stand in.", COUNT),
        },
        "clip": clip_setting(),
        "steps": steps_setting(),
        "epochs": Setting(epochs, "The passes over the base set.", COUNT),
        "batch_size": Setting(int, f"The examples in a step. Unset, {batch_size}.", COUNT),
        "learning_rate": Setting(float, f"The highest learning rate. Unset, {learning_rate}.", NOT_NEGATIVE),
    }


def pretraining_settings(
    method: str, *, pooling: str, unset: tuple[str, str] = ("the method's own",) * 2, **keys: Any
) -> ConfigDict:
    """The config of another way to pretrain the adapter. `unset` describes its batch size and its learning rate."""
    common: dict[str, Any] = base_set_settings(100, *unset) | {
        "method": method_setting(method),
        "adapter": adapter_settings(pooling),
        "warmup": warmup_setting(0.05),
        "weight_decay": weight_decay_setting(0.05),
    }
    for key, value in keys.items():
        if isinstance(common.get(key), Setting) and isinstance(value, int | float | str):
            common[key].set(value)
        else:
            common[key] = value
    return settings("homdino", **common)


def teacher_settings(momentum: float) -> dict[str, Any]:
    """The keys of a pretraining method with an averaged teacher and prototypes."""
    return {
        "heads": {
            "hidden": Setting(1024, "The width of the heads' hidden layers.", COUNT),
            "bottleneck": Setting(256, "The width of the layer before the prototypes.", COUNT),
            "prototypes": Setting(4096, "The number of prototypes.", Range(least=2)),
        },
        "teacher_momentum": Setting(momentum, "The share of the teacher that a step keeps. It rises to 1.", SHARE),
        "mim_weight": Setting(1.0, "The weight of the loss on hidden patches (masked image modelling).", NOT_NEGATIVE),
    }


def adapter_settings(pooling: str = "") -> dict[str, Any]:
    """Unset, these follow the pretrained adapter or else the paper."""
    return {
        "depth": Setting(int, "The adapter's blocks. Unset, the pretrained adapter's, or else the paper's.", COUNT),
        "pooling": Setting(
            pooling,
            "How a picture's features become one vector: hom for HoM, cls for CLS alone, or another in "
            "docs/baselines.md. Unset, as in the pretrained adapter, or else hom.",
        ),
    }


def _real_weight_setting() -> Setting:
    return Setting(0.8, "The real pictures' share of the loss, beside generated ones.", SHARE)
