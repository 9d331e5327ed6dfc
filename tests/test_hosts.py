"""Which launch each environment asks for. JAX's own detection runs, on mocks: nothing here opens a connection."""

import importlib.util
import io
import os
import socket
import urllib.request
from unittest import mock

import jax
import pytest
from jax._src.clusters import ClusterEnv, cloud_tpu_cluster

from imaginefsl_jax import hosts
from imaginefsl_jax.errors import UserError

SRUN = {"SLURM_JOB_ID": "7", "SLURM_STEP_NODELIST": "node[1-2]", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"}
SRUN |= {"SLURM_PROCID": "3", "SLURM_NODEID": "1", "SLURM_LOCALID": "1", "SLURM_STEP_TASKS_PER_NODE": "2(x2)"}
PER_NODE = {"SLURM_STEP_TASKS_PER_NODE": "1(x4)", "SLURM_NODEID": "3", "SLURM_LOCALID": "0"}
BY_HAND = {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:1234", "JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": "1"}


@pytest.fixture
def launch(monkeypatch):
    """Gives the coordinator, process count, process number and GPUs that JAX would use, or None."""

    def connect(environment, tpu=False, metadata=None):
        def get_metadata(key):
            assert metadata is not None, "The metadata service was asked."
            return metadata[key], 200

        def urlopen(request, timeout):
            assert request.get_header("Metadata-flavor") == "Google"
            key = request.full_url.partition("/computeMetadata/v1/instance/attributes/")[2]
            if metadata == {}:
                raise OSError("There is no such server.")
            return io.BytesIO(get_metadata(key)[0].encode())

        monkeypatch.setattr(urllib.request, "urlopen", urlopen)
        monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", get_metadata)
        monkeypatch.setattr(cloud_tpu_cluster, "running_in_cloud_tpu_vm", tpu)
        monkeypatch.setattr(socket, "gethostbyname", lambda name: "127.0.0.1")
        with (
            mock.patch.dict(os.environ, environment, clear=True),
            mock.patch.object(importlib.util, "find_spec", lambda name: tpu),
            mock.patch.object(jax.config, "update"),
            mock.patch.object(jax.distributed, "initialize") as initialize,
        ):
            hosts.connect()
            if not initialize.called:
                return None
            given = initialize.call_args.kwargs
            values = tuple(map(given.get, ("coordinator_address", "num_processes", "process_id", "local_device_ids")))
            if (method := given["cluster_detection_method"]) == "deactivate":
                return values
            return ClusterEnv.auto_detect_unset_distributed_params(*values, method, 1)

    return connect


@pytest.mark.parametrize(
    ("environment", "tpu"),
    [
        pytest.param({}, False, id="laptop"),
        pytest.param({"KUBERNETES_SERVICE_HOST": "mock", "TPU_WORKER_HOSTNAMES": "a,b"}, False, id="container"),
        pytest.param({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, False, id="sbatch without srun"),
        pytest.param(SRUN | {"SLURM_STEP_NUM_TASKS": "1"}, False, id="srun with one task"),
        pytest.param(SRUN | {"JAX_NUM_PROCESSES": "1"}, False, id="independent tasks"),
        pytest.param({"TPU_SKIP_MDS_QUERY": "1"}, True, id="no metadata"),
        pytest.param({"TPU_SKIP_MDS_QUERY": "1", "TPU_WORKER_HOSTNAMES": "localhost"}, True, id="notebook"),
        pytest.param({"TPU_PROCESS_BOUNDS": "1,1,1"}, True, id="one host of a pod"),
        pytest.param({"JAX_PLATFORMS": "cpu", "TPU_WORKER_HOSTNAMES": "a,b"}, True, id="a pod host's CPU"),
    ],
)
def test_one_machine_contacts_nothing(environment, tpu, launch):
    assert launch(environment, tpu) is None


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        pytest.param({"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_ON_NODE": "2"}, [1], id="a task for each GPU"),
        pytest.param({"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, [2, 3], id="two GPUs for each task"),
        pytest.param({"CUDA_VISIBLE_DEVICES": "1", "SLURM_GPUS_ON_NODE": "2"}, [0], id="gpus-per-task=1"),
        pytest.param({"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_ON_NODE": "4"}, [0, 1], id="gpus-per-task=2"),
        pytest.param({"CUDA_VISIBLE_DEVICES": "0,1,2", "SLURM_STEP_TASKS_PER_NODE": "1,3"}, [1], id="uneven nodes"),
        pytest.param(PER_NODE | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [0, 1, 2, 3], id="a task for each node"),
        pytest.param(PER_NODE, [], id="a task for each node, GPUs not listed"),
        pytest.param({}, [1], id="GPUs not listed"),
    ],
)
def test_slurm_tasks_use_every_gpu_once(environment, gpus, launch):
    assert launch(SRUN | environment) == ("node1:61447", 4, 3, gpus)


def test_a_cloud_tpu_vm_joins_only_a_pod(launch):
    metadata = {"agent-worker-number": "1", "tpu-env": "", "worker-network-endpoints": "a:0:first,b:1:second"}
    assert launch({}, True, metadata) == ("first:8482", 2, 1, None)
    assert launch({}, True, metadata | {"worker-network-endpoints": "a:0:first"}) is None
    assert launch({}, True, {}) is None


@pytest.mark.parametrize(("slices", "expected"), [(1, None), (2, ("first:8482", 2, 1, None))])
def test_slices_of_one_cloud_tpu_vm_each_join(slices, expected, launch):
    listed = f"MEGASCALE_COORDINATOR_ADDRESS: 'first'\nMEGASCALE_NUM_SLICES: '{slices}'\nMEGASCALE_SLICE_ID: '1'"
    metadata = {"agent-worker-number": "0", "tpu-env": listed, "worker-network-endpoints": "second"}
    assert launch({}, True, metadata) == expected


@pytest.mark.parametrize(
    "environment",
    [
        {"TPU_WORKER_HOSTNAMES": "first,second", "TPU_WORKER_ID": "1"},
        {"TPU_PROCESS_ADDRESSES": "first:8471,second:8471", "TPU_WORKER_HOSTNAMES": "first", "TPU_WORKER_ID": "1"},
        {"TPU_WORKER_HOSTNAMES": "second", "TPU_WORKER_ID": "0", "MEGASCALE_COORDINATOR_ADDRESS": "first"}
        | {"MEGASCALE_NUM_SLICES": "2", "MEGASCALE_SLICE_ID": "1"},
    ],
)
def test_gke_slices_join(environment, launch):
    assert launch(environment, True, {"tpu-env": ""}) == ("first:8482", 2, 1, None)


def test_a_launch_by_hand_comes_first(launch):
    assert launch(SRUN | BY_HAND) == ("127.0.0.1:1234", 2, 1, None)


@pytest.mark.parametrize("wrong", [{"JAX_PROCESS_ID": ""}, {"JAX_PROCESS_ID": "2"}, {"JAX_COORDINATOR_ADDRESS": "a"}])
def test_an_incomplete_launch_is_explained(wrong, launch):
    with pytest.raises(UserError, match="To join several processes"):
        launch(BY_HAND | wrong)
