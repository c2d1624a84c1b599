"""The signals that politely ask a process to stop, and how hvbench's processes take them."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, Self

# Ctrl-C, `kill`, a closed terminal, and the warnings that schedulers give before a job's time is up.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
# A wrapper may pass on a Ctrl-C that the terminal has delivered already.
_SAME_REQUEST_S = 1.0


def heeded_signals() -> list[signal.Signals]:
    """The stop signals, less SIGHUP where it is ignored, as under nohup."""
    numbers = list(STOP_SIGNALS)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        numbers.remove(signal.SIGHUP)
    return numbers


@contextlib.contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """A process that is started in here is deaf to the stop signals, which schedulers send to a job's every process."""
    mask_before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask_before)


class StopSignals:
    """While entered, the stop signals are noted and end nothing. Enter it on the main thread.

    `on_signal` is called on another thread and at once, even while the main thread is inside TensorFlow.
    """

    def __init__(self, on_signal: Callable[[int], None] = lambda number: None) -> None:
        self._on_signal = on_signal
        self._received: dict[int, None] = {}
        self.is_insistent = False
        """Ctrl-C came a second or more after the first request: the user does not want to wait."""

    @property
    def received(self) -> list[int]:
        """Each kind of signal that has come, in order."""
        return list(self._received)

    def __enter__(self) -> Self:
        read_end, self._write_end = os.pipe()
        os.set_blocking(self._write_end, False)
        self._listener = threading.Thread(target=self._listen, args=(read_end,), daemon=True)
        self._listener.start()
        self._wakeup_before = signal.set_wakeup_fd(self._write_end)
        self._handlers_before: dict[int, Any] = {
            number: signal.signal(number, self._note) for number in heeded_signals()
        }
        self._mask_before = signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        _entered.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.remove(self)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask_before)
        self._restore_handlers()
        self._listener.join()

    def _restore_handlers(self) -> None:
        for number, handler in self._handlers_before.items():
            # None stands for a handler that a C library installed.
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        signal.set_wakeup_fd(self._wakeup_before)
        os.close(self._write_end)

    def _note(self, number: int, frame: FrameType | None = None) -> None:
        self._received[number] = None

    def _listen(self, read_end: int) -> None:
        """Reads the pipe into which Python writes the number of each signal as it arrives."""
        first_s = None
        while byte := os.read(read_end, 1):
            number = byte[0]
            if number not in STOP_SIGNALS:
                continue
            if first_s is None:
                first_s = time.monotonic()
            if number == signal.SIGINT and time.monotonic() - first_s >= _SAME_REQUEST_S:
                self.is_insistent = True
            self._note(number)
            self._on_signal(number)
        os.close(read_end)


def passed_on_to(send: Callable[[int], None]) -> StopSignals:
    """A context in which the stop signals go to `send`, for a command that shares this process's terminal."""

    def pass_on(number: int) -> None:
        # A terminal's Ctrl-C has reached the command too, and a second would end training without a checkpoint.
        if number == signal.SIGINT and _is_in_foreground_of_terminal():
            return
        send(number)

    return StopSignals(pass_on)


def _is_in_foreground_of_terminal() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


_entered: list[StopSignals] = []


def _leave_in_child() -> None:
    """Gives a forked worker the usual handlers back, because a signal to it is not a request to its parent."""
    while _entered:
        _entered.pop()._restore_handlers()


os.register_at_fork(after_in_child=_leave_in_child)
