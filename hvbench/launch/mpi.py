"""Starting ranks under MPI. Horovod's mpirun line names the variables without their values, and is used as it is."""

import contextlib
import os
import signal
import sys
import time
import traceback
from typing import Any, NoReturn

import psutil
from horovod.runner import mpi_run
from horovod.runner.common.util.hosts import parse_hosts_and_slots
from horovod.runner.util.network import filter_local_addresses

from hvbench.launch.loopback import loopback_variables
from hvbench.processes import die_with_parent, shell_status
from hvbench.signals import StopSignals

_POLL_S = 0.05
# Open MPI's other transports each listen on the host's interfaces, even if all ranks are on it.
_SHARED_MEMORY_ONLY = ["-mca pml ob1", "-mca btl self,vader"]


def run_mpi(settings: Any, interfaces: set[str], environment: dict[str, str], command: list[str]) -> None:
    """Stands in for Horovod's `mpi_run`, and stays, so that a request to stop never reaches mpirun as one to abort."""
    host_names, _ = parse_hosts_and_slots(settings.hosts)
    if not filter_local_addresses(host_names):
        environment = environment | loopback_variables(environment)
        mpi_run._OMPI_FLAGS = _SHARED_MEMORY_ONLY
    pid = os.fork()
    if pid == 0:
        _become_mpirun(settings, interfaces, environment, command)
    shell = psutil.Process(pid)
    has_asked = False
    with StopSignals() as stop:
        while True:
            ended_pid, wait_status = os.waitpid(pid, os.WNOHANG)
            if ended_pid:
                sys.exit(shell_status(os.waitstatus_to_exitcode(wait_status)))
            if stop.is_insistent:
                _kill_all(shell)
            elif stop.received and not has_asked:
                has_asked = _ask_to_stop(shell)
            time.sleep(_POLL_S)


def _become_mpirun(settings: Any, interfaces: set[str], environment: dict[str, str], command: list[str]) -> NoReturn:
    try:
        os.setsid()
        die_with_parent()
        # A scheduler may signal every process of the job, and mpirun would then kill the ranks within seconds.
        signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        mpi_run.mpi_run(settings, interfaces, environment, command)  # It ends in the exec of a shell.
    except Exception:
        traceback.print_exc()
    os._exit(1)


def _ask_to_stop(shell: psutil.Process) -> bool:
    """Sends SIGUSR1, which mpirun passes on to the ranks on all hosts. Returns whether there was an mpirun yet."""
    with contextlib.suppress(psutil.Error):
        # Some shells become their only command, and others stay as its parent.
        for process in [shell, *shell.children()]:
            words = process.cmdline()
            if "-np" in words and words[0] != sys.executable:
                process.send_signal(signal.SIGUSR1)
                return True
    return False


def _kill_all(shell: psutil.Process) -> None:
    """The daemons on other hosts end their ranks when they lose mpirun."""
    for process in [*shell.children(recursive=True), shell]:
        with contextlib.suppress(psutil.Error):
            process.kill()
