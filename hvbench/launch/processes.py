"""Checking, finding and ending the processes of a command that hvbench runs."""

import contextlib
import ctypes
import shutil
import signal
from collections.abc import Iterable
from pathlib import Path

import psutil

from hvbench.errors import UserError

JOB_TOKEN_VARIABLE = "HVBENCH_RUN_TOKEN"
_PR_SET_PDEATHSIG = 1


def require_program(command: list[str]) -> None:
    """Refuses a user's command whose first word cannot be run."""
    program = command[0]
    if shutil.which(program):
        return
    if Path(program).is_file():
        raise UserError(f"{program} cannot be run by itself. Put its interpreter first, or `chmod +x` it and use ./.")
    raise UserError(f"{program} is not a program on PATH. Give the command after --, without quotes around it.")


def processes_of_job(token: str) -> list[psutil.Process]:
    """The processes on this host that have a job's token in their environment."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(JOB_TOKEN_VARIABLE) == token:
                found.append(process)
    return found


def kill_processes_of_job(token: str) -> None:
    """Kills a job's processes on this host, including those whose parent is gone."""
    _kill_each(processes_of_job(token))


def kill_with_descendants(pid: int) -> None:
    """Kills a process, its children, their children and so on."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # Parents go first, so that none sees its child die and starts another.
        _kill_each([process, *process.children(recursive=True)])


def _kill_each(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def die_with_parent(number: int = signal.SIGKILL) -> None:
    """Has the kernel send this process a signal when its parent ends. It holds across an exec."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


def shell_status(return_code: int) -> int:
    """A return code of `subprocess` as shells report it: a death by a signal is 128 plus the signal's number."""
    return 128 - return_code if return_code < 0 else return_code
