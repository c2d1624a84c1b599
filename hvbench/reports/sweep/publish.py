"""Writing the report and the CSV files into a sweep's directory, or into a folder of sweeps."""

from pathlib import Path

from hvbench.analysis.findings import Findings
from hvbench.analysis.sweep.findings import analyse_sweep, analyse_sweeps
from hvbench.reports.outline import Outline
from hvbench.reports.publish import write_report
from hvbench.reports.sweep.machines import folder_outline
from hvbench.reports.sweep.outline import sweep_outline
from hvbench.reports.sweep.plots import draw_sweep_plots
from hvbench.reports.sweep.sheets import sheets
from hvbench.rundir.sweep import SweepDirectory


def publish_sweeps(folder: Path, sweeps: list[SweepDirectory]) -> tuple[Findings, Outline, Path | None]:
    is_one = sweeps[0].path == folder
    findings = analyse_sweep(sweeps[0]) if is_one else analyse_sweeps(folder, sweeps)
    report = sweep_outline(findings) if is_one else folder_outline(findings)
    return findings, report, write_report(folder, findings, report, draw_sweep_plots(findings), more=sheets(findings))
