"""Standing between a user and the command that they gave us to run."""

import os
import shutil
import signal
from collections.abc import Callable
from pathlib import Path

from hvbench.errors import UserError


def require_program(command: list[str]) -> None:
    if not shutil.which(command[0]) and Path(command[0]).is_file():
        raise UserError(
            f"{command[0]} cannot be run by itself. Put its interpreter first, or `chmod +x` it and use ./."
        )
    if not shutil.which(command[0]):
        raise UserError(f"{command[0]} is not a program on PATH. Give the command after --, without quotes around it.")


def pass_signals_on(send: Callable[[int], None]) -> None:
    def handle(number: int, frame: object) -> None:
        # A terminal's Ctrl-C has reached the command too, and a second would end training without a checkpoint.
        if number != signal.SIGINT or not _in_a_terminals_foreground():
            send(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


def _in_a_terminals_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def shell_status(return_code: int) -> int:
    """A death by a signal as shells report it."""
    return 128 - return_code if return_code < 0 else return_code
