"""The commands and the environment that start hvbench's Python processes and its ranks."""

import os
import sys
from collections.abc import Sequence
from typing import Literal

from hvbench.probe.identity import IDENTITY_VARIABLES

Start = Literal["per_rank", "per_host", "once"]
"""How many copies of a user's command run: one for each rank, one on each host, or one on the first host."""


def python_module(*words: object) -> list[str]:
    """The command `python -m WORDS...`, with this Python and without the working directory on its path."""
    return [sys.executable, "-P", "-m", *map(str, words)]


def horovodrun(options: Sequence[str], module: Sequence[str]) -> list[str]:
    """The command that starts `python -m MODULE...` as ranks. Secrets belong in its environment, not in here."""
    return python_module("hvbench.launch", *options, *python_module(*module))


def local_launch(ranks: int, module: Sequence[str], controller: str = "gloo") -> tuple[list[str], dict[str, str]]:
    """The command and the environment that run `python -m MODULE...` as ranks on this host."""
    command = horovodrun([f"--{controller}", "-np", str(ranks)], module)
    return command, launch_environment()


def launch_environment() -> dict[str, str]:
    """This process's environment without its rank. An inherited HOROVOD_RANK would override each new rank's."""
    environment = dict(os.environ)
    for rank_variable, size_variable in IDENTITY_VARIABLES:
        environment.pop(rank_variable, None)
        environment.pop(size_variable, None)
    return environment
