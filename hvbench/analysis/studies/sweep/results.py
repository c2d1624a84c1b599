"""Each run of a sweep in a few figures, and the speed of a point over its repeats."""

import math
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hvbench.analysis.findings import UNUSED_COLUMNS, Findings, analyse, study_of
from hvbench.analysis.measures.hardware_use import sum_if_known
from hvbench.analysis.measures.uncertainty import Estimate, margin
from hvbench.analysis.studies.comparison import speed_of
from hvbench.errors import UserError, explain
from hvbench.rundir import tables
from hvbench.rundir.reader import Run, read_run
from hvbench.rundir.sweep import PlannedRun, Point, SweepDirectory


@dataclass(frozen=True)
class RunResult:
    planned: PlannedRun
    path: Path | None
    status: str
    cause: str | None = None
    speed: Estimate | None = None
    """None unless it counts."""
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Repeats:
    """Runs of one point that count."""

    point: Point
    runs: list[RunResult]

    @property
    def _speeds(self) -> list[Estimate]:
        return [run.speed for run in self.runs if run.speed]

    @property
    def speed(self) -> Estimate:
        """That of the mean run time. Its error is the repeats' scatter; a single run has only that of its steps."""
        if (count := len(speeds := self._speeds)) == 1:
            return speeds[0]
        paces = [1 / speed.mean for speed in speeds]
        mean, scatter = statistics.fmean(paces), statistics.stdev(paces)
        # `margin` takes half of the independent values as its degrees of freedom.
        return Estimate(1 / mean, scatter / math.sqrt(count) / mean**2, independent=2 * (count - 1))

    @property
    def median_run(self) -> RunResult:
        return sorted(self.runs, key=lambda run: run.speed.mean if run.speed else 0)[len(self.runs) // 2]

    def mean(self, fact: str) -> float:
        """NaN if a run lacks it."""
        return statistics.fmean(math.nan if run.facts[fact] is None else run.facts[fact] for run in self.runs)

    def has_step_of(self, other: "Repeats") -> bool:
        """Whether a rank does the same work with the same means."""
        same_threads = self.median_run.facts["threads"] == other.median_run.facts["threads"]
        return self.point.scaling != "strong" and same_threads and not self.lacks_cores

    @property
    def lacks_cores(self) -> bool:
        return any(run.facts["fewer_cores_than_ranks"] for run in self.runs)


def interval(name: str, value: float, *estimates: Estimate) -> dict[str, float]:
    """Of a value that is a multiple of one speed, or of the ratio of two."""
    spread = math.exp(margin(*estimates))
    return {name: value, f"{name}_low": value / spread, f"{name}_high": value * spread}


def result_of(sweep: SweepDirectory, planned: PlannedRun) -> RunResult:
    """One run that is damaged does not cost the others their report."""
    path = None
    try:
        state = sweep.state(planned)
        path = sweep.run_directory(planned, state.attempt).path if state.attempt else None
        if state.status != "complete" or planned.repeat is None or path is None:
            return RunResult(planned, path, state.status, state.cause)
        study = study_of(read_run(path, leave_out=UNUSED_COLUMNS))
        if study.timed.by_rank.empty:
            raise UserError("No step after warm-up was recorded by every rank. Give the point more steps.")
        speed = speed_of(study.timed, planned.point.unit)
        return RunResult(planned, path, "complete", None, speed, _facts(study.run, analyse(study)))
    except (UserError, OSError) as error:
        return RunResult(planned, path, "unusable", explain(error))


def _facts(run: Run, findings: Findings) -> dict[str, Any]:
    launch, overview, machines = run.last, findings["run"], findings["machines"]
    return {
        "started_s": launch.started_s,
        "launches": len(run.launches),
        **{key: overview[key] for key in ("hosts", "device", "precision", "synthetic_data")},
        "step_s": findings["step_time"]["mean_s"],
        **{key: findings["step_time"]["phases"][key] for key in ("compute_s", "wait_s")},
        "cores_used": sum_if_known([machine["cores_used_by_ranks"] for machine in machines]),
        "threads": launch.ranks[0].threads,
        "fewer_cores_than_ranks": any(len(own["ranks"]) > (own["usable_cores"] or math.inf) for own in machines),
        "bottleneck": {key: findings["bottleneck"][key] for key in ("cause", "summary")},
        "test_accuracy": None if overview["synthetic_data"] else findings["learning"]["test"]["accuracy"],
        "validation": [] if overview["synthetic_data"] else _validation(run, findings),
        "hardware": [
            {
                "cpu": machine["cpu_name"],
                "cores": machine["cores"],
                "usable_cores": machine["usable_cores"],
                "gpus": [gpu["name"] for gpu in findings["gpus"] if gpu["host"] in machine["hosts"]],
            }
            for machine in machines
        ],
        "memory_bytes": min(filter(None, (host.memory_bytes for host in launch.hosts)), default=None),
        "software": sorted(
            {f"{name} {version}" for host in launch.hosts for name, version in host.versions.items() if version}
        ),
    }


def _validation(run: Run, findings: Findings) -> list[dict[str, float]]:
    evaluations = run[tables.EVALUATIONS]
    own = evaluations[evaluations["split"] == "validation"].drop_duplicates("step", keep="last")
    if own.empty or not findings["data"]:
        return []
    epochs_per_step = findings["data"]["epochs"] / findings["run"]["steps"]
    return [
        {"epoch": step * epochs_per_step, "loss": loss} for step, loss in zip(own["step"], own["loss"], strict=True)
    ]
