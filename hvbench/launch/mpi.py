"""Starting ranks under MPI, by Horovod's mpirun line, which names the variables without their values."""

import shlex
import signal
import subprocess
import sys
import time
from types import SimpleNamespace
from typing import Any, NoReturn

from horovod.runner import mpi_run
from horovod.runner.common.util.hosts import parse_hosts_and_slots
from horovod.runner.util.network import filter_local_addresses

from hvbench.launch.loopback import loopback_variables
from hvbench.launch.processes import die_with_parent, kill_with_descendants, shell_status
from hvbench.launch.signals import StopSignals

_POLL_S = 0.05
# Open MPI's other transports each listen on the host's interfaces, even if all ranks are on it.
_SHARED_MEMORY_ONLY = ["-mca pml ob1", "-mca btl self,vader"]
# mpirun passes SIGUSR1 on to the ranks on all hosts. At the other signals it kills them within seconds.
_PASSED_ON = signal.SIGUSR1
_ABORTING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGXCPU}


def run_mpi(settings: Any, interfaces: set[str], environment: dict[str, str], command: list[str]) -> None:
    """Stands in for Horovod's `mpi_run`."""
    host_names, _ = parse_hosts_and_slots(settings.hosts)
    if not filter_local_addresses(host_names):
        environment = environment | loopback_variables(environment)
        mpi_run._OMPI_FLAGS = _SHARED_MEMORY_ONLY
    # In this mode Horovod hands its line to `execute`. Otherwise it becomes a shell, which any signal ends.
    settings.run_func_mode = True
    mpi_run.safe_shell_exec = SimpleNamespace(execute=_supervise)
    mpi_run.mpi_run(settings, interfaces, environment, command)


def _supervise(line: str, env: dict[str, str], **streams: object) -> NoReturn:
    """Runs mpirun's line, turns a stop signal into the one that mpirun passes on, and exits with its status."""
    mpirun = subprocess.Popen(
        shlex.split(line), env=env, stdin=subprocess.DEVNULL, start_new_session=True, preexec_fn=_prepare_mpirun
    )
    has_asked = False
    with StopSignals() as stop:
        while mpirun.poll() is None:
            if stop.is_insistent:
                # The daemons on other hosts end their ranks when they lose mpirun.
                kill_with_descendants(mpirun.pid)
            elif stop.received and not has_asked:
                has_asked = True
                mpirun.send_signal(_PASSED_ON)
            time.sleep(_POLL_S)
    sys.exit(shell_status(mpirun.returncode))


def _prepare_mpirun() -> None:
    die_with_parent(_PASSED_ON)
    # A scheduler may signal every process of the job.
    signal.pthread_sigmask(signal.SIG_SETMASK, _ABORTING)
