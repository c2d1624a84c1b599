"""Runs whose speeds are to be compared, trained in turns of a few steps.

A shared machine's speed drifts by a tenth within a minute, which no prediction can know. So each run has a lab of its
own, and all but one are frozen. They are frozen while they save a checkpoint, which is not step time.
"""

import contextlib
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.verdicts.cases import WORKLOADS
from benchmarks.verdicts.inside import lab_command, train_command
from hvbench.rundir.layout import RunDirectory

_ROUNDS = 14


@dataclass(frozen=True)
class Variant:
    """A run that differs from its group's first, which is uncapped."""

    link_mbit: int | None = None
    flags: tuple[str, ...] = ()
    """What else `predict` must be told."""
    settings: dict[str, int] = field(default_factory=dict)
    workload: str | None = None


# workload: (steps in a turn, variants)
GROUPS = {
    "digits": (4, [*map(Variant, (200, 400, 800)), Variant(400, ("--accumulation", "2"), {"batch.accumulation": 2})]),
    "text": (3, [Variant(150), Variant(400)]),
    "small digits": (6, [Variant(300), Variant(1000)]),
    "digits, MPI": (4, [Variant(200), Variant(600)]),
    "digits, shared cores": (4, [Variant(500), Variant(500, ("--ranks", "4", "--hosts", "2"), {}, "digits, 4 ranks")]),
}


def turn_folder(folder: Path, group: str, number: int) -> Path:
    """Number 0 is the uncapped run."""
    return folder / f"turns-{list(GROUPS).index(group)}" / f"run-{number}"


class _Job:
    def __init__(self, lab: subprocess.Popen, run: RunDirectory) -> None:
        self._lab, self._run, self._frozen = lab, run, list[psutil.Process]()

    def _saves(self) -> int:
        file = self._run.launch(0) / "host-0/saves.csv"
        return file.read_bytes().count(b"\n") if file.exists() else 0

    def _wait_until(self, condition) -> None:
        while not condition():
            assert self._lab.poll() is None, f"{self._run.path} ended by itself"
            time.sleep(0.02)

    def _thaw(self) -> None:
        for process in self._frozen:
            process.resume()

    def take_turn(self) -> None:
        while True:
            saves = self._saves()
            self._thaw()
            self._wait_until(lambda: not self._frozen or self._saves() > saves)  # noqa: B023
            self._wait_until(self._is_saving)
            self._frozen = self._frozen or _ranks_and_sidecars(self._lab.pid)
            for process in self._frozen:
                process.suspend()
            if self._is_saving():  # Otherwise the next step has begun, and must not be held up.
                return

    def _is_saving(self) -> bool:
        return any(self._run.checkpoints.glob(".*.partial*"))

    def finish(self) -> None:
        self._run.stop_request.touch()
        self._thaw()
        assert self._lab.wait() == 0
        shutil.rmtree(self._run.checkpoints)


def _ranks_and_sidecars(lab_pid: int) -> list[psutil.Process]:
    commands = {
        own: own.as_dict(["cmdline"])["cmdline"] or [] for own in psutil.Process(lab_pid).children(recursive=True)
    }
    return [own for own, words in commands.items() if words[2:3] == ["train"] or "hvbench.monitors.agent" in words]


def record_group(folder: Path, group: str) -> None:
    (steps, variants), jobs = GROUPS[group], []
    (own := turn_folder(folder, group, 0).parent).mkdir(exist_ok=True)
    with contextlib.ExitStack() as held:
        for number, variant in enumerate([Variant(), *variants]):
            workload, run = WORKLOADS[variant.workload or group], turn_folder(folder, group, number)
            shutil.rmtree(run, ignore_errors=True)
            saving = {"checkpoint.every_steps": steps, "checkpoint.background": "false"}
            train = train_command(workload, folder, run, variant.settings | saving)
            log = held.enter_context((own / f"log-{number}.txt").open("wb"))
            command = [*lab_command(workload, variant.link_mbit), *train]
            lab = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            held.callback(lab.kill)
            jobs.append(_Job(lab, RunDirectory(run)))
            jobs[-1].take_turn()
        for job in jobs * _ROUNDS:
            job.take_turn()
        for job in jobs:
            job.finish()
    (own / "done").touch()
