"""The content of a tuning's report."""

import shlex
from pathlib import Path

from hvbench import units
from hvbench.analysis.studies.tuning.leaderboard import Leaderboard, Race
from hvbench.analysis.studies.tuning.report import TuningReport
from hvbench.analysis.studies.tuning.trials import Outcome
from hvbench.reports.outline import KeyFigure, Outline, Table
from hvbench.reports.tuning.answers import leaderboard_verdict, main_verdict, race_answer, target_answer
from hvbench.reports.tuning.tables import failures_table, leaderboard_table, race_table, reruns_table, trials_table
from hvbench.reports.tuning.wording import entrant_name, hardware_names

# Evaluations are too far apart if their period is more than this share of the best time.
_COARSE_SHARE = 0.25


def tuning_outline(report: TuningReport, folder: Path) -> Outline:
    """The outline of the report that is written into `folder`."""
    boards = report.leaderboards
    races = [(board, race) for board in boards for race in board.races]
    further_verdicts = [leaderboard_verdict(board) for board in boards[1:]]
    tables = [leaderboard_table(board) for board in boards]
    tables += [race_table(board, race) for board, race in races]
    tables.append(failures_table(report.trials))
    tables += [reruns_table(target) for target in report.targets]
    commands = Table("Commands", ["Run as"], [[shlex.join(words)] for words in report.commands])
    answers = [race_answer(board, race) for board, race in races]
    answers += [target_answer(target) for target in report.targets]
    return Outline(
        title=report.name,
        status=report.status,
        subtitle=_subtitle(report),
        alerts=_alerts(report),
        verdict=main_verdict(report),
        other_findings=[f"{verdict.title}. {verdict.detail}" for verdict in further_verdicts],
        notices=[notice for board, race in races for notice in _race_notices(board, race)],
        figures=_figures(report),
        answers=answers,
        tables=[table for table in tables if table.rows],
        appendix=[trials_table(report.trials, folder), commands],
    )


def _subtitle(report: TuningReport) -> str:
    algorithms = {trial.labels.algorithm for trial in report.trials}
    workloads = {trial.point.workload_name for trial in report.trials}
    return f"a tuning of {units.counted(len(algorithms), 'algorithm')} on {units.listed(sorted(workloads))}"


def _figures(report: TuningReport) -> list[KeyFigure]:
    figures = [KeyFigure("Trials", f"{len(report.trials):,}")]
    for outcome, count in sorted(report.trials_by_outcome.items(), reverse=True):
        figures.append(KeyFigure(outcome.capitalize(), f"{count:,}"))
    figures.append(KeyFigure("Training time", units.duration(report.training_s)))
    return figures


def _alerts(report: TuningReport) -> list[str]:
    """The trials that are missing from the verdict, and how to get them."""
    alerts = []
    unfinished = report.trials_by_outcome[Outcome.UNFINISHED]
    if unfinished:
        alerts.append(f"Provisional: {units.counted(unfinished, 'trial')} to go. `hvbench tune DIRECTORY` continues.")
    failed = report.trials_by_outcome[Outcome.FAILED]
    if failed:
        alerts.append(
            f"{units.counted(failed, 'trial')} failed, hung or could not run, and each counts as a miss. "
            "`hvbench tune DIRECTORY --retry` tries again."
        )
    for target in report.targets:
        if target.reruns_missing:
            alerts.append(
                f"Provisional: {target.workload} lacks {units.counted(target.reruns_missing, 'rerun')}. "
                "`hvbench tune DIRECTORY --retry` continues."
            )
    return alerts


def _race_notices(board: Leaderboard, race: Race) -> list[str]:
    """The ways in which the race on one workload was unequal or imprecise."""
    results = {entrant_name(standing.entrant): standing.results[race.name] for standing in board.by_time(race)}
    notices = []
    absent = [name for name, result in results.items() if not result.trials]
    if absent:
        notices.append(f"Not run on {race.name}, which counts as a miss: {units.listed(absent)}.")
    trial_counts = {result.trials for result in results.values() if result.trials}
    if len(trial_counts) > 1:
        notices.append(f"On {race.name} the algorithms had unequal numbers of trials.")
    hardware = hardware_names(race)
    if len(hardware) > 1:
        notices.append(f"The trials of {race.name} ran on different hardware: {'; '.join(hardware)}.")
    best_s = min(result.time_s for result in results.values())
    period_s = race.target.eval_period_s if race.target else None
    if period_s and period_s > _COARSE_SHARE * best_s:
        notices.append(
            f"{race.name} was evaluated every {units.duration(period_s)}, which is coarse for a time of "
            f"{units.duration(best_s)}. Lower target.eval_period_s."
        )
    return notices
