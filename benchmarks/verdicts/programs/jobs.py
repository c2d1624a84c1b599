"""A user's program with its options, and the command that launches it."""

import re
import shlex
import socket
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from benchmarks.large_corpus import HVBENCH
from hvbench.lab.cluster import HOST_NAMES

SCRIPTS = Path(__file__).parent / "scripts"

Launcher = Literal["python", "torchrun", "horovodrun-gloo", "horovodrun-mpi", "mpirun"]


@dataclass(frozen=True)
class Job:
    script: Path
    """It runs in a folder of its own, among copies of the Python files beside it and of those in `SCRIPTS`."""
    launcher: Launcher
    options: str = ""
    ranks: int = 2
    in_lab: bool = False
    """Whether each rank runs on a host of the lab. Two hosts have a core each."""
    link_mbit: float | None = None
    lab_options: str = ""
    """More options of `hvbench lab`, such as `--loss 2%`."""
    beside: str = ""
    """A shell command that runs from the job's launch to its end, outside it."""
    training_loop: str = ""
    """The start of the `for` statement of a plain PyTorch loop, whose body TraceML needs marked."""

    def adding(self, options: str) -> "Job":
        """The job with more options. Of two values for an option, the later one holds."""
        return replace(self, options=f"{self.options} {options}".strip())

    def on_link(self, mbit: float | None) -> "Job":
        return replace(self, in_lab=True, link_mbit=mbit)

    @property
    def name(self) -> str:
        """A folder's name, which differs between jobs that differ."""
        words = [self.script.stem, self.launcher, f"x{self.ranks}", self.options, self.beside]
        if self.in_lab:
            words.append(f"lab {self.link_mbit or ''} {self.lab_options}")
        return "-".join(re.findall(r"[\w.]+", " ".join(words)))


def launch_command(job: Job, watcher: list[str]) -> list[str]:
    """The job's command, with `watcher`, such as `hvbench monitor --run-dir RUN --`, before its launcher."""
    program = [job.script.name, *shlex.split(job.options)]
    if not job.in_lab:
        return [*watcher, *_on_one_host(job), *program]
    if job.launcher == "torchrun":
        return on_each_lab_host(job, lambda node_options: [*watcher, "torchrun", *node_options, *program])
    return [*lab_command(job), *watcher, *horovodrun_in_lab(job), "python", *program]


def horovodrun_in_lab(job: Job) -> list[str]:
    controller = {"horovodrun-gloo": "--gloo", "horovodrun-mpi": "--mpi"}[job.launcher]
    hosts = ",".join(f"{name}:1" for name in HOST_NAMES[: job.ranks])
    return ["horovodrun", controller, "--network-interfaces", "eth0", "-np", str(job.ranks), "-H", hosts]


def on_each_lab_host(job: Job, command: Callable[[list[str]], list[str]]) -> list[str]:
    """Starts a command on each host. It is made from the options with which torchrun joins them."""

    def on_node(node: int) -> str:
        node_options = ["--nnodes", str(job.ranks), "--node-rank", str(node), "--master-addr", "a"]
        return shlex.join(["env", "GLOO_SOCKET_IFNAME=eth0", "OMP_NUM_THREADS=1", *command(node_options)])

    as_here = '"cd $(printf %q "$PWD") && PATH=$(printf %q "$PATH")"'
    others = [f"ssh {HOST_NAMES[node]} {as_here} {shlex.quote(on_node(node))} &" for node in range(1, job.ranks)]
    wait_for_others = "for other in $others; do wait $other || exit; done"
    return [*lab_command(job), "bash", "-c", f"{' '.join(others)} others=$(jobs -p); {on_node(0)} && {wait_for_others}"]


def lab_command(job: Job) -> list[str]:
    link = ["--link", f"{job.link_mbit:g}mbit"] if job.link_mbit else []
    return [*HVBENCH, "lab", "--hosts", str(job.ranks), *link, *shlex.split(job.lab_options), "--"]


def _on_one_host(job: Job) -> list[str]:
    ranks = str(job.ranks)
    launchers = {
        "python": ["python"],
        "torchrun": ["torchrun", "--nproc-per-node", ranks, "--master-port", str(free_port())],
        "horovodrun-gloo": ["horovodrun", "--gloo", "-np", ranks, "python"],
        "horovodrun-mpi": ["horovodrun", "--mpi", "-np", ranks, "python"],
        "mpirun": ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-np", ranks, "python"],
    }
    return launchers[job.launcher]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
