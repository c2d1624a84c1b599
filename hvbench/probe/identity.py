"""What a launcher tells a process about itself, before its framework is up."""

import os
from typing import NamedTuple

# The variables that hold a process's rank and the number of ranks, for each launcher.
# The innermost launcher comes first: under horovodrun or torchrun, Slurm's variables are the launcher's own.
IDENTITY_VARIABLES = (
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Identity(NamedTuple):
    rank: int
    size: int
    """The number of ranks in the job."""


def launched_as() -> Identity:
    """This process's place in its job, as the launcher announced it. A process started by hand is rank 0 of 1."""
    for rank_variable, size_variable in IDENTITY_VARIABLES:
        rank = os.environ.get(rank_variable, "")
        size = os.environ.get(size_variable, "")
        if rank.isdigit() and size.isdigit():
            return Identity(int(rank), int(size))
    return Identity(rank=0, size=1)


def is_elastic() -> bool:
    """Whether this process is a rank of an elastic job, whose hosts may come and go."""
    return os.environ.get("HOROVOD_ELASTIC") == "1"


def is_under_gloo() -> bool:
    """Whether `horovodrun --gloo`, or `hvbench.launch` in its place, started this process."""
    return "HOROVOD_GLOO_RENDEZVOUS_ADDR" in os.environ
