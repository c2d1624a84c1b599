"""What a fault is given, and the processes and control groups that it may set up."""

import contextlib
import subprocess
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

_GROUPS = Path("/sys/fs/cgroup")
_GROUP_NAME = "hvbench-verdicts"


@dataclass(frozen=True)
class Job:
    """A training job that is running in the lab."""

    pids: list[int]
    """The process id of each rank, in the order of the ranks."""
    folder: Path
    """The folder that holds the job's data and checkpoints."""
    ended: threading.Event
    """Set once the job has ended."""


Fault = Callable[[Job], None]
"""Slows a job until `Job.ended` is set. Changes to the lab's network need no undoing, because they end with the lab."""


@contextlib.contextmanager
def running(commands: list[list[str]]) -> Iterator[None]:
    """Runs the commands during the block, and fails if one of them ends before the block does."""
    # Each has its own session, as another user's would, because the scheduler may share cores out by session.
    processes = [subprocess.Popen(command, start_new_session=True) for command in commands]
    try:
        yield
        assert all(process.poll() is None for process in processes), "the fault ended early"
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.wait()


@contextlib.contextmanager
def limited(controller: str, v1_limits: dict[str, str], v2_limits: dict[str, str], pids: list[int]) -> Iterator[None]:
    """Limits the processes together during the block. The limits are values by file, for each version of cgroups."""
    top = _GROUPS / controller
    limits = v1_limits
    if not top.is_dir():
        top = _GROUPS
        limits = v2_limits
    with _control_group(top, limits, pids):
        yield


@contextlib.contextmanager
def freezer(pids: list[int]) -> Iterator[Path]:
    """Yields a file that freezes the processes when 1 is written to it, and thaws them when 0 is."""
    # This uses version 2 even beside version 1, where a frozen process cannot be killed and would outlive the lab.
    top = _GROUPS / "unified"
    if not top.is_dir():
        top = _GROUPS
    with _control_group(top, {"cgroup.freeze": "0"}, pids) as group:
        yield group / "cgroup.freeze"


@contextlib.contextmanager
def _control_group(top: Path, limits: dict[str, str], pids: list[int]) -> Iterator[Path]:
    """Keeps the processes in a new group under `top` during the block, and then removes the group."""
    group = top / _GROUP_NAME
    group.mkdir(exist_ok=True)
    try:
        for name, value in limits.items():
            (group / name).write_text(value)
        for pid in pids:
            (group / "cgroup.procs").write_text(str(pid))
        yield group
    finally:
        for member in (group / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (top / "cgroup.procs").write_text(member)
        group.rmdir()
