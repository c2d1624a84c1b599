"""The command that starts each program on two ranks."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks.large_corpus import HVBENCH
from benchmarks.speed.matmul import WIDTH
from benchmarks.speed.turns import Program
from hvbench.baselines import MODULES
from hvbench.baselines.task import open_dataset
from hvbench.config.load import assignments, load_config
from hvbench.data.batching import BatchStream
from hvbench.host.hardware import usable_cores
from hvbench.launch.commands import local_launch
from hvbench.launch.loopback import loopback_variables

RANKS = 2
# Frozen programs must not give up on each other.
_PATIENT = {"HOROVOD_GLOO_TIMEOUT_SECONDS": "3600", "HOROVOD_STALL_CHECK_DISABLE": "1"}
_ON_CPUS = {"CUDA_VISIBLE_DEVICES": ""}
# `monitor` and its agent are never frozen, so what little they use is taken from both programs alike.
_LIGHT_WATCH = ("--period", "10", "--stall", "3600")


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
        log = folder / "launch-0/host-0/steps-rank-0.csv"
        return Program("hvbench", command, environment | _PATIENT | _ON_CPUS, log, self.work_in_step, rb"\d")

    def peer(self, folder: Path, name: str, our_batches: bool, precision: str) -> Program:
        """A baseline's script under `monitor`. Its steps are counted as it prints them; the records come later."""
        settings = self.settings | {"threads": threads(), "precision": precision}
        script = [MODULES["plain_horovod" if name == "horovod" else name], self.preset, *assignments(settings)]
        if our_batches:
            script.append("--our-batches")
        launch, environment = local_launch(RANKS, script)
        command = [*HVBENCH, "monitor", "--run-dir", str(folder), *_LIGHT_WATCH, "--", *launch]
        environment |= _PATIENT | _ON_CPUS | loopback_variables(environment)
        return Program(name, command, environment, None, self.work_in_step, rb"\[0\]<stdout>:step \d")


def matmul(folder: Path, precision: str) -> Program:
    folder.mkdir()
    log = folder / "products"
    command, environment = local_launch(RANKS, ["benchmarks.speed.matmul", str(threads()), str(log), precision])
    environment |= _ON_CPUS | {"PYTHONPATH": os.fspath(Path(__file__).parents[2])}
    return Program("matmul", command, environment, log, lambda _: RANKS * 2.0 * WIDTH**3)


def threads() -> int:
    return max(1, int(usable_cores() // RANKS))
