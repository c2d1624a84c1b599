"""With hvbench's patch, Horovod's thread wakes for a tensor and does not wait for its cycle."""

import sys

import pytest

from tests.support.launch import gloo, needs_torch, run

PROGRAM = """
import time
import horovod.torch as hvd
import torch

hvd.init()
for step in range(100):
    if step % 2 == hvd.rank():
        time.sleep(0.005)
    total = hvd.allreduce(torch.tensor([step]), op=hvd.Sum, name="cached")
    joined = hvd.allgather(torch.ones(step + 1), name="of a new shape")
print("last", int(total), len(joined))
"""


@needs_torch
@pytest.mark.launch
def test_collectives_end_although_the_cycle_is_an_hour():
    """Even at one idle cycle for each collective, the job would outlast the timeout."""
    variables = {"HOROVOD_CYCLE_TIME": "3600000", "HOROVOD_IDLE_CYCLE_TIME": "2000"}
    ended = run(*gloo(2), sys.executable, "-c", PROGRAM, env=variables, timeout_s=180)
    assert ended.stdout.count("last 198 200") == 2
