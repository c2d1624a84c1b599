"""Writing the report and the CSV files into a sweep's directory, or into a folder of sweeps."""

from hvbench.analysis.studies.sweep.report import analyse_folder, analyse_sweep
from hvbench.reports.publish import Published, write_report
from hvbench.reports.report_files import ReportFolder
from hvbench.reports.sweep.folder_outline import folder_outline
from hvbench.reports.sweep.json import folder_json, sweep_json
from hvbench.reports.sweep.loading import load_folder, load_sweep, predicted_curves
from hvbench.reports.sweep.outline import sweep_outline
from hvbench.reports.sweep.plots import draw_sweep_plots
from hvbench.reports.sweep.sheets import hardware_csv, results_csv, runs_csv
from hvbench.rundir.sweep import SweepDirectory


def publish_sweeps(folder: ReportFolder, directories: list[SweepDirectory]) -> Published:
    """Report on the sweep that `folder` is, or on the sweeps that it holds."""
    if directories[0].path == folder.path:
        return _publish_sweep(folder, directories[0])
    return _publish_folder(folder, directories)


def _publish_sweep(folder: ReportFolder, directory: SweepDirectory) -> Published:
    folder.check(["hardware.csv", "results.csv", "runs.csv"])
    loaded = load_sweep(directory, directory.read())
    report = analyse_sweep(loaded.sweep, predicted_curves(loaded.sweep))
    document = sweep_json(report, loaded.verdicts, directory.path)
    outline = sweep_outline(report, loaded.verdicts, directory.path)
    sheets = {
        "hardware.csv": hardware_csv(report.machines),
        "results.csv": results_csv(document),
        "runs.csv": runs_csv(document),
    }
    return write_report(folder, document, outline, draw_sweep_plots(report.groups, report.machines), sheets=sheets)


def _publish_folder(folder: ReportFolder, directories: list[SweepDirectory]) -> Published:
    folder.check(["hardware.csv"])
    loaded = load_folder(directories)
    report = analyse_folder(folder.path.resolve().name, loaded.sweeps, loaded.left_out)
    plots = draw_sweep_plots([], report.machines)
    sheets = {"hardware.csv": hardware_csv(report.machines)}
    return write_report(folder, folder_json(report), folder_outline(report), plots, sheets=sheets)
