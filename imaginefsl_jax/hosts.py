"""Joins the processes of a pod or cluster into one job. On one machine nothing here touches the network.

One process leads: it alone reads and writes the workdir, and tells the others what they need to know. So the hosts
need no shared disk for it, and never disagree about what it holds.
"""

import importlib.util
import json
import os
import re
import urllib.request
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from imaginefsl_jax.errors import UserError

T = TypeVar("T")

# Hosts that end well end together. One that fails alone waits this long, and its leaving then ends the others.
_SHUTDOWN_SECONDS = 30
# Messages are padded to a multiple of this many bytes, so that sending one seldom needs a compilation.
_MESSAGE_BLOCK = 4096
_METADATA_SECONDS = 60


def connect() -> None:
    """Starts `jax.distributed` if the environment says that this process is one of several."""
    if jax.distributed.is_initialized() or not (launch := _launch()):
        return
    # This service would swallow SIGTERM, which the training loop answers itself.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(**launch, shutdown_timeout_seconds=_SHUTDOWN_SECONDS)
    if jax.default_backend() == "cpu":
        # With JAX 0.12, CPU hosts that use a warm compilation cache wait for each other for ever.
        jax.config.update("jax_enable_compilation_cache", False)
    # A CPU's first exchange times out if the hosts reach it half a minute apart, and now they are in step.
    wait_for_all()


def _launch() -> dict[str, Any] | None:
    """The arguments of `jax.distributed.initialize`, or None for a process on its own."""
    if "JAX_NUM_PROCESSES" in os.environ:
        return _by_hand()
    # Only `srun` sets this, whereas SLURM_NTASKS is also set in a batch script that runs one process.
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        return {"cluster_detection_method": "slurm", "local_device_ids": _slurm_gpus()}
    cluster = _tpu_cluster()
    return {"cluster_detection_method": cluster} if cluster else None


def _by_hand() -> dict[str, Any] | None:
    address, count, number = (os.getenv(f"JAX_{n}", "") for n in ("COORDINATOR_ADDRESS", "NUM_PROCESSES", "PROCESS_ID"))
    if count == "1":
        return None
    if not (re.fullmatch(r".+:\d+", address) and count.isdecimal() and number.isdecimal() and int(number) < int(count)):
        raise UserError(
            "To join several processes, set JAX_COORDINATOR_ADDRESS to process 0's IP:PORT, JAX_NUM_PROCESSES to their "
            f"number and JAX_PROCESS_ID to this one's, from 0. They are {address!r}, {count!r} and {number!r}."
        )
    return {
        "coordinator_address": address,
        "num_processes": int(count),
        "process_id": int(number),
        # By default JAX would listen on every interface.
        "coordinator_bind_address": os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address),
        "cluster_detection_method": "deactivate",
    }


def _slurm_gpus() -> list[int] | None:
    """This task's GPUs among those it sees. None leaves it to JAX, which takes the one numbered SLURM_LOCALID."""
    if "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    visible = len(re.findall(r"[^,]+", os.getenv("CUDA_VISIBLE_DEVICES") or os.getenv("ROCR_VISIBLE_DEVICES", "")))
    # "2(x3),1" means two tasks on each of three nodes, and one on the fourth.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    tasks = [int(count) for count, nodes in groups for _ in range(int(nodes or 1))][int(os.environ["SLURM_NODEID"])]
    if tasks == 1:
        return list(range(visible))  # To JAX, an empty list means all.
    if visible < max(tasks, int(os.environ.get("SLURM_GPUS_ON_NODE", "0"))):
        return list(range(visible)) or None  # SLURM has already given each task its own, as --gpus-per-task does.
    share, place = visible // tasks, int(os.environ["SLURM_LOCALID"])
    return list(range(place * share, (place + 1) * share))


def _tpu_cluster() -> str | None:
    """JAX's name for the kind of TPU pod that this host belongs to."""
    uses_tpu = importlib.util.find_spec("libtpu") and "tpu" in (os.environ.get("JAX_PLATFORMS") or "tpu")
    # These bounds are how one host of a pod is used alone.
    if not uses_tpu or os.environ.get("TPU_PROCESS_BOUNDS") == "1,1,1":
        return None
    # GKE, Colab and Kaggle list the workers.
    if workers := os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES"):
        return "gketpu" if "," in workers or int(os.environ.get("MEGASCALE_NUM_SLICES") or 1) > 1 else None
    # A Cloud TPU VM learns its size only from its own metadata. Importing JAX sets this on a machine without chips.
    if "TPU_SKIP_MDS_QUERY" in os.environ:
        return None
    try:
        if "," in _vm_attribute("worker-network-endpoints"):
            return "gcetpu"
        listed = re.findall(r"MEGASCALE_NUM_SLICES\W+(\d+)", _vm_attribute("tpu-env"))
    except OSError:
        return None
    return "gcetpu" if int(os.environ.get("MEGASCALE_NUM_SLICES") or max(listed, default=1)) > 1 else None


def _vm_attribute(name: str) -> str:
    server = os.environ.get("GCE_METADATA_IP", "metadata.google.internal")
    address = f"http://{server}/computeMetadata/v1/instance/attributes/{name}"
    request = urllib.request.Request(address, headers={"Metadata-Flavor": "Google"})
    with urllib.request.urlopen(request, timeout=_METADATA_SECONDS) as reply:
        return reply.read().decode()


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


def on_leader(action: Callable[[], T]) -> T:
    """Runs `action` on the leader alone. Every host gets its result, a JSON value, or its UserError or OSError."""
    if not several():
        return action()
    outcome: dict[str, Any] = {}
    if is_leader():
        try:
            outcome["result"] = action()
        except (UserError, OSError) as error:
            outcome["error"] = str(error)
    message = json.dumps(outcome).encode()
    length = int(from_leader(np.int32(len(message))))
    padded = np.frombuffer(message.ljust(length + -length % _MESSAGE_BLOCK), np.uint32)
    outcome = json.loads(from_leader(padded).tobytes())
    if "error" in outcome:
        raise UserError(outcome["error"])
    return outcome["result"]


def from_leader(arrays: T) -> T:
    """The leader's arrays on every host. The others pass arrays of the same shapes and types."""
    return multihost_utils.broadcast_one_to_all(arrays) if several() else arrays
