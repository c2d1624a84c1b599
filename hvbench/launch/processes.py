"""Standing between a user and the command that they gave us to run."""

import ctypes
import os
import shutil
import signal
from collections.abc import Callable
from pathlib import Path

from hvbench.errors import UserError
from hvbench.launch.signals import heeded_signals

_PR_SET_PDEATHSIG = 1


def require_program(command: list[str]) -> None:
    if not shutil.which(command[0]) and Path(command[0]).is_file():
        raise UserError(
            f"{command[0]} cannot be run by itself. Put its interpreter first, or `chmod +x` it and use ./."
        )
    if not shutil.which(command[0]):
        raise UserError(f"{command[0]} is not a program on PATH. Give the command after --, without quotes around it.")


def pass_signals_on(send: Callable[[int], None]) -> list[int]:
    """From now on, every stop signal goes to `send` and does not end this process. The list gains each one."""
    received = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        # A terminal's Ctrl-C has reached the command too, and a second would end training without a checkpoint.
        if number != signal.SIGINT or not _in_a_terminals_foreground():
            send(number)

    for number in heeded_signals():
        signal.signal(number, handle)
    return received


def _in_a_terminals_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def die_with_parent(number: int = signal.SIGKILL) -> None:
    """Has the kernel send this process a signal when its parent ends. It holds across an exec."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


def shell_status(return_code: int) -> int:
    """A death by a signal as shells report it."""
    return 128 - return_code if return_code < 0 else return_code
