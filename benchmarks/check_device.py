"""The whole check of a GPU in under ten minutes: is it right, and how fast is it?

    python -m benchmarks.check_device [--minutes 9] [any option of benchmarks.run]

First, side by side and on random networks of the real shapes, it holds the device's gradients and features to float32's
and its augmentation to the CPU's, and runs and resumes jobs. The time that is left goes to `benchmarks.run`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import run
from benchmarks.workload import Workload

BATCH = 8
# bfloat16 keeps three digits, so results differ by a percent or two. A wrong kernel differs by far more.
LARGEST_ERROR = 0.05
# The default pooling's cube root is so steep at zero that it magnifies rounding: see benchmarks.gradient_error.
LARGEST_ERROR_WITH_CUBE_ROOT = 0.25
# A warp may read the neighbouring pixel where a position rounds the other way.
LARGEST_SHARE_OF_PIXELS = 0.01
# The sizes that differ from CLIP's ViT-B/16. Towers that are trained through have two blocks, to compile quickly.
TOWERS: dict[str, dict[str, int]] = {
    "clip": {"depth": 2},
    "clip_text": {"depth": 2},
    "siglip": {},
    "siglip_text": {"depth": 2, "width": 768, "heads": 12, "hidden": 3072},
    "dinov2": {"patch": 14, "width": 384, "heads": 6, "hidden": 1536},
}
# Each is a function's name and its arguments. `hom2` has no cube root, and so shows smaller faults.
SIDE_BY_SIDE = (
    "gradients homdino",
    "gradients finetune_lora",
    "gradients finetune_lora hom2",
    "gradients ofdb_pretrain",
    "towers",
    "augmentation",
    "jobs",
    "resuming",
)
DETERMINISTIC = "--xla_gpu_deterministic_ops=true"


def _settings(work: Workload, job: str) -> dict:
    on_clip = {"clip": work.clip, "data.root": work.labelled, "adapter.depth": 1}
    own = {"network.depth": 2, "data.categories": 16} if job == "ofdb_pretrain" else on_clip
    return own | {"batch_size": BATCH, "steps": 3, "precision": work.precision}


def _close_to_float32(what: str, ours: Any, exact: Any, largest: float = LARGEST_ERROR) -> str:
    import optax

    error = float(optax.tree.norm(optax.tree.sub(ours, exact)) / optax.tree.norm(exact))
    finding = f"{what} is {error:.2%} from float32's"
    assert error < largest, finding
    return finding


def gradients(work: Workload, job: str, pooling: str = "") -> str:
    import jax

    from benchmarks.capture import built_training
    from imaginefsl_jax.devices import sharding
    from imaginefsl_jax.training.step import start

    settings = _settings(work, job) | ({"adapter.pooling": pooling} if pooling else {})

    def at(precision: str) -> dict:
        (method,), batches, size = built_training(job, settings | {"precision": precision})
        step, state, frozen = start(method, size, chunk_size=size)
        batch = sharding.shard_rows(next(batches(0, sharding.host_rows(size))))
        batch = step.prepare(state, frozen, batch, np.uint32(0), np.int32(0))
        return jax.jit(step.gradients)(state, frozen, batch, np.int32(0))[0]

    largest = LARGEST_ERROR if pooling or job == "ofdb_pretrain" else LARGEST_ERROR_WITH_CUBE_ROOT
    return _close_to_float32("the gradient", at(work.precision), at("float32"), largest)


def towers(work: Workload) -> str:
    """The default pair of `instant`."""
    from imaginefsl_jax.evaluation.encoder import open_encoder
    from imaginefsl_jax.evaluation.inference import collect_outputs, compiled
    from imaginefsl_jax.inputs.datasets import open_images

    images = open_images(work.labelled).spread(BATCH)

    def at(precision: str) -> dict:
        encoder = open_encoder(str(work.folder / "siglip"), [str(work.folder / "dinov2")], precision, cache=False)
        siglip, dinov2 = (
            collect_outputs(compiled(type(backbone.image).__call__, backbone.image), images, **encoder.options())
            for backbone in encoder.backbones
        )
        text = encoder.embed_prompts([[f"a photo of a {name}."] for name in images.classes])
        return {"SigLIP 2": siglip[:, 1:], "its pooling": siglip[:, 0], "its text": text, "DINOv2": dinov2}

    ours, exact = at(work.precision), at("float32")
    return "; ".join(_close_to_float32(name, ours[name], exact[name]) for name in exact)


def augmentation(work: Workload) -> str:
    import jax
    from PIL import Image

    from imaginefsl_jax.augment import deit, recipes

    images = np.stack([Image.open(path).resize((224, 224)) for path in sorted(work.labelled.rglob("*.jpg"))[:64]])

    def every_recipe(images: jax.Array) -> list[jax.Array]:
        keys = jax.random.split(jax.random.key(0), len(images))
        return [
            recipes.dino_views(keys[::2], images.reshape(-1, 2, *images.shape[1:])),
            recipes.few_shot(keys, images),
            deit.deit(keys, images, np.full((len(images), 2), 224), deit.DeitRecipe()),
        ]

    here, cpu = (jax.jit(every_recipe)(jax.device_put(images, jax.devices(kind)[0])) for kind in (None, "cpu"))
    share = max((abs(np.float32(a) - np.float32(b)) > 4).mean() for a, b in zip(here, cpu, strict=True))
    assert share < LARGEST_SHARE_OF_PIXELS, f"{share:.1%} of the pixels differ from the CPU's"
    return f"{share:.2%} of the pixels differ from the CPU's"


def jobs(work: Workload) -> str:
    import imaginefsl_jax

    pretrained = imaginefsl_jax.run("homdino", _settings(work, "homdino"), work.folder / "pretrained")["workdir"]
    methods = {
        "instant": {"clip": work.folder / "siglip", "towers": [str(work.folder / "dinov2")]},
        "finetune": {"clip": work.clip, "pretrained": pretrained, "steps": 3, "batch_size": BATCH},
    }
    for method, settings in methods.items():
        shared = {"cache": False, "shots": 2, "precision": work.precision}
        model = imaginefsl_jax.FewShotClassifier.fit(work.labelled, method, **shared, **settings)
        np.testing.assert_allclose(model.predict_proba(work.labelled / "class0").sum(1), 1, rtol=1e-3)
    return "homdino, finetune, instant and predict ran"


def resuming(work: Workload) -> str:
    import imaginefsl_jax
    from imaginefsl_jax.models.model_store import load_model

    settings, workdir = _settings(work, "homdino") | {"checkpoint_every": 2}, work.folder / "resumed"
    straight = load_model(imaginefsl_jax.run("homdino", settings, workdir)["workdir"]).fingerprint()
    for lost in ("model", "checkpoints/3"):
        shutil.rmtree(workdir / lost)
    resumed = load_model(imaginefsl_jax.run("homdino", settings, workdir)["workdir"]).fingerprint()
    assert resumed == straight, "the resumed run ends with other weights"
    return f"with {DETERMINISTIC}, the resumed run ends with the same weights"


def inputs(work: Workload) -> str:
    import jax

    from benchmarks import random_clip
    from imaginefsl_jax.backbones.image_tower import ImageTowerConfig
    from imaginefsl_jax.backbones.text_tower import TextTowerConfig

    work.write_pictures()
    clip, siglip, dinov2 = (ImageTowerConfig(**TOWERS[name]) for name in ("clip", "siglip", "dinov2"))
    texts = [TextTowerConfig(random_clip.VOCABULARY, **TOWERS[name]) for name in ("clip_text", "siglip_text")]
    random_clip.write_random_clip(work.clip, clip, texts[0])
    random_clip.write_random_siglip(work.folder / "siglip", siglip, texts[1])
    random_clip.write_random_dinov2(work.folder / "dinov2", dinov2)
    return f"written for {jax.devices()[0].device_kind} with JAX {jax.__version__}"


CHECKS: dict[str, Any] = {check.__name__: check for check in (inputs, gradients, towers, augmentation, jobs, resuming)}


def _check_all(folder: Path, precision: str, deadline: float) -> bool:
    def started(name: str) -> subprocess.Popen:
        command = [sys.executable, "-m", "benchmarks.check_device", "--precision", precision]
        command += ["--check", str(folder), *name.split()]
        # Or else the first process would take most of a card's memory.
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        if name == "resuming":
            environment["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {DETERMINISTIC}"
        with (folder / f"{name}.txt").open("w") as log:
            return subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def passed(name: str, process: subprocess.Popen) -> bool:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            print(f"FAILED {name}: out of time", flush=True)
            return False
        lines = (folder / f"{name}.txt").read_text().splitlines()
        verdict, shown = ("FAILED", lines[-15:]) if process.returncode else ("ok", lines[-1:])
        print(f"{verdict} {name}:", "\n".join(shown), flush=True)
        return not process.returncode

    if not passed("inputs", started("inputs")):
        return False
    processes = {name: started(name) for name in SIDE_BY_SIDE}
    return all([passed(name, process) for name, process in processes.items()])  # noqa: C419  (each one reports)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--precision", default="auto", choices=("auto", "float32", "bfloat16", "float16"))
    parser.add_argument("--check", nargs="+", help=argparse.SUPPRESS)
    options, for_benchmark = parser.parse_known_args()
    if options.check:
        folder, name, *arguments = options.check
        print(CHECKS[name](Workload(Path(folder), False, options.precision, 0), *arguments))
        return 0
    deadline = time.monotonic() + 60 * options.minutes
    with tempfile.TemporaryDirectory() as folder:
        right = _check_all(Path(folder), options.precision, deadline)
    left = (deadline - time.monotonic()) / 60
    timing = ["--no-compile", "--seconds", "3", "--minutes", str(left), "--precision", options.precision]
    return run.main([*timing, *for_benchmark]) or int(not right)


if __name__ == "__main__":
    sys.exit(main())
