"""Proof that Horovod works: real ranks with different data must end with the weight that averaging gives."""

import contextlib
import math
import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import psutil

from hvbench.host.hardware import usable_cores
from hvbench.install import proof_rank
from hvbench.launch.commands import horovodrun, launch_environment

_TIMEOUT_S = 300
_TITLES = {"keras": "Keras 3 fit", "tf_keras": "tf_keras fit", "torch": "horovod.torch"}


@dataclass(frozen=True)
class Launch:
    front_ends: tuple[str, ...]
    """Of `tensorflow`, `keras`, `tf_keras` and `torch`. Only the first two can share a process."""
    controller: str = "gloo"
    ranks: int = 2
    device: str = "cpu"
    cluster_options: list[str] = field(default_factory=list)
    """All of horovodrun's options, for ranks that are not simply on this host."""


@dataclass(frozen=True)
class Proof:
    front_end: str
    launch: Launch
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


def launches_on_cpus(controllers: list[str], with_tf_keras: bool, with_torch: bool) -> list[Launch]:
    """All front ends share the controllers' code, so each is tried over Gloo alone."""
    launches = [Launch(("tensorflow", "keras"))]
    if "mpi" in controllers:
        launches.append(Launch(("tensorflow",), controller="mpi"))
    if with_tf_keras:
        launches.append(Launch(("tf_keras",)))
    if with_torch:
        launches.append(Launch(("torch",)))
    return launches


def prove_all(launches: list[Launch], variables: dict[str, str]) -> Iterator[Proof]:
    """Of launches with two ranks each, as many at a time as the cores allow."""
    with ThreadPoolExecutor(max(1, int(usable_cores() // 2))) as pool:
        for proofs in pool.map(lambda launch: prove(launch, variables), launches):
            yield from proofs


def prove(launch: Launch, variables: dict[str, str]) -> list[Proof]:
    """One for each front end, up to the first that fails. `variables` are added to the ranks' environment."""
    output = _run(launch, variables)
    proofs = []
    for front_end in launch.front_ends:
        failure = find_failure(front_end, launch.ranks, output)
        proofs.append(Proof(front_end, launch, failure))
        if failure:
            break
    return proofs


def _run(launch: Launch, variables: dict[str, str]) -> str:
    """What the launcher and the ranks wrote."""
    options = launch.cluster_options or [f"--{launch.controller}", "-np", str(launch.ranks)]
    command = horovodrun(options, [proof_rank.__name__, launch.device, *launch.front_ends])
    environment = launch_environment() | variables
    environment["KERAS_BACKEND"] = "tensorflow"
    environment["TF_USE_LEGACY_KERAS"] = "1" if "tf_keras" in launch.front_ends else "0"
    environment.setdefault("NCCL_DEBUG", "WARN")
    # Horovod's 30 s are too short for a cold start from a network file system.
    environment.setdefault("HOROVOD_GLOO_TIMEOUT_SECONDS", str(_TIMEOUT_S))
    process = psutil.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    try:
        return process.communicate(timeout=_TIMEOUT_S)[0].decode(errors="replace")
    except subprocess.TimeoutExpired as timeout:
        for started in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                started.kill()
        written = (timeout.output or b"").decode(errors="replace")
        return f"{written}No answer within {_TIMEOUT_S} s."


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
