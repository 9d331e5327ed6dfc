"""The `quickstart` job: the real jobs, at a small size, on handwritten digits that scikit-learn ships."""

import copy
import io
import logging
from typing import Any

import msgspec
import numpy as np
from etils import epath
from ml_collections import ConfigDict
from PIL import Image

from imaginefsl_jax import hosts
from imaginefsl_jax.backbones.loading import load_clip
from imaginefsl_jax.config import load_config
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.disk.files import write_atomic
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.workflows import pretrain_adapter
from imaginefsl_jax.workflows.few_shot.fit import solve
from imaginefsl_jax.workflows.few_shot.problem import Problem
from imaginefsl_jax.workflows.run_record import RECORD, read_record
from imaginefsl_jax.workflows.workdir import open_run

_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
# Pictures of each digit. The base set's two views are two different pictures of one digit, as of one caption.
_PARTS = {"base/view1": 40, "base/view2": 40, "few_shot/train": 32, "few_shot/test": 30}
_PAIRS = 4  # in a step of pretraining, where one costs as much as 35 pictures in a step of fine-tuning
_logger = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | None) -> dict[str, Any]:
    if config.data.root or config.pretrained:
        raise UserError("The quickstart brings its own data and adapter. For yours, use --config=instant or finetune.")
    clip = load_clip(config.clip, config.precision)
    with open_run(config, workdir, {"clip": clip}, notes={"clip": msgspec.to_builtins(clip.identity)}) as job:
        results = job.results
        if results is None:
            job.reserve("report.html", "shots.csv")
            if hosts.is_leader():
                _write_digits(job.path / "digits")
            hosts.wait_for_all()
            _logger.info("Step 1 of 2: pretraining the adapter with HoM-DINO.")
            pretrain_adapter.run(_pretraining(config, job.path), str(job.path / "pretrain"))
            _logger.info("Step 2 of 2: fine-tuning on %s pictures of each digit.", config.data.shots or "all")
            fine_tuning = copy.deepcopy(config)
            fine_tuning.data.root = str(job.path / "digits" / "few_shot")
            fine_tuning.pretrained = str(job.path / "pretrain")
            results = job.finish(solve(Problem(fine_tuning), job))
    _logger.info("Zero-shot CLIP: %.1f%%    Few-shot: %.1f%%", results["zero_shot_accuracy"], results["accuracy"])
    return results


def _pretraining(config: ConfigDict, folder: epath.Path) -> ConfigDict:
    shared = {key: config[key] for key in ("seed", "clip", "precision", "adapter.depth", "adapter.pooling")}
    # A run this short needs a higher rate than the paper's 135,600 steps.
    brief = {"steps": config.pretrain_steps, "learning_rate": 1e-4, "log_every": 5}
    if (folder / "pretrain" / RECORD).exists():  # It may have begun on other devices, or in another release.
        batch_size = read_record(folder / "pretrain")["settings"]["batch_size"]
    else:
        batch_size = sharding.fit_batch_size(None, _PAIRS)
    data = {"data.root": str(folder / "digits" / "base"), "batch_size": batch_size}
    return load_config("homdino", shared | brief | data)


def _write_digits(folder: epath.Path) -> None:
    from sklearn.datasets import load_digits

    digits = load_digits()
    rng = np.random.default_rng(0)
    for label, name in enumerate(_NAMES):
        pictures = iter(rng.permutation(digits.images[digits.target == label]))
        for part, count in _PARTS.items():
            for number in range(count):
                encoded = io.BytesIO()
                Image.fromarray(np.uint8(255 - next(pictures) * 255 / 16)).save(encoded, "PNG")
                write_atomic(folder / part / name / f"{number:02}.png", encoded.getvalue())
