"""Writing the report and the CSV files into a sweep's directory, or into a folder of sweeps."""

from hvbench.analysis.studies.sweep.findings import analyse_sweep, analyse_sweeps
from hvbench.reports.publish import Published, write_report
from hvbench.reports.report_files import ReportFolder
from hvbench.reports.sweep.machines import folder_outline
from hvbench.reports.sweep.outline import sweep_outline
from hvbench.reports.sweep.plots import draw_sweep_plots
from hvbench.reports.sweep.sheets import sheets
from hvbench.rundir.sweep import SweepDirectory


def publish_sweeps(folder: ReportFolder, sweeps: list[SweepDirectory]) -> Published:
    if sweeps[0].path == folder.path:
        folder.check(["hardware.csv", "results.csv", "runs.csv"])
        findings = analyse_sweep(sweeps[0])
        report = sweep_outline(findings)
    else:
        folder.check(["hardware.csv"])
        findings = analyse_sweeps(folder.path, sweeps)
        report = folder_outline(findings)
    return write_report(folder, findings, report, draw_sweep_plots(findings), sheets=sheets(findings))
