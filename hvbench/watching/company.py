"""Whether this `monitor` is one of several in a job, as inside `srun`, and what tells that job from others."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hvbench.probe.identity import launched_as

# For each launcher, the variables that are equal in all tasks of a job and differ between jobs.
_JOB_VARIABLES = (
    ("HOROVOD_GLOO_RENDEZVOUS_PORT",),
    ("TORCHELASTIC_RUN_ID", "MASTER_PORT"),
    ("PMIX_NAMESPACE", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_JOB_ID", "SLURM_STEP_ID"),
    ("MASTER_PORT",),
)
_LOCAL_SIZE_VARIABLES = ("HOROVOD_LOCAL_SIZE", "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_TORCH_LAUNCHERS = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate")


@dataclass(frozen=True)
class Company:
    job_id: str
    is_first: bool
    """Whether this is the launcher's first task, whose host gets the run where no folder is shared."""
    is_on_several_hosts: bool


def company_of(command: Sequence[str]) -> Company | None:
    """None for a `monitor` that is alone, such as one around the only launcher."""
    rank, size = launched_as()
    if size > 1:
        return Company(_job_id(), is_first=rank == 0, is_on_several_hosts=not _has_one_host(size))
    if not any(_TORCH_LAUNCHERS.fullmatch(Path(word).name) for word in command):
        return None
    nodes = _option(command, "nnodes", "num_machines") or os.environ.get("PET_NNODES", "1")
    if nodes.rpartition(":")[2] == "1":
        return None
    place = _option(command, "rdzv_endpoint", "master_port", "main_process_port") or ""
    return Company(re.sub(r"\W", "", place.rpartition(":")[2]) or "torchrun", False, is_on_several_hosts=True)


def _job_id() -> str:
    for names in _JOB_VARIABLES:
        if all(name in os.environ for name in names):
            return re.sub(r"[^\w.-]", "-", ".".join(os.environ[name] for name in names))
    return "job"


def _has_one_host(size: int) -> bool:
    for name in _LOCAL_SIZE_VARIABLES:
        if name in os.environ:
            return os.environ[name] == str(size)
    return os.environ.get("SLURM_STEP_NUM_NODES") == "1"


def _option(command: Sequence[str], *names: str) -> str | None:
    """The value of a launcher's option, however it is spelt: `--rdzv-endpoint X` or `--rdzv_endpoint=X`."""
    for word, following in zip(command, [*command[1:], ""], strict=True):
        name, has_value, value = word.partition("=")
        if name.startswith("--") and name[2:].replace("-", "_") in names:
            return value if has_value else following
    return None
