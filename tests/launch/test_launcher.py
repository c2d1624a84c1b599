"""Launchers and signals, with ranks that need no TensorFlow."""

import json
import os
import signal
import sys

import pytest

from hvbench.launch.commands import python_module
from hvbench.launch.signals import STOP_SIGNALS
from tests.support import slow_saver
from tests.support.exposure import exposure_of
from tests.support.launch import is_gone, lab, line_count, needs_lab, needs_mpi, run, started, wait_until

SECRET = "hunter2 '$HOME\" é\nsecond line"
CONTROLLERS = ["--gloo", pytest.param("--mpi", marks=needs_mpi)]
TWO_HOSTS = ["--network-interfaces", "eth0", "--disable-cache", "-H"]


def saver(folder, seconds=0):
    return [sys.executable, "-P", slow_saver.__file__, folder, seconds]


def have_started(folder, ranks=2):
    return all(line_count(folder / f"started-{rank}") for rank in range(ranks))


def saved(folder):
    return sorted(path.name for path in folder.glob("saved-*"))


@pytest.mark.parametrize(
    ("around", "options"),
    [
        ([], ["--gloo"]),
        pytest.param([], ["--mpi"], marks=needs_mpi),
        pytest.param(lab(), ["--gloo", *TWO_HOSTS, "a:1,b:1"], marks=[needs_lab, pytest.mark.cluster]),
        pytest.param(lab(), ["--mpi", *TWO_HOSTS, "a:1,b:1"], marks=[needs_lab, needs_mpi, pytest.mark.cluster]),
    ],
    ids=["Gloo", "MPI", "Gloo over ssh", "MPI over ssh"],
)
def test_a_secret_and_a_stop_reach_the_ranks_and_no_command_line_shows_it(tmp_path, around, options):
    folder = tmp_path / "a folder"
    folder.mkdir()
    command = [*around, *python_module("hvbench.launch", *options, "-np", 2, *saver(folder))]
    with started(*command, env={"API_TOKEN": SECRET}, cwd=folder) as job:
        exposure = exposure_of(job, until=lambda: have_started(folder))
        job.terminate()
        assert job.wait(60) == 0, job.stderr.read()
    assert json.loads((folder / "started-1").read_text()) == [SECRET, str(folder)]
    assert not [word for word in exposure.words if "hunter2" in word]
    assert saved(folder) == ["saved-0", "saved-1"]
    if not around:
        assert exposure.addresses == {"127.0.0.1"}


def test_the_rank_that_fails_is_named_and_ends_the_others():
    program = "import os, sys, time; sys.exit(3) if os.environ['HOROVOD_RANK'] == '1' else time.sleep(600)"
    ended = run(*python_module("hvbench.launch", "--gloo", "-np", 2, sys.executable, "-c", program), status=1)
    assert "Process name: 1\nExit code: 3" in ended.stderr


@pytest.mark.parametrize("controller", CONTROLLERS)
def test_ranks_save_when_the_launcher_is_killed(tmp_path, controller):
    with started(*python_module("hvbench.launch", controller, "-np", 2, *saver(tmp_path))) as job:
        wait_until(lambda: have_started(tmp_path))
        everything = job.children(recursive=True)
        job.kill()
        wait_until(lambda: all(map(is_gone, everything)))
    assert saved(tmp_path) == ["saved-0", "saved-1"]


@pytest.mark.parametrize("controller", CONTROLLERS)
def test_a_save_may_take_longer_than_horovodrun_would_wait(tmp_path, controller):
    seconds = 6 if controller == "--gloo" else 3
    with started("horovodrun", controller, "-np", 1, *saver(tmp_path, seconds), start_new_session=True) as job:
        wait_until(lambda: have_started(tmp_path, ranks=1))
        everything = job.children(recursive=True)
        os.killpg(job.pid, signal.SIGTERM)
        wait_until(lambda: all(map(is_gone, everything)))
    assert saved(tmp_path) == ["saved-0"]


@needs_lab
@pytest.mark.cluster
def test_a_rank_on_another_host_saves_when_horovodrun_ends_its_ssh(tmp_path):
    script = """
        "$@" & until [ -s started-0 ]; do sleep 0.1; done
        kill $! && wait; until [ -e saved-0 ]; do sleep 0.1; done
    """
    launcher = ["horovodrun", "--gloo", *TWO_HOSTS, "b:1", "-np", 1]
    run(*lab(), "sh", "-c", script, "sh", *launcher, *saver(tmp_path), cwd=tmp_path, timeout_s=120)
    assert saved(tmp_path) == ["saved-0"]


@pytest.mark.parametrize("number", STOP_SIGNALS, ids=lambda number: number.name)
def test_every_stop_signal_leads_to_a_save_also_when_it_comes_twice(tmp_path, number):
    with started("env", "--default-signal", *saver(tmp_path, 0.3)) as rank:
        wait_until(lambda: have_started(tmp_path, ranks=1))
        rank.send_signal(number)
        rank.send_signal(signal.SIGINT)
        assert rank.wait(60) == 0
    assert saved(tmp_path) == ["saved-0"]


def test_a_later_ctrl_c_ends_a_rank_at_once(tmp_path):
    with started(*saver(tmp_path, 600)) as rank:
        wait_until(lambda: have_started(tmp_path, ranks=1))
        wait_until(lambda: is_gone(rank) or rank.send_signal(signal.SIGINT))
        assert rank.wait() == 128 + signal.SIGINT


def test_a_hang_up_stays_ignored_under_nohup_and_a_forked_workers_signal_is_its_own():
    program = """
import multiprocessing, signal, time
from hvbench.launch.signals import StopSignals
with StopSignals() as stop:
    signal.raise_signal(signal.SIGHUP)
    context = multiprocessing.get_context("fork")
    worker = context.Process(target=signal.raise_signal, args=(signal.SIGTERM,))
    worker.start()
    worker.join()
print(stop.received, worker.exitcode)
"""
    assert run("nohup", sys.executable, "-c", program).stdout == "[] -15\n"
