import os
import sys

import pytest

from hvbench.errors import UserError
from hvbench.host.placement import gpu_for, threads_for, uses_tf32
from hvbench.recording.hosts import recorded_environment
from hvbench.recording.rank_group import Device
from hvbench.training.horovod_ranks import check_devices
from tests.support import fake_nvidia
from tests.support.launch import run


def test_one_gpu_per_local_rank_or_the_only_one_visible():
    assert [gpu_for(rank, 2, 4) for rank in (0, 1)] == [0, 1]
    assert gpu_for(3, 4, 1) == 0
    with pytest.raises(UserError, match="4 ranks were started on a host with 2 GPUs"):
        gpu_for(0, 4, 2)


def test_shared_gpus_and_mixed_devices_are_refused():
    first, second = Device("gpu", 1, "0000:17:00.0"), Device("gpu", 1, "0000:65:00.0")
    check_devices([first, second, first], ["a", "a", "b"])
    check_devices([Device("gpu", 1, "0000:17:00.0", mig_slice=name) for name in ("MIG-1", "MIG-2")], ["a", "a"])
    with pytest.raises(UserError, match="on b would share one GPU"):
        check_devices([first, first, first], ["a", "b", "b"])
    with pytest.raises(UserError, match="Host b has no GPU"):
        check_devices([first, Device("cpu", 1)], ["a", "b"])


def test_tf32_is_used_from_ampere_on_unless_nvidias_variable_forbids_it(monkeypatch):
    ampere = Device("gpu", 1, compute_capability=(8, 0))
    assert uses_tf32([ampere]) is True
    assert uses_tf32([Device("gpu", 1, compute_capability=(7, 5))]) is False
    assert uses_tf32([Device("cpu", 1)]) is None
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert uses_tf32([ampere]) is False


def test_a_gpus_address_comes_from_the_cuda_driver(tmp_path):
    environment = fake_nvidia.build(tmp_path)
    (tmp_path / "libcuda.so.1").symlink_to("libnvidia-ml.so.1")
    script = "from hvbench.probe.gpu_clock import pci_bus_id as at; print(at(0), at(2), at(3))"
    assert run(sys.executable, "-c", script, env=environment).stdout.split() == ["0000:ca:00.0", "0000:17:00.0", "None"]


@pytest.mark.parametrize(
    ("own", "launchers", "ranks", "threads"), [(16, 16, 4, 4), (2, 2, 4, 1), (8, 16, 2, 8), (1, 16, 2, 1)]
)
def test_cores_are_divided_once_even_when_the_launcher_binds(monkeypatch, own, launchers, ranks, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(launchers if pid else own)))
    monkeypatch.setattr("hvbench.host.cgroup._cpu_limit_cores", lambda folder: None)
    assert threads_for(ranks) == threads


def test_only_listed_variables_are_recorded(monkeypatch):
    for name in ("NCCL_IB_HCA", "HOROVOD_SECRET_KEY", "_HOROVOD_SECRET_KEY", "AWS_SECRET_ACCESS_KEY", "SLURM_JWT"):
        monkeypatch.setenv(name, "marked")
    assert [name for name, value in recorded_environment().items() if value == "marked"] == ["NCCL_IB_HCA"]
