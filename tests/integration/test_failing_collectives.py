"""Errors of collectives among ranks that are all alive."""

import sys

import pytest

from hvbench.rundir.reader import read_run
from tests.support import failing_collectives
from tests.support.launch import run, sets
from tests.support.sweeps import TINY


@pytest.mark.launch
def test_an_elastic_job_outlives_nccls_asynchronous_errors_and_quotes_a_mismatch(tmp_path):
    discover = tmp_path / "discover"
    discover.write_text("#!/bin/sh\necho localhost:2\n")
    discover.chmod(0o755)
    launcher = ["horovodrun", "-np", 2, "--host-discovery-script", discover, "--network-interfaces", "lo"]
    settings = sets(TINY, {"checkpoint.every_steps": 2, "precision": "float32"})
    train = ["train", "small-cnn", "--run-dir", tmp_path / "run", "--steps", 20, *settings]

    ended = run(*launcher, sys.executable, "-P", failing_collectives.__file__, *train, status=None)

    first, second = read_run(tmp_path / "run").launches.values()
    output = ended.stdout + ended.stderr
    assert 'could not exchange tensors with the others: NCCL said "NCCL async error' in output
    assert 'NCCL said "NCCL async error: unhandled system error". Run again with NCCL_DEBUG=WARN' in first.message
    assert second.start_step == 2
    assert 'Horovod said "Mismatched ALLREDUCE tensor shapes: One rank sent' in second.message
    assert second.fault.step == 7
    assert "lost contact" not in output
    assert "tensorflow.python.framework.errors_impl" not in output
