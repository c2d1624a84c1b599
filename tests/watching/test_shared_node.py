"""`monitor` on a node of eight GPUs, with a library that stands in for the driver."""

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support import fake_nvidia
from tests.support.launch import run


@pytest.fixture
def monitored(tmp_path):
    def monitor(*arguments, **variables):
        driver = fake_nvidia.build(tmp_path, source="fake_gpu_node.c")
        run("hvbench", "monitor", "--run-dir", tmp_path / "run", *arguments, env=driver | variables)
        return read_run(tmp_path / "run")

    return monitor


def test_only_a_commands_own_gpus_and_slices_are_sampled(monitored):
    stored = monitored("--", "sleep", 1, CUDA_VISIBLE_DEVICES="MIG-b1-slice,5", NODE_SLICES="012")
    assert [(gpu.index, gpu.mig_slices) for gpu in stored.last.hosts[0].gpus] == [(0, ["MIG-b1-slice"]), (5, [])]
    assert stored[tables.GPUS].groupby("index")["memory_used_bytes"].max().to_dict() == {0: 2 << 30, 5: 60 << 30}


def test_without_a_command_the_whole_node_is_sampled(monitored):
    stored = monitored("--duration", 1, CUDA_VISIBLE_DEVICES="5")
    assert [gpu.index for gpu in stored.last.hosts[0].gpus] == list(range(8))
