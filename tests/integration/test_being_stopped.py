"""Real jobs that are told to stop, lose their output, or take long, and what they show to the network."""

import os
import pty
import signal
import sys

import pytest

from hvbench.launch.commands import local_launch
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support import long_steps
from tests.support.exposure import exposure_of
from tests.support.launch import gloo, line_count, needs_mpi, run, sets, started

pytestmark = pytest.mark.launch
TINY = ["small-cnn", "--set=batch.size=2"]
ENDLESS = ["--steps", "1000000"]


def is_training(path):
    return line_count(path / "launch-0/host-0/steps-rank-0.csv") > 3


def assert_stopped_with_a_checkpoint(path):
    stored = read_run(path)
    assert stored.last.status == "stopped"
    steps_taken = stored[tables.STEPS]["step"].nunique()
    assert (path / "checkpoints" / f"step-{steps_taken}.index").exists()


def test_ctrl_c_saves_although_tee_dies_first(tmp_path):
    path = tmp_path / "run"
    train = ["hvbench", "train", *TINY, *ENDLESS, "--run-dir", path]
    pipeline = 'trap : INT; "$@" 2>&1 | env --default-signal tee log'
    with started("bash", "-c", pipeline, "bash", *train, cwd=tmp_path, start_new_session=True) as job:
        exposure = exposure_of(job, until=lambda: is_training(path))
        os.killpg(job.pid, signal.SIGINT)
        job.wait(120)
    assert_stopped_with_a_checkpoint(path)
    assert exposure.addresses <= {"127.0.0.1"}


def test_the_demo_stays_on_loopback_and_saves_when_its_terminal_is_closed(tmp_path):
    ours, terminal = pty.openpty()
    demo = ["hvbench", "demo", *ENDLESS, "--run-dir", tmp_path]
    in_terminal = ["env", "--default-signal", "sh", "-c", 'exec setsid --ctty "$@" <&1', "sh"]
    with started(*in_terminal, *demo, output=terminal) as job:
        os.close(terminal)
        exposure = exposure_of(job, until=lambda: is_training(tmp_path))
        os.close(ours)
        job.wait(120)
    assert_stopped_with_a_checkpoint(tmp_path)
    assert exposure.addresses == {"127.0.0.1"}


@needs_mpi
def test_a_job_under_mpi_stays_on_loopback_and_saves_when_every_process_gets_sigterm(tmp_path):
    command, _ = local_launch(2, ["hvbench", "train", *TINY, *ENDLESS, "--run-dir", tmp_path], "mpi")
    with started(*command) as job:
        exposure = exposure_of(job, until=lambda: is_training(tmp_path))
        for process in [job, *job.children(recursive=True)]:
            process.terminate()
        assert job.wait(120) == 0
    assert_stopped_with_a_checkpoint(tmp_path)
    assert exposure.addresses == {"127.0.0.1"}


def test_a_rank_is_hung_only_once_it_stops_working(tmp_path):
    limits = sets({"faults.stall_s": 6, "faults.silent_s": 6})
    train = ["train", *TINY, "--run-dir", tmp_path, *limits]
    ended = run(*gloo(2), sys.executable, "-P", long_steps.__file__, *train, status=None)
    assert "Rank 1 goes to sleep" in ended.stdout
    fault = read_run(tmp_path).last.fault
    assert (fault.kind, fault.rank) == ("hung", 1)
    assert "faults.stall_s" in fault.message
