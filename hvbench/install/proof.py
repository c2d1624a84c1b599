"""Proof that Horovod works: real ranks with different data must end with the weight that averaging gives."""

import contextlib
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from hvbench.host.hardware import usable_cores
from hvbench.install import proof_rank
from hvbench.launch.commands import horovodrun, launch_environment
from hvbench.launch.job import Job

_TIMEOUT_S = 300
_TITLES = {"keras": "Keras 3 fit", "tf_keras": "tf_keras fit", "torch": "horovod.torch"}


@dataclass(frozen=True)
class ProofLaunch:
    """One start of some ranks, which try one front end after another."""

    front_ends: tuple[str, ...]
    """Some of `tensorflow`, `keras`, `tf_keras` and `torch`. Only the first two can share a process."""
    controller: str = "gloo"
    ranks: int = 2
    device: str = "cpu"
    cluster_options: list[str] = field(default_factory=list)
    """All of horovodrun's options, for ranks that are not simply on this host."""


@dataclass(frozen=True)
class Proof:
    """Whether one front end trained rightly in a launch. `failure` says what went wrong, if anything did."""

    front_end: str
    launch: ProofLaunch
    failure: str | None

    @property
    def title(self) -> str:
        is_on_gpus = self.launch.device == "gpu"
        if self.front_end == "tensorflow":
            return "Allreduce on GPUs" if is_on_gpus else f"Allreduce over {self.launch.controller}"
        title = _TITLES[self.front_end]
        return f"{title} on GPUs" if is_on_gpus else title

    @property
    def advice(self) -> str:
        if self.launch.device == "gpu":
            return "NCCL's warnings are above, if it gave any. A small /dev/shm or `ulimit -l` is a common cause."
        if self.launch.controller == "mpi":
            return "Try: hvbench setup --no-mpi"
        if self.front_end == "torch":
            return "Try `hvbench setup --rebuild`, or do without it: `hvbench setup --no-torch`."
        return "Try: hvbench setup --rebuild"


def launches_on_cpus(controllers: list[str], with_tf_keras: bool, with_torch: bool) -> list[ProofLaunch]:
    """The launches that prove a build. The front ends share the controllers' code, so MPI is tried with only one."""
    launches = [ProofLaunch(("tensorflow", "keras"))]
    if "mpi" in controllers:
        launches.append(ProofLaunch(("tensorflow",), controller="mpi"))
    if with_tf_keras:
        launches.append(ProofLaunch(("tf_keras",)))
    if with_torch:
        launches.append(ProofLaunch(("torch",)))
    return launches


def prove_all(launches: list[ProofLaunch], variables: dict[str, str]) -> Iterator[Proof]:
    """Runs launches of two ranks each, as many at a time as the cores allow. `variables` are for the ranks."""
    at_once = max(1, int(usable_cores() // 2))
    for first in range(0, len(launches), at_once):
        batch = [_ProofJob(launch, variables) for launch in launches[first : first + at_once]]
        yield from _run_together(batch)


def prove(launch: ProofLaunch, token: str | None = None) -> list[Proof]:
    """Runs one launch. With a `token`, the caller can find what it leaves behind on other hosts."""
    return _run_together([_ProofJob(launch, {}, token)])


class _ProofJob:
    """The job of one launch, and what it has printed."""

    def __init__(self, launch: ProofLaunch, variables: dict[str, str], token: str | None = None) -> None:
        self._launch = launch
        self._lines: list[str] = []
        self.has_timed_out = False
        options = launch.cluster_options or [f"--{launch.controller}", "-np", str(launch.ranks)]
        command = horovodrun(options, [proof_rank.__name__, launch.device, *launch.front_ends])
        self.job = Job(command, _environment(launch, variables), output=self._lines.append, token=token)

    def proofs(self) -> list[Proof]:
        """A proof for each front end, up to the first that failed. Call it once the job is closed."""
        output = "".join(self._lines)
        if self.has_timed_out:
            output += f"No answer within {_TIMEOUT_S} s."
        proofs = []
        for front_end in self._launch.front_ends:
            failure = find_failure(front_end, self._launch.ranks, output)
            proofs.append(Proof(front_end, self._launch, failure))
            if failure:
                break
        return proofs


def _run_together(batch: list[_ProofJob]) -> list[Proof]:
    deadline_s = time.monotonic() + _TIMEOUT_S
    with contextlib.ExitStack() as running:
        for proof_job in batch:
            running.enter_context(proof_job.job)
        for proof_job in batch:
            status = proof_job.job.wait(max(0.0, deadline_s - time.monotonic()))
            proof_job.has_timed_out = status is None
    return [proof for proof_job in batch for proof in proof_job.proofs()]


def _environment(launch: ProofLaunch, variables: dict[str, str]) -> dict[str, str]:
    environment = launch_environment() | variables
    environment["KERAS_BACKEND"] = "tensorflow"
    environment["TF_USE_LEGACY_KERAS"] = "1" if "tf_keras" in launch.front_ends else "0"
    environment.setdefault("NCCL_DEBUG", "WARN")
    # Horovod's 30 s are too short for a cold start from a network file system.
    environment.setdefault("HOROVOD_GLOO_TIMEOUT_SECONDS", str(_TIMEOUT_S))
    return environment


def find_failure(front_end: str, ranks: int, output: str) -> str | None:
    """What is wrong with the weights that the ranks reported in `output`, if anything."""
    reports = re.findall(rf"\b{front_end} on rank (\d+) ended with the weight (\S+)", output)
    weight_by_rank = {int(rank): float(weight) for rank, weight in reports}
    if sorted(weight_by_rank) != list(range(ranks)):
        # NCCL names the cause long before the traceback.
        nccl_warnings = [line for line in output.splitlines() if "NCCL WARN" in line]
        return "\n".join(["The ranks did not finish:", output.strip()[-1500:], *nccl_warnings[:3]])
    expected = proof_rank.expected_weight(ranks)
    for rank, weight in sorted(weight_by_rank.items()):
        if not math.isclose(weight, expected, rel_tol=1e-5, abs_tol=1e-6):
            return f"Rank {rank} ended with the weight {weight:g}, where averaged gradients give {expected:g}."
    return None
