"""All results of a sweep, or of a folder of sweeps."""

from collections import Counter
from dataclasses import dataclass

from hvbench.analysis.studies.sweep.axes import Distinction, axes_of, distinctions
from hvbench.analysis.studies.sweep.curve import PredictedCurve
from hvbench.analysis.studies.sweep.machines import ComparedResult, compare_machines
from hvbench.analysis.studies.sweep.repeats import Repeats, repeats_by_point
from hvbench.analysis.studies.sweep.runs import SweepRun, counted_runs, status_of
from hvbench.analysis.studies.sweep.scaling import SeriesGroup, series_groups
from hvbench.analysis.studies.sweep.series import series_of
from hvbench.rundir.sweep import Point, SweepManifest


@dataclass(frozen=True)
class Sweep:
    """A sweep as it was read: its plan, and each of its runs in the order of the points."""

    name: str
    manifest: SweepManifest
    runs: list[SweepRun]
    is_running: bool
    """Whether a process is carrying the sweep out."""

    @property
    def runs_by_status(self) -> Counter[str]:
        return Counter(status_of(run) for run in self.runs)

    @property
    def status(self) -> str:
        statuses = set(self.runs_by_status)
        if statuses & {"waiting", "running", "interrupted"}:
            return "running" if self.is_running else "unfinished"
        if "complete" not in statuses:
            return "failed"
        return "complete" if statuses <= {"complete", "skipped"} else "incomplete"

    @property
    def hosts(self) -> list[str]:
        return sorted({host for run in counted_runs(self.runs) for host in run.summary.hosts})


@dataclass(frozen=True)
class PointResult:
    name: Distinction
    point: Point
    repeats: Repeats | None
    """Absent if no run of the point counts."""


@dataclass(frozen=True)
class SweepReport:
    sweep: Sweep
    points: dict[str, PointResult]
    """By the id of the point."""
    groups: list[SeriesGroup]
    machines: list[ComparedResult]

    @property
    def measured(self) -> list[Repeats]:
        """The points that have runs which count."""
        return [result.repeats for result in self.points.values() if result.repeats]


@dataclass(frozen=True)
class LeftOut:
    """A sweep in a folder that cannot be used."""

    name: str
    cause: str


@dataclass(frozen=True)
class FolderReport:
    name: str
    sweeps: list[Sweep]
    left_out: list[LeftOut]
    machines: list[ComparedResult]


def analyse_sweep(sweep: Sweep, curves: dict[str, PredictedCurve]) -> SweepReport:
    """Analyse one sweep. `curves` holds the predicted curves by the key of their series."""
    points = sweep.manifest.points
    measured = repeats_by_point(sweep.runs)
    names = distinctions([axes_of(point) for point in points])
    results = [PointResult(name, point, measured.get(point.id)) for name, point in zip(names, points, strict=True)]
    return SweepReport(
        sweep=sweep,
        points={result.point.id: result for result in results},
        groups=series_groups(series_of(points), measured, curves),
        machines=compare_machines({sweep.name: counted_runs(sweep.runs)}),
    )


def analyse_folder(name: str, sweeps: dict[str, Sweep], left_out: list[LeftOut]) -> FolderReport:
    """Compare the sweeps of a folder, which are given by their names in it, across hosts and dates."""
    machines = compare_machines({entry: counted_runs(sweep.runs) for entry, sweep in sweeps.items()})
    return FolderReport(name, list(sweeps.values()), left_out, machines)
