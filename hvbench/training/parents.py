"""The launcher's processes above a rank: which of them would kill it, and whether they are still there."""

import contextlib
import os
import select

import psutil

from hvbench.probe.identity import is_under_gloo

_OPEN_MPI_PROGRAMS = ("mpirun", "mpiexec", "orterun", "orted", "prterun", "prted")
_STANDARD_OUTPUT = 1
_STANDARD_ERROR = 2


class Parents:
    """The processes of horovodrun or mpirun that started this rank."""

    def __init__(self) -> None:
        self._middleman = _gloo_middleman()
        self._mpirun = _open_mpi_parent()
        self._mpiruns_shell = _horovodruns_shell(self._mpirun) if self._mpirun else None

    @property
    def killer_pid(self) -> int | None:
        """The process that kills this rank soon after SIGTERM. Of the ranks that share one, only the first gets it."""
        if self._middleman:
            return self._middleman.pid
        if self._mpirun and os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK") == "0":
            return self._mpirun.pid
        return None

    def are_gone(self) -> bool:
        """Whether the launcher has ended without a signal having reached this rank."""
        if self._middleman and not self._middleman.is_running():  # Its signal went to a script around the rank.
            return True
        if self._mpirun and self._mpiruns_shell:
            with contextlib.suppress(psutil.Error):
                return self._mpirun.ppid() != self._mpiruns_shell.pid
        # On other hosts, horovodrun only ends the ssh that carries the rank's output.
        return is_under_gloo() and _is_hung_up(_STANDARD_OUTPUT) and _is_hung_up(_STANDARD_ERROR)


def _gloo_middleman() -> psutil.Process | None:
    """horovodrun starts each rank of its own host through a Python process, which leads the rank's session."""
    with contextlib.suppress(psutil.Error):
        leader = psutil.Process(os.getsid(0))
        if is_under_gloo() and leader.pid != os.getpid() and "--multiprocessing-fork" in leader.cmdline():
            return leader
    return None


def _open_mpi_parent() -> psutil.Process | None:
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        with contextlib.suppress(psutil.Error):
            for parent in psutil.Process().parents():
                if parent.name().startswith(_OPEN_MPI_PROGRAMS):
                    return parent
    return None


def _horovodruns_shell(mpirun: psutil.Process) -> psutil.Process | None:
    """Under MPI, horovodrun becomes the shell that starts mpirun, and mpirun outlives a kill of that."""
    with contextlib.suppress(psutil.Error):
        shell = mpirun.parent()
        if shell and " ".join(shell.cmdline()).startswith("/bin/sh -c mpirun --allow-run-as-root --tag-output"):
            return shell
    return None


def _is_hung_up(descriptor: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLERR | select.POLLHUP)
    return bool(poller.poll(0))
