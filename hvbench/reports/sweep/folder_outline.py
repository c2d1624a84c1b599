"""The content of the report on a folder of sweeps, which compares hosts and dates."""

import shlex

from hvbench import units
from hvbench.analysis.studies.sweep.report import FolderReport, Sweep
from hvbench.reports.outline import Headline, KeyFigure, Outline, Table
from hvbench.reports.sweep.machines import fingerprint_tables, hosts_and_dates_table, peers_verdict
from hvbench.reports.sweep.wording import name_of, synthetic_notice

_NOTHING_TO_COMPARE = Headline("Nothing to compare yet", "No test ran twice on the same kind of hardware.")


def folder_outline(report: FolderReport) -> Outline:
    rows = report.machines
    is_complete = {sweep.status for sweep in report.sweeps} == {"complete"}
    synthetic_tests = [name_of(row.test) for row in rows if row.result.summary.synthetic_data]
    appendix = [*fingerprint_tables(rows), _sweeps_table(report.sweeps)]
    return Outline(
        title=report.name,
        status="complete" if is_complete else "incomplete",
        subtitle=f"{units.counted(len(report.sweeps), 'sweep')}, compared across hosts and dates",
        alerts=[f"{left_out.name} is left out. {left_out.cause}" for left_out in report.left_out],
        verdict=peers_verdict(rows) or _NOTHING_TO_COMPARE,
        notices=[synthetic_notice(synthetic_tests)] if synthetic_tests else [],
        figures=_figures(report),
        tables=[hosts_and_dates_table(rows, is_main=True)] if rows else [],
        appendix=[table for table in appendix if table.rows],
    )


def _figures(report: FolderReport) -> list[KeyFigure]:
    setups = [row.result.setup for row in report.machines]
    counts = {
        "Sweeps": len(report.sweeps),
        "Tests": len({setup.test_fingerprint for setup in setups}),
        "Hosts": len({host for setup in setups for host in setup.hosts}),
        "Flagged results": sum(row.is_slow for row in report.machines),
    }
    return [KeyFigure(label, f"{count:,}") for label, count in counts.items()]


def _sweeps_table(sweeps: list[Sweep]) -> Table:
    rows = []
    for sweep in sweeps:
        commands = sweep.manifest.commands
        first_command = shlex.join(commands[0]) if commands else ""
        rows.append([sweep.name, units.clock_time(sweep.manifest.created_s), sweep.status, first_command])
    return Table("Sweeps", ["Sweep", "Began", "Status", "Command"], rows)
