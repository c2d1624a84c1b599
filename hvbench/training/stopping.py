"""Requests to stop. One rank's request reaches the others with the next gradients, so all end at the same step."""

import os
import signal
import time
from collections.abc import Callable
from typing import Self

from hvbench.launch.processes import shell_status
from hvbench.launch.signals import STOP_SIGNALS, StopSignals
from hvbench.rundir.layout import RunDirectory
from hvbench.terminal import say
from hvbench.training.launcher_pause import LauncherPause
from hvbench.training.parents import Parents

_LOOK_EVERY_S = 0.5


class StopRequest:
    """While entered, a stop signal, the run's stop file or the launcher's end asks for a checkpoint and an end."""

    def __init__(self, run: RunDirectory, is_chief: bool, hosts_are_changing: Callable[[], bool]) -> None:
        self._hosts_are_changing = hosts_are_changing
        self._is_chief = is_chief
        self._file = run.stop_request if is_chief else None
        self._parents = Parents()
        self._signals = StopSignals(self._on_signal)
        self._launcher_pause: LauncherPause | None = None
        self._has_announced = False
        self._looked_s = 0.0
        self.by_user = False
        """Whether the request came from outside, and not from a change of an elastic job's hosts."""

    def __enter__(self) -> Self:
        self._signals.__enter__()
        if self._parents.killer_pid:
            self._launcher_pause = LauncherPause(self._parents.killer_pid)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._launcher_pause and signal.SIGTERM in self._signals.received and not error:
            self._launcher_pause.end_at_exit()
        else:
            self.resume_launcher()
        self._signals.__exit__()
        if self._signals.received and not error:
            # The request may come again by a slower way, and must not cut the process's last words short.
            for number in set(STOP_SIGNALS) - {signal.SIGINT}:
                signal.signal(number, signal.SIG_IGN)

    def resume_launcher(self) -> None:
        """Lets the launcher kill this rank, for when no checkpoint will come."""
        if self._launcher_pause:
            self._launcher_pause.end()

    def _on_signal(self, number: int) -> None:
        self.by_user = True
        if self._signals.is_insistent:
            os._exit(shell_status(-signal.SIGINT))
        if number == signal.SIGTERM and self._launcher_pause:
            self._launcher_pause.begin()
        if number == signal.SIGINT and self._is_chief and not self._has_announced:
            self._has_announced = True
            say("Stopping after this step. Another Ctrl-C ends it at once, without a checkpoint.")

    def is_set(self) -> bool:
        """Whether this rank has been asked to stop. Cheap enough for every step."""
        if self._signals.received:
            self.by_user = True
        # A file lookup can take milliseconds on a network file system.
        if time.monotonic() - self._looked_s >= _LOOK_EVERY_S:
            self._looked_s = time.monotonic()
            if (self._file and os.path.lexists(self._file)) or self._parents.are_gone():
                self.by_user = True
        return self.by_user or self._hosts_are_changing()
