"""The command that starts each program on two ranks, of this host or of two hosts of the lab."""

import functools
import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.large_corpus import HVBENCH
from benchmarks.speed import mkl
from benchmarks.speed.matmul import WIDTH
from benchmarks.speed.turns import Program
from hvbench.baselines import MODULES
from hvbench.baselines.task import open_dataset
from hvbench.config.load import assignments, load_config
from hvbench.data.batching import BatchStream
from hvbench.host.hardware import usable_cores
from hvbench.launch.commands import horovodrun, launch_environment, local_launch
from hvbench.launch.loopback import loopback_variables
from hvbench.terminal import say

RANKS = 2
Settings = dict[str, object]
DDP_ON_TEXT = ("--our-batches", "--compile-loss")
"""The flags with which DDP trains a Transformer fastest."""
# Frozen programs must not give up on each other.
_PATIENT = {"HOROVOD_GLOO_TIMEOUT_SECONDS": "3600", "HOROVOD_STALL_CHECK_DISABLE": "1"}
_ON_CPUS = {"CUDA_VISIBLE_DEVICES": ""}
_TWO_HOSTS = ["--gloo", "--network-interfaces", "eth0", "--start-timeout", "120", "-np", str(RANKS), "-H", "a:1,b:1"]
_PEER_NAMES = {
    "plain_horovod": "Plain Horovod + Keras",
    "multi_worker": "MultiWorkerMirroredStrategy",
    "ddp": "PyTorch DDP",
}


@dataclass(frozen=True)
class Peer:
    engine: str
    precision: str = "float32"
    flags: tuple[str, ...] = ()
    """Of its script, such as `--our-batches`."""
    settings: Settings = field(default_factory=dict, hash=False)

    @property
    def label(self) -> str:
        flags = [flag.removeprefix("--").replace("-", " ") for flag in self.flags]
        return ", ".join([_PEER_NAMES[self.engine], self.precision, *flags])

    @property
    def name(self) -> str:
        """For files."""
        return "-".join([self.engine, self.precision, *(flag.removeprefix("--") for flag in self.flags)])


@dataclass(frozen=True)
class Workload:
    preset: str
    settings: Settings

    @functools.cached_property
    def _work_by_step(self):
        config = load_config(self.preset, self.settings)
        split = open_dataset(config).splits["train"]
        return [], BatchStream(split, config.batch, config.seed, 0, RANKS).steps_from(0)

    def prepare(self) -> None:
        """Prepares the data, or refuses it, before anything is timed."""
        self.work_in_step(1000)

    def work_in_step(self, step: int) -> float:
        """Target tokens without padding, or images. Every program trains on the same ones."""
        known, coming = self._work_by_step
        while len(known) <= step:
            known.append(next(coming).global_loss_terms)
        return known[step]

    @property
    def data_in_words(self) -> str:
        return "real data" if "data.path" in self.settings else "synthetic data"

    def changed(self, settings: Settings) -> "Workload":
        return Workload(self.preset, self.settings | settings)

    def hvbench(
        self, run: Path, settings: Settings, link_mbit: int | None = None, flags: tuple[str, ...] = ("--benchmark",)
    ) -> Program:
        train = ["hvbench", "train", self.preset, *flags, "--run-dir", str(run)]
        command, environment = launch([*train, *assignments(self.settings | settings)], link_mbit)
        log = run / "launch-0/host-0/steps-rank-0.csv"
        return Program("hvbench", command, environment, log, self.work_in_step, rb"\d")

    def peer(self, peer: Peer, link_mbit: int | None = None) -> Program:
        """A baseline's bare script, which pays for no recording. Its steps are counted as it prints them."""
        return self._baseline([MODULES[peer.engine]], peer, link_mbit)

    def validated_peer(self, run: Path, peer: Peer, link_mbit: int | None) -> Program:
        """A baseline that records its steps and validations as hvbench does, and ends at the target."""
        return self._baseline(["hvbench.baselines", "--validate", f"--run-dir={run}", peer.engine], peer, link_mbit)

    def _baseline(self, module: list[str], peer: Peer, link_mbit: int | None) -> Program:
        settings = self.settings | peer.settings | {"threads": threads(), "precision": peer.precision}
        command, environment = launch([*module, self.preset, *peer.flags, *assignments(settings)], link_mbit)
        if peer.engine == "ddp":
            environment |= mkl.full_speed_variables()
        if not link_mbit:
            environment |= loopback_variables(environment)
        return Program(peer.label, command, environment, None, self.work_in_step, rb"\[0\]<stdout>:step \d")


def launch(module: list[str], link_mbit: int | None) -> tuple[list[str], dict[str, str]]:
    """The command and the environment for two ranks. With a link, they are on two hosts of the lab."""
    if link_mbit:
        command = [*HVBENCH, "lab", "--link", f"{link_mbit}mbit", "--", *horovodrun(_TWO_HOSTS, module)]
    else:
        command, _ = local_launch(RANKS, module)
    return command, launch_environment() | _PATIENT | _ON_CPUS


def run_to_end(program: Program, output: Path, shown: str | None = None) -> None:
    """Runs a program by itself. Of its output, what matches the pattern `shown` is also shown."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        output.open("w", buffering=1) as log,
        subprocess.Popen(program.command, env=program.environment, text=True, errors="replace", **streams) as process,
    ):
        for line in process.stdout:
            log.write(line)
            match = re.search(shown, line) if shown else None
            if match:
                say(f"  {match[0]}")
    if process.returncode:
        raise SystemExit(f"{program.name} failed. See {output}.")


def matmul(folder: Path, precision: str) -> Program:
    folder.mkdir()
    log = folder / "products"
    command, environment = local_launch(RANKS, ["benchmarks.speed.matmul", str(threads()), str(log), precision])
    environment |= _ON_CPUS | {"PYTHONPATH": os.fspath(Path(__file__).parents[2])}
    return Program("matmul", command, environment, log, lambda _: RANKS * 2.0 * WIDTH**3)


def threads() -> int:
    return max(1, int(usable_cores() // RANKS))
