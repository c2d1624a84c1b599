"""Writing report.html, report.md and report.json into the directory that they are about."""

import base64
import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from hvbench import __version__, units
from hvbench.analysis.findings import Findings, analyse, study_of
from hvbench.errors import explain
from hvbench.files import write_atomically
from hvbench.json_text import to_json
from hvbench.reports.answers import answers
from hvbench.reports.drawing import Canvas
from hvbench.reports.labels import ACCOUNT_LABELS, COLOURS
from hvbench.reports.outline import Outline, outline
from hvbench.reports.plots import Plot, draw_plots
from hvbench.rundir.reader import Run
from hvbench.terminal import printable, say

PLOTS_FOLDER = "report-plots"
_CODE = re.compile(r"(`[^`]+`|--(?:set|mode|data|checkpoint|steps) [\w.=]*\w|--resume|--benchmark)")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def publish_report(run: Run, checkpoint: dict[str, Any]) -> tuple[Findings, Outline, Path | None]:
    study = study_of(run)
    findings = analyse(study) | {"checkpoint": checkpoint}
    findings["answers"] = answers(findings)
    plots = draw_plots(Canvas(run, study.timed, study.links, findings))
    report = outline(findings)
    return findings, report, write_report(run.path, findings, report, plots, _wall_clock(findings))


def write_report(
    folder: Path,
    findings: Findings,
    report: Outline,
    plots: list[Plot],
    wall_clock: list[dict[str, Any]] | None = None,
    more: dict[str, str] | None = None,
) -> Path | None:
    """The page, unless the folder cannot be written. `more` are other files, by name."""
    context = {"report": report, "plots": plots, "wall_clock": wall_clock, "version": __version__}
    files: dict[str, str | bytes] = {
        **(more or {}),
        "report.json": to_json(findings) + "\n",
        "report.html": _templates(html=True).get_template("report.html").render(context),
        "report.md": _templates(html=False).get_template("report.md").render(context, plots_folder=PLOTS_FOLDER),
    }
    files |= {f"{PLOTS_FOLDER}/{plot.name}.svg": plot.svg for plot in plots}
    try:
        if (folder / PLOTS_FOLDER).is_symlink():  # In someone else's run, it could lead anywhere.
            (folder / PLOTS_FOLDER).unlink()
        (folder / PLOTS_FOLDER).mkdir(exist_ok=True)
        for name, content in files.items():
            write_atomically(folder / name, content)
    except OSError as error:
        say(f"Warning: the report's files were not written. {explain(error)} Copy the run to where you can write.")
        return None
    return folder / "report.html"


def _wall_clock(findings: Findings) -> list[dict[str, Any]]:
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


def _markdown_text(value: object) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(" ".join(str(value).split())))


def _with_code(text: str) -> Markup:
    """Flags and commands in code type, so that they stand out and are easy to copy."""
    parts = enumerate(_CODE.split(text))
    return Markup().join(Markup("<code>{}</code>").format(part.strip("`")) if n % 2 else part for n, part in parts)


def _templates(html: bool) -> jinja2.Environment:
    """Every value that a template prints is escaped for its format."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hvbench.reports"),
        autoescape=html,
        finalize=None if html else _markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["with_code"] = _with_code
    environment.filters["data_url"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    return environment
