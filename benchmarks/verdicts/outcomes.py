"""What the report said of each run, beside what was done to it."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import hvbench_json
from benchmarks.verdicts.cases import CASES, WORKLOADS, Case
from benchmarks.verdicts.inside import run_folder
from hvbench.terminal import Progress

_COSTLY = 0.2


@dataclass(frozen=True)
class Recorded:
    number: int
    case: Case
    run: Path
    fault_started_s: float
    report: dict

    @property
    def is_healthy(self) -> bool:
        return self.case.fault_name == "none"

    @property
    def step_and_saving_s(self) -> float:
        """A mean step with its share of the saves, apart from the save that every run ends with."""
        with (self.run / "launch-0/host-0/saves.csv").open() as file:
            saves_s = [float(row["duration_s"]) for row in csv.DictReader(file)]
        account = self.report["time_account"]
        outside_steps_s = sum(account[key] for key in ("startup_s", "evaluation_s", "saving_s", "other_s"))
        in_steps_s = self.report["run"]["wall_s"] - outside_steps_s
        return (1 + sum(saves_s[:-1]) / in_steps_s) * self.report["step_time"]["mean_s"]


@dataclass(frozen=True)
class Outcome(Recorded):
    twin: Recorded
    """The healthy run of the same workload that is nearest in time."""

    @property
    def verdict(self) -> dict:
        return self.report["bottleneck"]

    @property
    def slowdown(self) -> float:
        """How much longer a step takes than in the healthy run, as a share of that."""
        return self.step_and_saving_s / self.twin.step_and_saving_s - 1

    @property
    def is_costly(self) -> bool:
        return not self.is_healthy and self.slowdown >= _COSTLY

    @property
    def is_right(self) -> bool:
        return self.verdict["cause"] == self.case.cause

    @property
    def onset_error_s(self) -> float | None:
        """How long after the fault began the report lets its slowdown begin, or None if it found none."""
        found = [slowdown for slowdown in self.report["slowdowns"] if slowdown["cause"] == self.case.cause]
        if not found:
            return None
        return min(slowdown["started_s"] for slowdown in found) - self.fault_started_s


def read_outcomes(folder: Path) -> list[Outcome]:
    runs = [run_folder(folder, number) for number in range(len(CASES))]
    recorded = []
    with Progress("report", len(runs)) as progress, ThreadPoolExecutor(2) as pool:
        for number, report in enumerate(pool.map(lambda run: hvbench_json("report", run), runs)):
            progress.update(number)
            started_s = json.loads((folder / f"truth-{number:02}.json").read_text())["fault_started_s"]
            recorded.append(Recorded(number, CASES[number], runs[number], started_s, report))
    return [Outcome(**vars(run), twin=_healthy_twin(run, recorded)) for run in recorded]


def _healthy_twin(run: Recorded, all_runs: list[Recorded]) -> Recorded:
    workload = WORKLOADS[run.case.workload].healthy_as or run.case.workload
    twins = [other for other in all_runs if other.is_healthy and other.case.workload == workload]
    return min(twins, key=lambda twin: abs(twin.fault_started_s - run.fault_started_s))
