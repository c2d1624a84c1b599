"""What the probe records of programs' habits, such as binding to a core or exchanging in every pass."""

import os
import sys

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import needs_torch, run
from tests.support.monitored import monitor

PROGRAM = """
import gc, os, sys, threading, time, torch
torch.distributed.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=0, world_size=1)
time.sleep(2)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for is_persistent in (False, True):
    loader = torch.utils.data.DataLoader(torch.ones(5, 4), num_workers=1, persistent_workers=is_persistent)
    for epoch in range(3):
        for number, batch in enumerate(loader):
            model(batch).sum().backward()
            if is_persistent and (epoch, number) == (2, 2):
                collector = threading.Thread(target=gc.collect)
                collector.start()
                collector.join()
            optimizer.step()
"""


@needs_torch
@pytest.mark.launch
def test_its_core_its_loaders_starts_and_the_other_threads_collection(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "store"]
    run(*monitor(tmp_path / "run"), *command, env={"GLOO_SOCKET_IFNAME": "lo"}, timeout_s=180)
    recorded = read_run(tmp_path / "run")
    steps = recorded[tables.STEPS].set_index("step")
    assert recorded.last.ranks[0].allowed_cpus == [min(os.sched_getaffinity(0))]
    assert steps["loader_starts"].dropna().to_dict() == {0: 1, 5: 1, 10: 1, 15: 1}
    assert steps.loc[27, "gc_s"] > steps.loc[27, "step_s"] / 4


SHARDED = """
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
torch.distributed.init_process_group("gloo")
one, other = (fully_shard(torch.nn.Linear(32, 32), mesh=init_device_mesh("cpu", (2,))) for _ in range(2))
old = FullyShardedDataParallel(torch.nn.Linear(32, 32), device_id=torch.device("cpu"))
replicated = DistributedDataParallel(torch.nn.BatchNorm1d(32))
optimizer = torch.optim.SGD(torch.nn.ModuleList([one, other, old, replicated]).parameters(), lr=0.01, foreach=False)
def train(models, passes, before_pass=lambda is_last: None):
    for _ in range(2):
        for number in range(1, passes + 1):
            before_pass(number == passes)
            for model in models:
                model(torch.ones(2, 32)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
train([one], 4)
train([one], 4, one.set_requires_gradient_sync)
train([one, other], 1)
train([old], 3)
train([replicated], 1)
torch.distributed.destroy_process_group()
"""


@needs_torch
@pytest.mark.launch
def test_fsdps_exchanges_are_counted_and_ddps_buffers_timed(tmp_path):
    (tmp_path / "job.py").write_text(SHARDED)
    launcher = ["torchrun", "--standalone"]
    command = [*launcher, "--nproc-per-node", 2, tmp_path / "job.py"]
    run(*monitor(tmp_path / "run"), *command, env={"GLOO_SOCKET_IFNAME": "lo"}, timeout_s=180)
    steps = read_run(tmp_path / "run")[tables.STEPS].query("rank == 0")
    assert steps["exchanges"].tolist() == [4, 4, 1, 1, 1, 1, 3, 3, 1, 1]
    assert steps["buffer_wait_s"].notna().tolist() == [False] * 8 + [True] * 2
