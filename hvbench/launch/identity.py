"""Starting ranks, and what a launcher tells a process before Horovod is up."""

import os
import sys
from collections.abc import Sequence

# (rank, size). Gloo's come first: under horovodrun, Slurm's variables are the launcher's and not the rank's.
_IDENTITY_VARIABLES = (
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def launched_as() -> tuple[int, int]:
    """(rank, ranks) as the launcher announced them; (0, 1) for a process started by hand."""
    for names in _IDENTITY_VARIABLES:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdigit() and size.isdigit():
            return int(rank), int(size)
    return 0, 1


def is_elastic() -> bool:
    return os.environ.get("HOROVOD_ELASTIC") == "1"


def is_under_gloo() -> bool:
    """Whether `horovodrun --gloo`, or `hvbench.launch` in its place, started this process."""
    return "HOROVOD_GLOO_RENDEZVOUS_ADDR" in os.environ


def local_launch(ranks: int, module: Sequence[str], controller: str = "gloo") -> tuple[list[str], dict[str, str]]:
    """The horovodrun command and environment that run `python -m MODULE...` as ranks on this host."""
    return horovodrun([f"--{controller}", "-np", str(ranks)], module), launch_environment()


def horovodrun(options: Sequence[str], module: Sequence[str]) -> list[str]:
    """The command that starts `python -m MODULE...` as ranks. Secrets belong in its environment, not in here."""
    return python_module("hvbench.launch", *options, *python_module(*module))


def python_module(*words: object) -> list[str]:
    return [sys.executable, "-P", "-m", *map(str, words)]


def launch_environment() -> dict[str, str]:
    """A stale HOROVOD_RANK would override every rank's own."""
    identity = {name for names in _IDENTITY_VARIABLES for name in names}
    return {name: value for name, value in os.environ.items() if name not in identity}
