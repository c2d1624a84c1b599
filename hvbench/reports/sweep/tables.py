"""The tables of a sweep's report."""

import shlex
from collections import defaultdict
from pathlib import Path

from hvbench import units
from hvbench.analysis.studies.sweep.axes import method_of
from hvbench.analysis.studies.sweep.repeats import Repeats
from hvbench.analysis.studies.sweep.report import SweepReport
from hvbench.analysis.studies.sweep.runs import CountedRun, SweepRun, UncountedRun, status_of
from hvbench.analysis.studies.sweep.scaling import SeriesGroup
from hvbench.reports.intervals import interval_text
from hvbench.reports.outline import Table
from hvbench.reports.sweep.loading import Verdicts
from hvbench.reports.sweep.wording import UNIT_LABELS, group_title, method_name, title_in

_STATUSES_OF_LOST_RUNS = ("failed", "hung", "skipped", "unusable")


def results_table(group: SeriesGroup, verdicts: Verdicts) -> Table:
    speed_label = UNIT_LABELS[group.points[0].repeats.point.unit].capitalize()
    header = [_kind_of_method(group).capitalize(), "Ranks", "Hosts", "Run time", speed_label]
    if group.varies_ranks:
        header += ["Speed-up", "Efficiency"]
    header += ["Waiting", "Limit"]
    rows = []
    for scaled in group.points:
        repeats = scaled.repeats
        point = repeats.point
        cells = [
            method_name(method_of(point)),
            f"{point.ranks} †" if repeats.lacks_cores else str(point.ranks),
            str(len(point.slots)),
            interval_text(repeats.run_time_s, units.duration),
            units.figure(repeats.speed.mean),
        ]
        if group.varies_ranks:
            cells += [interval_text(scaled.speedup), units.percent(scaled.efficiency.value)]
        cells += [units.percent(repeats.waiting_share), _limit_cell(repeats, verdicts)]
        rows.append(cells)
    return Table(group_title(group), header, rows, _results_note(group), is_main=True)


def _kind_of_method(group: SeriesGroup) -> str:
    return "command" if group.series[0].method.command else "engine"


def _results_note(group: SeriesGroup) -> str:
    sentences = [
        "Run time is that of the training steps at their measured pace, without start-up.",
        "In brackets: 95% intervals over the repeats.",
        "Waiting is the share of a step spent in the exchange or on a slower rank.",
    ]
    if group.series[0].method.command:
        sentences.insert(1, _work_text(group))
    if group.varies_ranks:
        baselines = sorted({series.baseline_ranks for series in group.series})
        sentences.append(
            f"Speed-up is against the same {_kind_of_method(group)}'s fewest ranks: {units.listed(baselines)}."
        )
        summaries = [scaled.repeats.median_run.summary for scaled in group.points]
        threads = sorted({summary.threads for summary in summaries if summary.device == "cpu" and summary.threads})
        if len(threads) > 1:
            setting = "environment.OMP_NUM_THREADS" if group.series[0].method.command else "threads"
            sentences.append(
                f"A rank had {units.listed(threads)} threads, as the cores allowed, so more ranks were not "
                f"simply more hardware. --set {setting}=1 holds that fixed."
            )
    if any(scaled.repeats.lacks_cores for scaled in group.points):
        sentences.append("† Fewer cores than ranks.")
    return " ".join(sentences)


def _work_text(group: SeriesGroup) -> str:
    """The work that each command's run time is for, which the sweep's file need not say."""
    works = []
    for series in group.series:
        point = series.points[0].repeats.point
        if group.scaling == "weak":
            amount = f"{point.work // point.ranks:,} {point.unit} a rank"
        else:
            amount = f"{point.work:,} {point.unit} in all"
        works.append(f"{amount} with {method_name(series.method)}")
    return f"It is for {units.listed(works)}."


def _limit_cell(repeats: Repeats, verdicts: Verdicts) -> str:
    run = repeats.representative_run
    cell = verdicts[run.planned.id].main.label
    if run.is_limit_inferred:
        cell += " (inferred)"
    if len(repeats.agreeing_runs) < len(repeats.runs):
        cell += f" ({len(repeats.agreeing_runs)} of {len(repeats.runs)})"
    return cell


def lost_runs_table(report: SweepReport) -> Table:
    """The runs that ended without a result. Repeats of a point that ended alike share a row."""
    repeats_by_ending = defaultdict(list)
    for run in report.sweep.runs:
        if isinstance(run, UncountedRun) and run.status in _STATUSES_OF_LOST_RUNS:
            repeats_by_ending[run.planned.point.id, run.status, run.cause or ""].append(_repeat_name(run))
    rows = [
        [title_in(report, report.points[point_id].point), units.listed(repeats), status, cause]
        for (point_id, status, cause), repeats in repeats_by_ending.items()
    ]
    return Table("Runs that do not count", ["Point", "Repeats", "Status", "Cause"], rows, is_main=True)


def verdicts_table(report: SweepReport, verdicts: Verdicts) -> Table:
    rows = []
    for repeats in report.measured:
        summary = verdicts[repeats.representative_run.planned.id].main.summary
        rows.append([title_in(report, repeats.point), _limit_cell(repeats, verdicts), summary])
    return Table("Each point's verdict", ["Point", "Limit", "Evidence and remedy"], rows)


def runs_table(report: SweepReport, directory: Path) -> Table:
    rows = []
    for run in report.sweep.runs:
        if run.path is None:
            continue
        status = status_of(run)
        run_time_s = None
        if isinstance(run, CountedRun):
            run_time_s = run.run_time_s
            if run.summary.launches > 1:
                status += ", resumed"
        path = str(run.path.relative_to(directory))
        rows.append([title_in(report, run.planned.point), _repeat_name(run), status, units.duration(run_time_s), path])
    note = "`hvbench report` on a run's directory tells all about it."
    return Table("Runs", ["Point", "Repeat", "Status", "Run time", "Directory"], rows, note)


def programs_table(report: SweepReport) -> Table:
    """The user's commands that the labels stand for."""
    rows = []
    for point in report.sweep.manifest.points:
        if point.command:
            row = [point.study, point.command.label, point.command.text, point.command.start, point.command.folder]
            if row not in rows:
                rows.append(row)
    return Table("Your commands", ["Matrix", "Name", "Command", "Start", "Folder"], rows)


def commands_table(commands: list[list[str]]) -> Table:
    rows = [["began" if number == 0 else "resumed", shlex.join(words)] for number, words in enumerate(commands)]
    return Table("Commands", ["The sweep", "With"], rows)


def _repeat_name(run: SweepRun) -> str:
    return "profile" if run.planned.repeat is None else str(run.planned.repeat)
