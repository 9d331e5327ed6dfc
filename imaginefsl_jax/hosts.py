"""Joins the processes of a pod or cluster into one job. On one machine nothing here touches the network."""

import glob
import importlib.util
import os

import jax
import numpy as np
from jax.experimental import multihost_utils


def connect() -> None:
    """Starts `jax.distributed` if the environment says that this process is one of several."""
    if jax.distributed.is_initialized():
        return
    if "JAX_COORDINATOR_ADDRESS" in os.environ and "JAX_NUM_PROCESSES" in os.environ:
        address = os.environ["JAX_COORDINATOR_ADDRESS"]
        jax.distributed.initialize(
            address,
            int(os.environ["JAX_NUM_PROCESSES"]),
            int(os.environ["JAX_PROCESS_ID"]),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        jax.distributed.initialize(cluster_detection_method="slurm")
    elif _may_be_tpu_pod():
        jax.distributed.initialize()


def _may_be_tpu_pod() -> bool:
    if "TPU_WORKER_HOSTNAMES" in os.environ:
        return "," in os.environ["TPU_WORKER_HOSTNAMES"]
    has_chips = importlib.util.find_spec("libtpu") and (glob.glob("/dev/accel[0-9]*") or glob.glob("/dev/vfio/[0-9]*"))
    return bool(has_chips) and "TPU_SKIP_MDS_QUERY" not in os.environ


def several() -> bool:
    # Asking for the process count alone would claim the accelerator, which some jobs leave to PyTorch.
    return jax.distributed.is_initialized() and jax.process_count() > 1


def is_leader() -> bool:
    """Whether this is the one process that writes logs and results."""
    return not several() or jax.process_index() == 0


def anywhere(flag: bool) -> bool:
    """Whether `flag` is set on any host. Every host must call this, so it is a barrier too."""
    return bool(multihost_utils.process_allgather(np.asarray(flag)).any()) if several() else flag


def wait_for_all() -> None:
    anywhere(False)
