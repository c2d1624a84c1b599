import os
import signal
import sys

import psutil
import pytest

from hvbench.launch.job import Job
from tests.support.launch import is_gone, line_count, started, wait_until

# It leaves a process behind that has another session and whose parent is gone, and prints that one's id.
LEAVE_AN_ORPHAN = "(setsid sleep 600 > /dev/null 2>&1 & echo $!)"


def shell(script):
    return ["sh", "-c", script]


def test_output_comes_in_whole_lines_and_errors_apart():
    output = []
    errors = []
    script = r'printf "$WORD"; sleep 0.2; printf " two\n\377 last"; echo wrong >&2; exit 3'
    with Job(shell(script), os.environ | {"WORD": "one"}, output=output.append, errors=errors.append) as job:
        assert job.wait() == 3
    assert output == ["one two\n", "\udcff last"]
    assert errors == ["wrong\n"]


def test_a_job_is_asked_to_stop_only_once():
    lines = []
    with Job(shell("trap 'echo asked' TERM; echo up; while :; do sleep 0.05; done"), output=lines.append) as job:
        wait_until(lambda: lines)
        job.stop()
        wait_until(lambda: len(lines) == 2)
        job.stop()
        assert job.wait(0.5) is None
    assert lines == ["up\n", "asked\n"]
    assert job.status == 128 + signal.SIGKILL


@pytest.mark.parametrize("ending", ["sleep 600", "exit 1"])
def test_an_orphan_is_killed_with_a_job_that_hangs_or_fails(ending):
    lines = []
    with Job(shell(f"{LEAVE_AN_ORPHAN}; {ending}"), output=lines.append) as job:
        wait_until(lambda: lines)
        orphan = psutil.Process(int(lines[0]))
        job.wait(0.5)
    wait_until(lambda: is_gone(orphan), 10)


def test_a_child_that_has_dropped_the_environment_is_killed_too():
    lines = []
    with Job(shell("env -i sleep 600 & echo $!; wait"), output=lines.append):
        wait_until(lambda: lines)
        child = psutil.Process(int(lines[0]))
    wait_until(lambda: is_gone(child), 10)


def test_what_a_successful_job_leaves_running_is_spared():
    lines = []
    with Job(shell(LEAVE_AN_ORPHAN), output=lines.append) as job:
        assert job.wait() == 0
    orphan = psutil.Process(int(lines[0]))
    with pytest.raises(psutil.TimeoutExpired):
        orphan.wait(0.5)
    orphan.kill()


SUPERVISOR = """
import pathlib, sys
from hvbench.launch.job import Job
job = Job(["sleep", "600"], output=print if sys.argv[1] == "background" else None)
with job, job.signals_passed_on() as signals:
    pathlib.Path(sys.argv[2]).write_text(f"{job.pid}\\n")
    print(job.wait(), signals.received)
"""


@pytest.mark.parametrize("place", ["foreground", "background"])
def test_a_signal_goes_to_the_job_and_not_to_its_supervisor(tmp_path, place):
    with started(sys.executable, "-c", SUPERVISOR, place, tmp_path / "pid") as supervisor:
        wait_until(lambda: line_count(tmp_path / "pid"))
        supervisor.send_signal(signal.SIGUSR1)
        output, _ = supervisor.communicate(timeout=60)
    assert output == f"{128 + signal.SIGUSR1} [{signal.SIGUSR1:d}]\n"


def test_a_background_job_dies_with_its_supervisor(tmp_path):
    with started(sys.executable, "-c", SUPERVISOR, "background", tmp_path / "pid") as supervisor:
        wait_until(lambda: line_count(tmp_path / "pid"))
        job = psutil.Process(int((tmp_path / "pid").read_text()))
        supervisor.kill()
        wait_until(lambda: is_gone(job), 10)
