"""Which GPUs a process takes: JAX's own detection of a made-up cluster, with a made-up driver."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tx.errors import UserError
from tx.runtime.gpu_shares import shares


@pytest.mark.parametrize(
    ("seen", "taken"),
    [
        (["abcd", "efgh"], ["abcd", "efgh"]),  # A task a node.
        (["ab", "ab", "cd", "cd"], ["a", "b", "c", "d"]),  # A task a GPU.
        (["ab", "cd", "ab", "cd"], ["a", "c", "b", "d"]),  # The same, dealt out node by node.
        (["abcd", "abcd"], ["ab", "cd"]),  # Two GPUs a task.
        (["ab", "cd"], ["ab", "cd"]),  # The same, bound by --gpus-per-task.
        (["abcd", "bcda", "cdab", "dabc"], ["a", "b", "c", "d"]),  # Each sees its own first.
        (["abc", "abc"], ["a", "b"]),  # Every host must use as many.
        (["", "ab"], ["", "ab"]),  # The user has chosen for the first.
    ],
)
def test_gpus_are_shared_out(seen, taken):
    places = shares(seen)
    assert ["".join(gpus[i] for i in places[n]) for n, gpus in enumerate(seen)] == taken


def test_more_processes_than_gpus_are_refused():
    with pytest.raises(UserError, match="Processes 1, 2 see too few GPUs"):
        shares(["a", "b", "b"])


# Joins each cluster in turn, and prints the GPUs that JAX would then start.
PROCESS = """
import ctypes, json, os, sys
from unittest import mock
import jax
from tx.runtime import gpu_shares, hosts

class Driver:
    def __init__(self, name): self.gpus = os.environ["GPUS"].encode()
    def cuInit(self, flags): return 0 if self.gpus else 100
    def cuDeviceGetCount(self, count): count[0] = len(self.gpus)
    def cuDeviceGet(self, device, ordinal): device[0] = ordinal
    def cuDeviceGetUuid_v2(self, uuid, device): uuid[15] = self.gpus[device.value]

gpu_shares.has_accelerator_plugin = lambda: True
for variables, address in json.loads(sys.argv[1]):
    jax.config.update("jax_cuda_visible_devices", variables.get("JAX_CUDA_VISIBLE_DEVICES", "all"))
    with mock.patch.dict(os.environ, variables), mock.patch.object(ctypes, "CDLL", Driver):
        hosts.connect(hosts.Hosts(*address))
    print("takes", jax.config.read("jax_cuda_visible_devices"))
    jax.distributed.shutdown()
"""


def slurm(port, rank, local_rank):
    return {
        "SLURM_JOB_ID": port - 61440,  # JAX derives the port from it.
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": 2,
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": local_rank,
    }, ()


def open_mpi(port, rank, local_rank):
    return {
        "OMPI_MCA_orte_hnp_uri": f"{(port - 61440) * 4096}.0;tcp://127.0.0.1:1",
        "OMPI_COMM_WORLD_SIZE": 2,
        "OMPI_COMM_WORLD_RANK": rank,
        "OMPI_COMM_WORLD_LOCAL_RANK": local_rank,
    }, ()


def by_hand_under_srun(port, rank, local_rank):
    return slurm(port, 0, 0)[0], (f"127.0.0.1:{port}", 2, rank)


def by_hand_under_sbatch(port, rank, local_rank):
    return {"SLURM_JOB_ID": 1}, (f"127.0.0.1:{port}", 2, rank)


# The launcher, the processes' ranks on their nodes, what they see, other variables, what they take.
CLUSTERS = [
    (slurm, (0, 0), ("abcd", "efgh"), {}, ("0,1,2,3", "0,1,2,3")),
    (slurm, (0, 1), ("ab", "ab"), {}, ("0", "1")),
    (slurm, (0, 1), ("abcd", "abcd"), {}, ("0,1", "2,3")),
    (slurm, (0, 1), ("a", "b"), {}, ("0", "0")),
    (slurm, (0, 0), ("abc", "def"), {"JAX_LOCAL_DEVICE_IDS": "1,2"}, ("1,2", "1,2")),
    (slurm, (0, 0), ("abc", "def"), {"JAX_CUDA_VISIBLE_DEVICES": "2"}, ("2", "2")),
    (slurm, (0, 1), ("", ""), {}, ("0", "1")),  # GPUs of another make are left to JAX.
    (open_mpi, (0, 0), ("ab", "cd"), {}, ("0,1", "0,1")),
    (by_hand_under_srun, (0, 0), ("ab", "cd"), {}, ("0,1", "0,1")),
    (by_hand_under_sbatch, (0, 1), ("ab", "ab"), {}, ("0", "1")),
]


def free_ports():
    for port in range(61440 + os.getpid() % 2048, 65536):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        yield port


def test_each_launcher_gives_each_process_its_gpus():
    turns = [], []
    for port, (launcher, local_ranks, seen, more, _) in zip(free_ports(), CLUSTERS, strict=False):
        for rank in 0, 1:
            variables, address = launcher(port, rank, local_ranks[rank])
            variables |= more | {"GPUS": seen[rank]}
            variables["JAX_COORDINATOR_BIND_ADDRESS"] = f"127.0.0.1:{port}"
            turns[rank].append(({name: str(x) for name, x in variables.items()}, address))
    real = "SLURM_", "OMPI_", "JAX_"
    env = {k: v for k, v in os.environ.items() if not (k.startswith(real) or "proxy" in k.lower())}
    commands = ([sys.executable, "-c", PROCESS, json.dumps(each)] for each in turns)
    processes = [subprocess.Popen(c, env=env, stdout=subprocess.PIPE, text=True) for c in commands]
    try:
        outputs = [process.communicate(timeout=120)[0].splitlines() for process in processes]
    finally:
        for process in processes:
            process.kill()
    taken = ([line.split()[1] for line in lines if line.startswith("takes")] for lines in outputs)
    assert list(zip(*taken, strict=True)) == [cluster[-1] for cluster in CLUSTERS]
