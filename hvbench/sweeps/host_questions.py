"""What a sweep asks of the hosts of a run. These functions run there, through a `HostConnection`, or on this host."""

import contextlib
import functools
from pathlib import Path

import psutil

from hvbench.host.activity import ActivityMeter, with_workers
from hvbench.launch.processes import processes_of_job
from hvbench.launch.user_command import COPY_VARIABLE
from hvbench.rundir import tables
from hvbench.rundir.layout import RunDirectory

# Slurm's are missing, because under Slurm the launcher has them too.
_RANK_VARIABLES = {"HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}
_AGENT_MODULE = "hvbench.watching.agent"


def recorded_step_bytes(run_path: str, first_launch: int) -> int:
    """The size of a run's tables of steps, from one launch on. It is 0 until that launch has made its first step."""
    run = RunDirectory(Path(run_path))
    total_bytes = 0
    for number in run.launch_numbers():
        if number >= first_launch:
            for path in run.launch(number).glob(f"host-*/{tables.STEPS.name}-*"):
                with contextlib.suppress(OSError):
                    total_bytes += path.stat().st_size
    return total_bytes


def has_checkpoint(run_path: str) -> bool:
    return any(RunDirectory(Path(run_path)).checkpoints.glob("step-*"))


def activity_meter(token: str) -> ActivityMeter:
    """A new meter of the ranks that a job has on this host."""
    return ActivityMeter(lambda: _ranks_and_their_workers(token))


# A connection's process keeps its meter from one call to the next.
_kept_activity_meter = functools.cache(activity_meter)


def has_worked(token: str) -> bool:
    """Whether any rank of a job on this host has worked since the last call."""
    return _kept_activity_meter(token).has_worked()


def _ranks_and_their_workers(token: str) -> list[psutil.Process]:
    """A job's processes without the launchers, which poll, and the agent, which samples while the ranks hang."""
    found = []
    parent_pids = {}
    for process in processes_of_job(token):
        with contextlib.suppress(psutil.Error):
            variables = process.environ()
            if COPY_VARIABLE in variables:  # Any process of a user's command may be the one that works.
                if _AGENT_MODULE not in process.cmdline():
                    found.append(process)
            elif variables.keys() & _RANK_VARIABLES:
                parent_pids[process] = process.ppid()

    # What a rank starts inherits its variables. The rank itself is the first process in its line to have them.
    pids = {process.pid for process in parent_pids}
    for process, parent_pid in parent_pids.items():
        if parent_pid not in pids:
            found += with_workers(process)
    return found
