"""Reading the runs of sweeps. Each run is reduced to a summary before the next is read, so memory holds only one."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from hvbench.analysis.causes.verdict import judge
from hvbench.analysis.measures.measured_run import UNUSED_COLUMNS, MeasuredRun, measure
from hvbench.analysis.report import analyse
from hvbench.analysis.studies.sweep.commands import with_commands_settled
from hvbench.analysis.studies.sweep.curve import PredictedCurve, predicted_curve, run_to_predict_from
from hvbench.analysis.studies.sweep.repeats import Repeats, one_rank_step, repeats_by_point
from hvbench.analysis.studies.sweep.report import LeftOut, Sweep
from hvbench.analysis.studies.sweep.runs import CountedRun, SweepRun, UncountedRun, summarise
from hvbench.analysis.studies.sweep.scaling import measured_points
from hvbench.analysis.studies.sweep.series import one_rank_points, series_of
from hvbench.errors import UserError, explain
from hvbench.reports.wording.alerts import word_alerts
from hvbench.reports.wording.verdict import WordedVerdict, word_verdict
from hvbench.rundir.lock import is_locked
from hvbench.rundir.reader import read_run
from hvbench.rundir.sweep import PlannedRun, Point, SweepDirectory, SweepManifest
from hvbench.terminal import Progress

Verdicts = dict[str, WordedVerdict]
"""The verdict of each run that counts, by the run's id. It is worded while the run's tables are at hand."""


@dataclass(frozen=True)
class LoadedSweep:
    sweep: Sweep
    verdicts: Verdicts


@dataclass(frozen=True)
class LoadedFolder:
    sweeps: dict[str, Sweep]
    """By their names in the folder."""
    left_out: list[LeftOut]


def load_folder(directories: list[SweepDirectory]) -> LoadedFolder:
    """Read the sweeps of a folder. One that is damaged, or is a copy of another, is left out."""
    sweeps = {}
    left_out = []
    names_by_token: dict[str, str] = {}
    for directory in directories:
        name = directory.path.name
        try:
            manifest = directory.read()
        except UserError as error:
            left_out.append(LeftOut(name, str(error)))
            continue
        if manifest.token in names_by_token:
            left_out.append(LeftOut(name, f"It is a copy of {names_by_token[manifest.token]}."))
            continue
        names_by_token[manifest.token] = name
        sweeps[name] = load_sweep(directory, manifest).sweep
    return LoadedFolder(sweeps, left_out)


def load_sweep(directory: SweepDirectory, manifest: SweepManifest) -> LoadedSweep:
    """Read each run. Those of one rank come first, because runs without phases are judged against them."""
    one_rank_point_of = one_rank_points(series_of(manifest.points))
    on_one_rank = [planned for planned in manifest.runs if planned.point.ranks == 1]
    on_more_ranks = [planned for planned in manifest.runs if planned.point.ranks > 1]
    runs: dict[str, SweepRun] = {}
    verdicts: Verdicts = {}

    with Progress("Reading run", len(manifest.runs)) as progress:
        for batch in (on_one_rank, on_more_ranks):
            read_so_far = repeats_by_point(list(runs.values()))
            for planned in batch:
                progress.update(len(runs), directory.path.name)
                one_rank_point = one_rank_point_of.get(planned.point.id)
                alone = read_so_far.get(one_rank_point.id) if one_rank_point else None
                runs[planned.id], verdict = _read_run(directory, planned, alone)
                if verdict:
                    verdicts[planned.id] = verdict

    place_of_point = {point.id: place for place, point in enumerate(manifest.points)}
    in_order = sorted(runs.values(), key=lambda run: place_of_point[run.planned.point.id])
    sweep = Sweep(directory.path.resolve().name, manifest, in_order, is_running=bool(is_locked(directory)))
    return LoadedSweep(with_commands_settled(sweep), verdicts)


def _read_run(
    directory: SweepDirectory, planned: PlannedRun, alone: Repeats | None
) -> tuple[SweepRun, WordedVerdict | None]:
    """Read one run, with its verdict if it counts. A damaged run does not cost the others their report."""
    path = None
    try:
        state = directory.state(planned)
        if state.attempt:
            path = directory.run_directory(planned, state.attempt).path
        if state.status != "complete" or planned.repeat is None or path is None:
            return UncountedRun(planned, path, state.status, state.cause), None
        return _counted_run(planned, path, alone)
    except (UserError, OSError) as error:
        return UncountedRun(planned, path, "unusable", explain(error)), None


def _counted_run(planned: PlannedRun, path: Path, alone: Repeats | None) -> tuple[CountedRun, WordedVerdict]:
    measured = _measured(path)
    if measured.timed.by_rank.empty:
        raise UserError("No step after warm-up was recorded by every rank. Give the point more steps.")
    report = analyse(measured)
    if alone and not measured.timed.has_phases:
        baseline = one_rank_step(planned.point, measured, alone)
        report = dataclasses.replace(report, verdict=judge(measured, baseline=baseline))
    verdict = word_verdict(report.verdict, measured, word_alerts(report.alerts, measured.run))
    run = CountedRun(
        planned,
        path,
        summarise(planned.point, measured, report),
        limit=verdict.main.cause,
        is_limit_inferred=report.verdict.inferred,
    )
    return run, verdict


def predicted_curves(sweep: Sweep) -> dict[str, PredictedCurve]:
    """The curve of each series that has one, by the series' key. The run that it rests on is read again."""
    measured = repeats_by_point(sweep.runs)
    curves = {}
    for series in series_of(sweep.manifest.points):
        points = measured_points(series, measured)
        basis = run_to_predict_from(points)
        if basis is None or not _has_known_batches(points[0].point):
            continue
        curve = predicted_curve(points, basis, _measured(basis.path))
        if curve:
            curves[series.key] = curve
    return curves


def _has_known_batches(point: Point) -> bool:
    """Whether it is known which batch a rank would have on any number of ranks."""
    return point.scaling != "other" and (point.scaling != "strong" or point.unit != "batches")


def _measured(path: Path) -> MeasuredRun:
    return measure(read_run(path, leave_out=UNUSED_COLUMNS))
