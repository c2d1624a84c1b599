"""Each run of a sweep in a few figures, so that only one run's tables need to be in memory at a time."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hvbench.analysis.causes.finding import Finding
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.measures.missing import known, sum_if_known
from hvbench.analysis.measures.uncertainty import Estimate
from hvbench.analysis.report import RunReport
from hvbench.analysis.studies.forecast.points import MeasuredPoint, point_to_fit
from hvbench.analysis.studies.speed import speed_of
from hvbench.rundir import tables
from hvbench.rundir.manifest import Launch
from hvbench.rundir.sweep import PlannedRun, Point

# Two batches or numbers of steps that differ by less than this share count as the same.
_ALIKE_WITHIN = 0.1


@dataclass(frozen=True)
class MachineHardware:
    """What the hardware fingerprint covers of one machine. Renaming a field changes every fingerprint."""

    cpu: str | None
    cores: int | None
    usable_cores: float | None
    gpus: list[str | None]


class ValidationLoss(NamedTuple):
    epoch: float
    loss: float | None


@dataclass(frozen=True)
class RunSummary:
    """What a sweep's report needs of a run that counts."""

    speed: Estimate
    """In the point's unit."""
    steps_per_s: Estimate
    steps: int
    examples_per_step: float | None
    """The examples of all ranks in the median step, if every step of every rank has its count."""
    started_s: float
    launches: int
    hosts: list[str]
    device: str | None
    precision: str | None
    synthetic_data: bool | None
    step_s: float
    compute_s: float | None
    wait_s: float | None
    cores_used: float | None
    """The cores that all ranks together kept busy."""
    threads: int | None
    fewer_cores_than_ranks: bool
    test_accuracy: float | None
    validation: list[ValidationLoss]
    hardware: list[MachineHardware]
    memory_bytes: int | None
    """The memory of the smallest host."""
    software: list[str]
    finding: Finding
    """What limits the run's steps."""
    point: MeasuredPoint | None
    """The run as the step model is fitted to it."""


@dataclass(frozen=True)
class CountedRun:
    """A run that is complete and has timed steps."""

    planned: PlannedRun
    path: Path
    summary: RunSummary
    limit: str
    """The cause that the run's own report names."""
    is_limit_inferred: bool
    """Whether that cause rests on a comparison with one rank alone."""

    @property
    def run_time_s(self) -> float:
        """The time of the point's work at this run's speed."""
        return self.planned.point.work / self.summary.speed.mean


@dataclass(frozen=True)
class UncountedRun:
    """A run that has not ended well, cannot be read, or was only profiled."""

    planned: PlannedRun
    path: Path | None
    status: str
    cause: str | None


SweepRun = CountedRun | UncountedRun


def status_of(run: SweepRun) -> str:
    return "complete" if isinstance(run, CountedRun) else run.status


def counted_runs(runs: list[SweepRun]) -> list[CountedRun]:
    return [run for run in runs if isinstance(run, CountedRun)]


def summarise(point: Point, measured: MeasuredRun, report: RunReport) -> RunSummary:
    """Reduce a run that has timed steps to its summary."""
    launch = measured.run.last
    has_quality = not launch.synthetic_data
    memories_bytes = [host.memory_bytes for host in launch.hosts if host.memory_bytes]
    steps_per_s = speed_of(measured.timed, "steps")
    examples = examples_per_step(measured)
    # The speed of a command without examples gets its unit once all runs of its series are known.
    speed = steps_per_s
    if point.unit != "batches" and (examples or not point.command):
        speed = speed_of(measured.timed, point.unit)
    return RunSummary(
        speed=speed,
        steps_per_s=steps_per_s,
        steps=report.run.steps or len(measured.timed.chief),
        examples_per_step=examples,
        started_s=launch.started_s,
        launches=len(measured.run.launches),
        hosts=[host.name for host in launch.hosts],
        device=launch.ranks[0].device,
        precision=launch.precision,
        synthetic_data=launch.synthetic_data,
        step_s=measured.timed.mean_s,
        compute_s=report.step_time.phases.compute_s,
        wait_s=report.step_time.phases.wait_s,
        cores_used=sum_if_known([machine.cores_used_by_ranks for machine in measured.machines]),
        threads=launch.ranks[0].threads,
        fewer_cores_than_ranks=lacks_cores(measured),
        test_accuracy=report.learning.test.accuracy if has_quality else None,
        validation=_validation(measured, report) if has_quality else [],
        hardware=_hardware(measured),
        memory_bytes=min(memories_bytes, default=None),
        software=_software(launch),
        finding=report.verdict.main,
        point=point_to_fit(measured),
    )


def examples_per_step(measured: MeasuredRun) -> float | None:
    timed = measured.timed
    all_ranks_recorded = timed.chief["step"].isin(timed.by_rank["step"]).to_numpy()
    return known(float(np.median(timed.matrix("examples")[all_ranks_recorded].sum(axis=1))))


def are_alike(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_ALIKE_WITHIN)


def lacks_cores(measured: MeasuredRun) -> bool:
    """Whether any machine had fewer usable cores than ranks."""
    return any(len(machine.ranks) > machine.usable_cores for machine in measured.machines if machine.usable_cores)


def _validation(measured: MeasuredRun, report: RunReport) -> list[ValidationLoss]:
    evaluations = measured.run[tables.EVALUATIONS]
    validations = evaluations[evaluations["split"] == "validation"].drop_duplicates("step", keep="last")
    if report.data is None or report.data.epochs is None or not report.run.steps:
        return []
    epochs_per_step = report.data.epochs / report.run.steps
    pairs = zip(validations["step"], validations["loss"], strict=True)
    return [ValidationLoss(step * epochs_per_step, known(loss)) for step, loss in pairs]


def _hardware(measured: MeasuredRun) -> list[MachineHardware]:
    hardware = []
    for machine in measured.machines:
        gpus = [gpu.name for gpu in measured.gpus if gpu.host in machine.hosts]
        hardware.append(MachineHardware(machine.cpu_name, machine.cores, machine.usable_cores, gpus))
    return hardware


def _software(launch: Launch) -> list[str]:
    """Each package with its version, on any host."""
    packages = set()
    for host in launch.hosts:
        packages |= {f"{name} {version}" for name, version in host.versions.items() if version}
    return sorted(packages)
