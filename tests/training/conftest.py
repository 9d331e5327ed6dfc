import pytest
import tiny

from imaginefsl_jax import jobs


@pytest.fixture(scope="session")
def pretraining(tiny_clip, tmp_path_factory):
    """The settings of a tiny homdino run."""
    root = tmp_path_factory.mktemp("base")
    for view in (1, 2, 3):
        tiny.write_classes(root / f"view{view}", 3, seed=view)
    sizes = {"heads.hidden": 16, "heads.bottleneck": 8, "heads.prototypes": 32, "adapter.depth": 1, "batch_size": 8}
    loop = {"steps": 12, "learning_rate": 1e-3, "log_every": 1, "checkpoint_every": 4, "precision": "float32"}
    return {"clip": tiny_clip, "data.root": str(root)} | sizes | loop


@pytest.fixture(scope="session")
def pretrained(pretraining, tmp_path_factory):
    """The workdir of that run, on one device and uninterrupted."""
    workdir = tmp_path_factory.mktemp("pretrained")
    jobs.run("homdino", pretraining, workdir)
    return workdir
