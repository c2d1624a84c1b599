"""Ending a host's part of a job, as --end-on asks."""

import contextlib
import os
import signal
import time
from collections.abc import Iterable

import psutil

_KILL_AFTER_S = 5.0


class JobEnding:
    """Asks the ranks to stop when it is made. It remembers what they had started, which would outlive them."""

    def __init__(self, rank_pids: Iterable[int], command_pids: Iterable[int]) -> None:
        ranks = _processes(rank_pids)
        self._ranks_and_workers = _with_descendants(ranks)
        self._commands = _with_descendants(_processes(command_pids))
        self._kill_due_s = time.monotonic() + _KILL_AFTER_S
        _send(signal.SIGTERM, ranks)
        _send(signal.SIGCONT, ranks)

    def kill_ranks_if_due(self) -> None:
        if time.monotonic() >= self._kill_due_s:
            _send(signal.SIGKILL, self._ranks_and_workers)

    def kill_what_is_left(self) -> None:
        """For when the ranks and the commands have ended."""
        _send(signal.SIGKILL, [*self._ranks_and_workers, *self._commands])


def _processes(pids: Iterable[int]) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found


def _with_descendants(processes: list[psutil.Process]) -> list[psutil.Process]:
    found = list(processes)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found += process.children(recursive=True)
    return [process for process in found if process.pid != os.getpid()]


def _send(number: signal.Signals, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):  # psutil also refuses a number that another process has taken over.
            process.send_signal(number)
