"""Writing report.html, report.md and report.json into the directory that they are about."""

import base64
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from hvbench import __version__, units
from hvbench.analysis.findings import Findings, analyse, study_of
from hvbench.reports.answers import answers
from hvbench.reports.drawing import Canvas
from hvbench.reports.json_text import to_json
from hvbench.reports.labels import ACCOUNT_LABELS, COLOURS
from hvbench.reports.markup import html_with_code, markdown_text, markdown_with_code
from hvbench.reports.outline import Outline, outline
from hvbench.reports.plots import Plot, draw_plots
from hvbench.reports.report_files import PAGE, PLOTS_FOLDER, ReportFolder
from hvbench.rundir.reader import Run


class Published(NamedTuple):
    findings: Findings
    outline: Outline
    files: list[Path]
    """Those that were written."""

    @property
    def page(self) -> Path | None:
        return next((file for file in self.files if file.name == PAGE), None)


def publish_report(run: Run, checkpoint: dict[str, Any], folder: ReportFolder | None = None) -> Published:
    """By default into the run directory, around any files of the user's that are in the way."""
    study = study_of(run)
    findings = analyse(study) | {"checkpoint": checkpoint}
    findings["answers"] = answers(findings)
    plots = draw_plots(Canvas(run, study.timed, study.links, findings))
    return write_report(folder or ReportFolder(run.path), findings, outline(findings), plots, _time_bar(findings))


def write_report(
    folder: ReportFolder,
    findings: Findings,
    report: Outline,
    plots: list[Plot],
    time_bar: list[dict[str, Any]] | None = None,
    sheets: dict[str, str] | None = None,
) -> Published:
    """`sheets` are CSV files, by name."""
    context = {"report": report, "plots": plots, "time_bar": time_bar, "version": __version__}
    contents: dict[str, str | bytes] = {
        **(sheets or {}),
        "report.json": to_json(findings) + "\n",
        PAGE: _templates(html=True).get_template("report.html").render(context),
        "report.md": _templates(html=False).get_template("report.md").render(context, plots_folder=PLOTS_FOLDER),
    }
    for plot in plots:
        contents[f"{PLOTS_FOLDER}/{plot.name}.svg"] = plot.svg
    return Published(findings, report, folder.write(contents))


def _time_bar(findings: Findings) -> list[dict[str, Any]]:
    parts = findings["time_account"]
    total_s = sum(filter(None, parts.values())) or 1.0
    return [
        {
            "label": label,
            "colour": COLOURS[key],
            "percent": 100 * parts[key] / total_s,
            "time": units.duration(parts[key]),
        }
        for key, label in ACCOUNT_LABELS.items()
        if (parts[key] or 0) >= 0.001 * total_s and findings["run"]["source"] in ("train", "api")
    ]


@functools.cache
def _templates(html: bool) -> jinja2.Environment:
    """Every value that a template prints is escaped for its format."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hvbench.reports"),
        autoescape=html,
        finalize=None if html else markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["with_code"] = html_with_code if html else markdown_with_code
    environment.filters["data_url"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    return environment
