"""Reading the sources of a prediction: runs, sweeps and tables of points."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hvbench import units
from hvbench.analysis.causes.pricing import ModelledRun
from hvbench.analysis.measures.measured_run import UNUSED_COLUMNS, measure
from hvbench.analysis.prediction import CannotPredict, with_phases
from hvbench.analysis.studies.forecast.points import MeasuredPoint, point_of_row, points_of_run
from hvbench.analysis.studies.sweep.curve import points_of_sweep
from hvbench.analysis.studies.sweep.runs import counted_runs
from hvbench.errors import UserError
from hvbench.importers.parsing.nccl_tests import is_nccl_tests, read_calibration
from hvbench.importers.points import PointTable, read_measured_points
from hvbench.reports.sweep.loading import load_sweep
from hvbench.reports.wording.prediction import why_no_point
from hvbench.rundir.manifest import read_manifest
from hvbench.rundir.netbench_result import NetbenchResult
from hvbench.rundir.reader import read_run
from hvbench.rundir.sweep import SweepDirectory, sweeps_in


@dataclass
class Sources:
    paths: list[Path]
    points: list[MeasuredPoint] = field(default_factory=list)
    run: ModelledRun | None = None
    """Set if the only source is a run with phases."""
    notes: list[str] = field(default_factory=list)


def load_sources(paths: Sequence[Path], only: Sequence[str] = ()) -> Sources:
    """A source that is named twice counts once. `only` keeps the points that agree with each KEY=VALUE."""
    sources = Sources(list({path.resolve(): path for path in paths}.values()))
    for path in sources.paths:
        if path.exists() and not path.is_dir():
            _add_table(sources, path)
        elif sweeps := sweeps_in(path):
            for sweep in sweeps:
                _add_sweep(sources, sweep)
        else:
            _add_run(sources, path)
    for condition in only:
        sources.points = _agreeing(sources.points, condition)
    return sources


def load_calibration(path: Path) -> NetbenchResult:
    if is_nccl_tests(path):
        return read_calibration(path)
    with path.open("rb") as file:
        if not file.read(1024).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            raise UserError(f"{path} is neither a result of `hvbench netbench --output` nor the output of nccl-tests.")
    return read_manifest(path, NetbenchResult)


def table_notes(table: PointTable) -> list[str]:
    notes = []
    if table.ignored_columns:
        notes.append(f"These columns of {table.path} are not used: {units.listed(table.ignored_columns)}.")
    if table.untimed_lines:
        notes.append(
            f"These lines of {table.path} have no step_s, and are left out: {units.listed(table.untimed_lines)}."
        )
    return notes


def _add_table(sources: Sources, path: Path) -> None:
    table = read_measured_points(path)
    sources.points += [point_of_row(str(path), row) for row in table.rows]
    sources.notes += table_notes(table)


def _add_run(sources: Sources, path: Path) -> None:
    measured = measure(read_run(path, leave_out=UNUSED_COLUMNS))
    if len(sources.paths) == 1:
        sources.run = with_phases(measured)
    try:
        sources.points += points_of_run(measured, sources.run)
    except CannotPredict as error:
        raise UserError(why_no_point(error.obstacle, path)) from None
    if not sources.run and measured.timed.launch.touched_rows:
        raise UserError(f"{path} exchanges touched rows, whose bytes grow with the global batch. Give it alone.")


def _add_sweep(sources: Sources, directory: SweepDirectory) -> None:
    manifest = directory.read()
    if manifest.is_tuning:
        raise UserError(f"{directory.path} is a tuning. Give one of the runs in {directory.runs}.")
    sweep = load_sweep(directory, manifest).sweep
    points = points_of_sweep(counted_runs(sweep.runs))
    if not points:
        raise UserError(f"{directory.path} has no complete run with dense gradients to predict from.")
    sources.points += points
    left_out = sum(planned.repeat is not None for planned in manifest.runs) - len(points)
    if left_out:
        sources.notes.append(f"{directory.path} has {units.counted(left_out, 'run')} more, which cannot be used.")


def _agreeing(points: list[MeasuredPoint], condition: str) -> list[MeasuredPoint]:
    """A point that lacks the trait agrees, as one rank alone does with every kind of exchange."""
    trait, _, value = condition.partition("=")
    found = [point.traits[trait] for point in points if trait in point.traits]
    if not found:
        traits = units.listed((name for point in points for name in point.traits), most=20) or "none"
        raise UserError(f"--only {condition} names no KEY of KEY=VALUE. The sources have these keys: {traits}.")
    if value not in found:
        raise UserError(f"--only {condition} leaves no point. The values of {trait} are: {units.listed(found)}.")
    return [point for point in points if point.traits.get(trait, value) == value]
