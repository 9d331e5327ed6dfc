"""The whole check of a GPU in under ten minutes: is it right, and how fast is it?

    python -m benchmarks.check_device [--minutes 9] [any option of benchmarks.run]

First, side by side and on networks of the real shapes but two blocks, it holds the device's gradients to float32's and
its augmentation to the CPU's, and runs jobs from start to end. The time that is left goes to `benchmarks.run`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import run
from benchmarks.workload import Workload

BATCH = 8
# bfloat16 keeps three digits, so gradients differ by a percent or two. A wrong kernel differs by far more.
LARGEST_GRADIENT_ERROR = 0.05
# A warp may read the neighbouring pixel where a position rounds the other way.
LARGEST_SHARE_OF_PIXELS = 0.01
TRAINING_JOBS = ("homdino", "finetune_lora", "ofdb_pretrain")


def _settings(work: Workload, job: str) -> dict:
    # Without the cube root, whose steepness at zero would turn rounding into a difference of 8%.
    on_clip = {"clip": work.clip, "data.root": work.labelled, "adapter.depth": 1, "adapter.pooling": "hom2"}
    own = {"network.depth": 2, "data.categories": 16} if job == "ofdb_pretrain" else on_clip
    return own | {"batch_size": BATCH, "steps": 3}


def gradients(work: Workload, job: str) -> str:
    import jax
    import optax

    from benchmarks.capture import built_training
    from imaginefsl_jax.devices import sharding
    from imaginefsl_jax.training.step import start

    def at(precision: str) -> dict:
        (method,), batches, size = built_training(job, _settings(work, job) | {"precision": precision})
        step, state, frozen = start(method, size, chunk_size=size)
        batch = sharding.shard_rows(next(batches(0, sharding.host_rows(size))))
        batch = step.prepare(state, frozen, batch, np.uint32(0), np.int32(0))
        return jax.jit(step.gradients)(state, frozen, batch, np.int32(0))[0]

    ours, exact = at("auto"), at("float32")
    error = float(optax.tree.norm(optax.tree.sub(ours, exact)) / optax.tree.norm(exact))
    assert error < LARGEST_GRADIENT_ERROR, f"the gradient is {error:.1%} from float32's"
    return f"the gradient is {error:.2%} from float32's"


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
    shared = {"clip": work.clip, "cache": False, "shots": 2}
    tuning = {"pretrained": pretrained, "steps": 3, "batch_size": BATCH}
    for method, settings in (("instant", shared), ("finetune", shared | tuning)):
        model = imaginefsl_jax.FewShotClassifier.fit(work.labelled, method, **settings)
        np.testing.assert_allclose(model.predict_proba(work.labelled / "class0").sum(1), 1, rtol=1e-3)
    return "homdino, finetune, instant and predict ran"


def inputs(work: Workload) -> str:
    import jax

    from benchmarks.random_clip import VOCABULARY, write_random_clip
    from imaginefsl_jax.backbones.image_tower import ImageTowerConfig
    from imaginefsl_jax.backbones.text_tower import TextTowerConfig

    work.write_pictures()
    write_random_clip(work.clip, ImageTowerConfig(depth=2), TextTowerConfig(vocabulary=VOCABULARY, depth=2))
    return f"written for {jax.devices()[0].device_kind} with JAX {jax.__version__}"


def _check_all(folder: Path, deadline: float) -> bool:
    def started(name: str) -> subprocess.Popen:
        command = [sys.executable, "-m", "benchmarks.check_device", "--check", str(folder), *name.split()]
        # Or else the first process would take most of a card's memory.
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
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
    names = [*(f"gradients {job}" for job in TRAINING_JOBS), "augmentation", "jobs"]
    processes = {name: started(name) for name in names}
    return all([passed(name, process) for name, process in processes.items()])  # noqa: C419  (each one reports)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--check", nargs="+", help=argparse.SUPPRESS)
    options, for_benchmark = parser.parse_known_args()
    if options.check:
        folder, name, *arguments = options.check
        check = {"inputs": inputs, "gradients": gradients, "augmentation": augmentation, "jobs": jobs}[name]
        print(check(Workload(Path(folder), False, "auto", 0), *arguments))
        return 0
    deadline = time.monotonic() + 60 * options.minutes
    with tempfile.TemporaryDirectory() as folder:
        right = _check_all(Path(folder), deadline)
    left = (deadline - time.monotonic()) / 60
    return run.main(["--no-compile", "--seconds", "3", "--minutes", str(left), *for_benchmark]) or int(not right)


if __name__ == "__main__":
    sys.exit(main())
