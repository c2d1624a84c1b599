"""The content of a sweep's report."""

from pathlib import Path

from hvbench import units
from hvbench.analysis.studies.grouping import grouped
from hvbench.analysis.studies.sweep.repeats import Repeats
from hvbench.analysis.studies.sweep.report import Sweep, SweepReport
from hvbench.reports.outline import AnsweredQuestion, Headline, KeyFigure, Outline, Remedy
from hvbench.reports.sweep.answers import group_answers
from hvbench.reports.sweep.loading import Verdicts
from hvbench.reports.sweep.machines import fingerprint_tables, hosts_and_dates_table, peers_verdict
from hvbench.reports.sweep.plots import MAX_PLOTTED_GROUPS
from hvbench.reports.sweep.tables import (
    commands_table,
    lost_runs_table,
    programs_table,
    results_table,
    runs_table,
    verdicts_table,
)
from hvbench.reports.sweep.wording import synthetic_notice, title_in
from hvbench.reports.wording.verdict import cause_title


def sweep_outline(report: SweepReport, verdicts: Verdicts, directory: Path) -> Outline:
    sweep = report.sweep
    tables = [results_table(group, verdicts) for group in report.groups]
    tables.append(lost_runs_table(report))
    appendix = [
        programs_table(report),
        verdicts_table(report, verdicts),
        runs_table(report, directory),
        *fingerprint_tables(report.machines),
        commands_table(sweep.manifest.commands),
    ]
    hosts_and_dates = hosts_and_dates_table(report.machines, is_main=False)
    if any(row.other_nodes for row in report.machines):
        tables.insert(0, hosts_and_dates)
    else:
        appendix.insert(0, hosts_and_dates)
    return Outline(
        title=sweep.name,
        status=sweep.status,
        subtitle=_subtitle(sweep),
        alerts=_alerts(sweep),
        verdict=_verdict(report, verdicts),
        notices=_notices(report),
        figures=_figures(sweep),
        answers=_answers(report),
        tables=[table for table in tables if table.rows],
        appendix=[table for table in appendix if table.rows],
    )


def _subtitle(sweep: Sweep) -> str:
    manifest = sweep.manifest
    text = f"a sweep of {units.counted(len(manifest.points), 'point')} with {units.counted(manifest.repeats, 'repeat')}"
    if sweep.hosts:
        text += f", on {units.listed(sweep.hosts)}"
    if manifest.slurm:
        text += ", through Slurm"
    return text


def _alerts(sweep: Sweep) -> list[str]:
    """The runs that are missing from the results, and how to get them."""
    alerts = []
    if sweep.status == "unfinished":
        alerts.append("Not all runs have ended. `hvbench sweep DIRECTORY` continues the sweep.")
    broken = sweep.runs_by_status["failed"] + sweep.runs_by_status["hung"]
    if broken:
        alerts.append(f"{units.counted(broken, 'run')} failed or hung. `hvbench sweep DIRECTORY --retry` tries again.")
    return alerts


def _verdict(report: SweepReport, verdicts: Verdicts) -> Headline:
    """The limit of most points. An unknown limit leads only if no point has another."""
    by_limit = grouped(report.measured, lambda repeats: repeats.representative_run.limit)
    if not by_limit:
        return Headline("Nothing was measured", "No run has finished with timed steps.")
    leading, *others = sorted(by_limit, key=lambda limit: (limit == "unknown", -len(by_limit[limit])))
    title = f"{cause_title(leading)}: {len(by_limit[leading])} of {units.counted(len(report.measured), 'point')}"
    details = [f"{cause_title(limit)}: {len(by_limit[limit])}." for limit in others]
    details.append("The report gives each point's evidence and remedy.")
    largest = max(by_limit[leading], key=lambda repeats: repeats.point.ranks)
    return Headline(title, " ".join(details), remedies=_best_remedy(report, largest, verdicts))


def _best_remedy(report: SweepReport, repeats: Repeats, verdicts: Verdicts) -> list[Remedy]:
    """The best remedy for one point, with that point's name. The list is empty if the point has no remedy."""
    remedies = verdicts[repeats.representative_run.planned.id].main.remedies
    if not remedies:
        return []
    best = remedies[0]
    change = f"For {title_in(report, repeats.point)}: {best.change}"
    return [Remedy(change, gain=best.gain, command=best.command, caveat=best.caveat)]


def _notices(report: SweepReport) -> list[str]:
    points = report.measured
    notices = []
    synthetic_matrices = [repeats.point.study for repeats in points if repeats.median_run.summary.synthetic_data]
    if synthetic_matrices:
        notices.append(synthetic_notice(synthetic_matrices))
    notices += _notices_on_commands(report)
    short_of_cores = sum(repeats.lacks_cores for repeats in points)
    if short_of_cores:
        notices.append(
            f"{units.counted(short_of_cores, 'point')} had fewer cores than ranks, marked with † and hollow dots. "
            "Their times show ranks that take turns on a core, and not how the training scales."
        )
    ran_once = sum(len(repeats.runs) == 1 for repeats in points)
    if ran_once:
        notices.append(
            f"{units.counted(ran_once, 'point')} ran only once. There an interval covers the scatter of the steps, "
            "and not how much the next run will differ."
        )
    if len(report.groups) > MAX_PLOTTED_GROUPS:
        notices.append(f"The first {MAX_PLOTTED_GROUPS} groups are plotted. The tables and results.csv have all.")
    return notices


def _notices_on_commands(report: SweepReport) -> list[str]:
    """What the report has assumed of a user's program, and where the program did not do as the sweep's file says."""
    without_examples = []
    with_other_batches = []
    for repeats in report.measured:
        point = repeats.point
        if point.command is None:
            continue
        if point.unit == "batches":
            without_examples.append(point.command.label)
        elif point.scaling == "other" or (point.scaling == "strong") != (point.command.scaling == "strong"):
            with_other_batches.append(point.command.label)
    notices = []
    if without_examples:
        notices.append(
            f"The probe could not count the examples of {units.listed(without_examples)}, so speed is in batches of "
            "one rank alone. This assumes that the program shares its batch among the ranks as `scaling` says."
        )
    if with_other_batches:
        notices.append(
            f"The batch of {units.listed(with_other_batches)} did not change with the ranks as `scaling` says. The "
            "figures follow the examples that the probe counted, which are the first dimension of the model's input."
        )
    return notices


def _figures(sweep: Sweep) -> list[KeyFigure]:
    figures = [KeyFigure("Points", f"{len(sweep.manifest.points):,}")]
    figures += [KeyFigure(f"Runs {status}", f"{count:,}") for status, count in sweep.runs_by_status.items()]
    return figures


def _answers(report: SweepReport) -> list[AnsweredQuestion]:
    answers = [answer for group in report.groups for answer in group_answers(group)]
    on_peers = peers_verdict(report.machines)
    if on_peers:
        question = "Is a node or a date slower than its peers?"
        answers.append(AnsweredQuestion(question, f"{on_peers.title}.", on_peers.detail))
    return answers
