"""The command that starts each program on two ranks."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks.large_corpus import HVBENCH
from benchmarks.speed.matmul import WIDTH
from benchmarks.speed.turns import Program
from hvbench.baselines.task import open_dataset
from hvbench.config.load import assignments, load_config
from hvbench.data.batching import BatchStream
from hvbench.host.hardware import usable_cores
from hvbench.launch.commands import local_launch

RANKS = 2
# Frozen programs must not give up on each other.
_PATIENT = {"HOROVOD_GLOO_TIMEOUT_SECONDS": "3600", "HOROVOD_STALL_CHECK_DISABLE": "1"}
_ON_CPUS = {"CUDA_VISIBLE_DEVICES": ""}


@dataclass(frozen=True)
class Workload:
    preset: str
    settings: dict[str, object]

    @functools.cached_property
    def _work_by_step(self):
        config = load_config(self.preset, self.settings)
        split = open_dataset(config).splits["train"]
        return [], BatchStream(split, config.batch, config.seed, 0, RANKS).steps_from(0)

    def work_in_step(self, step: int) -> float:
        """Target tokens without padding, or images. Every program trains on the same ones."""
        known, coming = self._work_by_step
        while len(known) <= step:
            known.append(next(coming).global_loss_terms)
        return known[step]

    def hvbench(self, folder: Path, settings: dict[str, object], link_mbit: int | None = None) -> Program:
        train = [
            "hvbench",
            "train",
            self.preset,
            "--benchmark",
            "--run-dir",
            str(folder),
            *assignments(self.settings | settings),
        ]
        command, environment = local_launch(RANKS, train)
        if link_mbit:
            hosts = ["--network-interfaces", "eth0", "--start-timeout", "120", "-np", str(RANKS), "-H", "a:1,b:1"]
            command = [*HVBENCH, "lab", "--link", f"{link_mbit}mbit", "--", "horovodrun", "--gloo", *hosts, *train]
        return self._program("hvbench", command, environment, folder)

    def peer(self, folder: Path, name: str, our_batches: bool, precision: str) -> Program:
        settings = self.settings | {"threads": threads(), "precision": precision, "monitor.enabled": False}
        arguments = ["plain_horovod" if name == "horovod" else name, self.preset, "--run-dir", str(folder)]
        arguments += [*assignments(settings), *["--our-batches"] * our_batches]
        return self._program(name, *local_launch(RANKS, ["hvbench.baselines", *arguments]), folder)

    def _program(self, name: str, command: list[str], environment: dict[str, str], folder: Path) -> Program:
        log = folder / "launch-0/host-0/steps-rank-0.csv"
        return Program(name, command, environment | _PATIENT | _ON_CPUS, log, self.work_in_step, header_lines=1)


def matmul(folder: Path, precision: str) -> Program:
    folder.mkdir()
    log = folder / "products"
    command, environment = local_launch(RANKS, ["benchmarks.speed.matmul", str(threads()), str(log), precision])
    environment |= _ON_CPUS | {"PYTHONPATH": os.fspath(Path(__file__).parents[2])}
    return Program("matmul", command, environment, log, lambda _: RANKS * 2.0 * WIDTH**3)


def threads() -> int:
    return max(1, int(usable_cores() // RANKS))
