"""Requests to stop. One rank's request reaches the others with the next gradients, so all end at the same step."""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from types import FrameType
from typing import Self

import psutil

from hvbench.rundir.layout import RunDirectory

_LOOK_EVERY_S = 0.5


def _watch_on_horovodrun() -> Callable[[], bool]:
    """Under MPI it becomes the shell that starts mpirun, and mpirun outlives a kill of that."""
    with contextlib.suppress(psutil.Error, ValueError):
        mpirun, shell, *_ = psutil.Process().parents()
        if " ".join(shell.cmdline()).startswith("/bin/sh -c mpirun --allow-run-as-root --tag-output"):
            return lambda: mpirun.is_running() and mpirun.ppid() != shell.pid
    return lambda: False


class StopRequest:
    def __init__(self, run: RunDirectory, is_chief: bool, hosts_are_changing: Callable[[], bool]) -> None:
        self._hosts_are_changing = hosts_are_changing
        self._file = run.stop_request if is_chief else None
        self._launcher_is_gone = _watch_on_horovodrun()
        self._looked_s = 0.0
        self.by_user = False

    def __enter__(self) -> Self:
        self._handlers = {number: signal.signal(number, self._on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.by_user = True
        # A second Ctrl-C ends the process at once, even inside a long step.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def is_set(self) -> bool:
        # A file lookup can take milliseconds on a network file system.
        if time.monotonic() - self._looked_s >= _LOOK_EVERY_S:
            self._looked_s = time.monotonic()
            if (self._file and os.path.lexists(self._file)) or self._launcher_is_gone():
                self.by_user = True
        return self.by_user or self._hosts_are_changing()
