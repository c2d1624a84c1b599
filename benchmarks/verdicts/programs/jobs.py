"""A user's program with its options, and the command that launches it."""

import re
import shlex
import socket
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from benchmarks.large_corpus import HVBENCH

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
    """Whether the two ranks run on the lab's hosts a and b, which have a core each."""
    link_mbit: float | None = None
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
            words.append(f"lab {self.link_mbit or ''}")
        return "-".join(re.findall(r"[\w.]+", " ".join(words)))


def launch_command(job: Job, watcher: list[str]) -> list[str]:
    """The job's command, with `watcher`, such as `hvbench monitor --run-dir RUN --`, before its launcher."""
    program = [job.script.name, *shlex.split(job.options)]
    if not job.in_lab:
        return [*watcher, *_on_one_host(job), *program]
    if job.launcher == "torchrun":
        return on_each_lab_host(job, lambda node_options: [*watcher, "torchrun", *node_options, *program])
    controller = {"horovodrun-gloo": "--gloo", "horovodrun-mpi": "--mpi"}[job.launcher]
    horovodrun = ["horovodrun", controller, "--network-interfaces", "eth0", "-np", "2", "-H", "a:1,b:1"]
    return [*_lab(job), *watcher, *horovodrun, "python", *program]


def on_each_lab_host(job: Job, command: Callable[[list[str]], list[str]]) -> list[str]:
    """Starts a command on hosts a and b. It is made from the options with which torchrun joins them."""

    def on_node(node: int) -> str:
        node_options = ["--nnodes", "2", "--node-rank", str(node), "--master-addr", "a"]
        return shlex.join(["env", "GLOO_SOCKET_IFNAME=eth0", "OMP_NUM_THREADS=1", *command(node_options)])

    on_b = f'ssh b "cd $(printf %q "$PWD") && PATH=$(printf %q "$PATH")" {shlex.quote(on_node(1))}'
    return [*_lab(job), "bash", "-c", f"{on_b} & {on_node(0)} && wait $!"]


def _lab(job: Job) -> list[str]:
    link = ["--link", f"{job.link_mbit:g}mbit"] if job.link_mbit else []
    return [*HVBENCH, "lab", *link, "--"]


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
