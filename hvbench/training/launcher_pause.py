"""Time to save under horovodrun and mpirun, which kill a rank one to five seconds after they have asked it to stop.

The process that would kill the rank is paused until the rank has saved. A helper process does the pausing, so that
the launcher goes on whatever becomes of the rank. Run as a module, this is that helper.
"""

import atexit
import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
import time

from hvbench.launch.commands import python_module
from hvbench.launch.signals import stop_signals_blocked

_LONGEST_PAUSE_S = 300.0
_POLL_S = 0.2


class LauncherPause:
    """Pauses the launcher from `begin` until `end`, or until the rank's process ends."""

    def __init__(self, launcher_pid: int) -> None:
        read_end, write_end = os.pipe()
        self._write_end: int | None = write_end
        self._lock = threading.Lock()
        with stop_signals_blocked():
            self._helper = subprocess.Popen(
                python_module(__name__, launcher_pid, os.getpid()),
                stdin=read_end,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        os.close(read_end)

    def begin(self) -> None:
        self._helper.terminate()  # To the helper, SIGTERM means that it should pause the launcher.

    def end(self) -> None:
        with self._lock:
            if self._write_end is not None:
                os.close(self._write_end)
                self._write_end = None

    def end_at_exit(self) -> None:
        """Ends the pause when Python exits, before Horovod's own exit handler, in which MPI waits for mpirun."""
        atexit.register(self.end)


def _pause_when_asked(launcher_pid: int, rank_pid: int) -> None:
    """The helper's work. It lasts until the rank closes the helper's standard input."""
    # A timer ends each wait. Python's `sigtimedwait` reports a signal that never came if a suspension outlasts it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, _POLL_S, _POLL_S)
    deadline_s = None
    while not _is_input_closed():
        request = signal.sigwaitinfo([signal.SIGTERM, signal.SIGALRM])
        if request.si_signo == signal.SIGTERM and deadline_s is None:
            deadline_s = time.monotonic() + _LONGEST_PAUSE_S
            os.kill(launcher_pid, signal.SIGSTOP)
            # Where /bin/sh is bash, horovodrun signals the rank's children and not the rank.
            if request.si_pid != rank_pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(rank_pid, signal.SIGTERM)
        if deadline_s is not None and time.monotonic() > deadline_s:
            break
    if deadline_s is not None:
        os.kill(launcher_pid, signal.SIGCONT)


def _is_input_closed() -> bool:
    readable, _, _ = select.select([sys.stdin], [], [], 0)  # The rank never writes.
    return bool(readable)


if __name__ == "__main__":
    _pause_when_asked(int(sys.argv[1]), int(sys.argv[2]))
