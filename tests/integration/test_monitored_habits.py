"""What the probe records of a program that binds itself to a core, restarts its loader and collects in a thread."""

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
