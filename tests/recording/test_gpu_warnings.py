"""The stand-in for the driver lists the GPUs at SEEN, and not the one at CONFINED."""

import json
import sys

import pytest

from hvbench.analysis.measures.energy import energy
from hvbench.rundir.reader import read_run
from tests.support import fake_nvidia
from tests.support.launch import run
from tests.support.made_up_run import write_launch

SEEN = ["0000:17:00.0", "0000:65:00.0"]
CONFINED = "0000:b3:00.0"
FIRST_RANK_OF_A_HOST = """
import json, sys
from hvbench.recording.gpu_warnings import gpu_warnings
from hvbench.recording.rank_group import Device, SingleRank

bus_ids, collectives, takes_any_gpu = json.loads(sys.argv[1])
devices = [Device("gpu" if bus_id else "cpu", 1, bus_id) for bus_id in bus_ids]
group = SingleRank(devices[0])
group.devices = devices
group.size = len(devices)
group.host_of_rank = [0] * len(devices)
group.controller = "gloo"
group.collectives = collectives
print(*gpu_warnings(group, takes_any_gpu), end="")
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return fake_nvidia.build(tmp_path_factory.mktemp("driver"))


def warnings_of(environment, bus_ids, collectives="nccl", takes_any_gpu=False):
    job = json.dumps([bus_ids, collectives, takes_any_gpu])
    return run(sys.executable, "-c", FIRST_RANK_OF_A_HOST, job, env=environment).stdout


def test_tasks_that_each_see_one_gpu_are_told_how_to_ask_slurm(driver):
    warning = warnings_of(driver, [SEEN[0], CONFINED])
    assert "rank 0 cannot see the GPU of rank 1" in warning
    assert "--gpu-bind=none" in warning
    assert warnings_of(driver, SEEN) == ""


def test_several_gpu_ranks_without_nccl_are_warned(driver):
    assert "hvbench setup --nccl" in warnings_of(driver, SEEN, "gloo")
    assert warnings_of(driver, SEEN[:1], "gloo") == ""


def test_gpus_that_tensorflow_does_not_see_are_named_unless_cpus_were_asked_for(driver):
    assert "has 3 GPUs, but TensorFlow sees none" in warnings_of(driver, [None], "gloo", takes_any_gpu=True)
    hidden = driver | {"CUDA_VISIBLE_DEVICES": "-1"}
    assert "CUDA_VISIBLE_DEVICES=-1 hides them" in warnings_of(hidden, [None], "gloo", takes_any_gpu=True)
    assert warnings_of(driver, [None], "gloo") == ""


def test_energy_has_no_total_if_a_ranks_gpu_was_not_sampled(tmp_path):
    write_launch(tmp_path, compute_s=(1.0, 1.0), input_s=(0.0, 0.0), gpu={"power_w": 200.0})
    stored = read_run(tmp_path)
    for rank in stored.last.ranks:
        rank.gpu_pci_bus_id = SEEN[0]
    assert energy(stored).gpu_j > 0

    stored.last.hosts[1].gpus = []
    assert energy(stored).gpu_j is None
