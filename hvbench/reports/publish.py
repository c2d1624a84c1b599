"""Writing report.html, report.md and report.json into the directory that they are about."""

import base64
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from hvbench import __version__, units
from hvbench.reports.json_text import to_json
from hvbench.reports.markup import html_with_code, markdown_code_block, markdown_text, markdown_with_code
from hvbench.reports.outline import Outline
from hvbench.reports.plot import Plot
from hvbench.reports.report_files import PAGE, PLOTS_FOLDER, ReportFolder
from hvbench.terminal import printable

_PICTURE = f"{PLOTS_FOLDER}/rank-phases.svg"


@dataclass(frozen=True)
class Published:
    document: dict[str, Any]
    """The content of report.json."""
    outline: Outline
    files: list[Path]
    """The files that were written. One that a user's file stood in the way of is not among them."""

    @property
    def page(self) -> Path | None:
        for file in self.files:
            if file.name == PAGE:
                return file
        return None


def write_report(
    folder: ReportFolder,
    document: dict[str, Any],
    outline: Outline,
    plots: list[Plot],
    sheets: dict[str, str] | None = None,
) -> Published:
    """Writes the report in each of its forms. `sheets` are CSV files, by name."""
    context = {
        "report": outline,
        "plots": plots,
        "plots_folder": PLOTS_FOLDER,
        "picture_file": _PICTURE,
        "version": __version__,
    }
    contents: dict[str, str | bytes] = {
        **(sheets or {}),
        "report.json": to_json(document) + "\n",
        PAGE: _markup_templates().get_template("report.html").render(context),
        "report.md": _markdown_templates().get_template("report.md").render(context),
    }
    if outline.picture:
        # XML forbids the control characters that a host's name may hold.
        contents[_PICTURE] = printable(_markup_templates().get_template("bars.svg").render(chart=outline.picture))
    for plot in plots:
        contents[f"{PLOTS_FOLDER}/{plot.name}.svg"] = plot.svg
    return Published(document, outline, folder.write(contents))


@functools.cache
def _markup_templates() -> jinja2.Environment:
    """The templates in HTML and SVG. Every value that they print is escaped."""
    environment = _templates()
    environment.autoescape = True
    environment.filters["with_code"] = html_with_code
    environment.filters["data_url"] = _data_url
    environment.filters["duration"] = units.duration
    return environment


@functools.cache
def _markdown_templates() -> jinja2.Environment:
    """The templates in Markdown. Every value that they print is escaped."""
    environment = _templates()
    environment.finalize = markdown_text
    environment.filters["with_code"] = markdown_with_code
    environment.filters["code_block"] = markdown_code_block
    return environment


def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("hvbench.reports"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _data_url(svg: bytes) -> Markup:
    return Markup("data:image/svg+xml;base64," + base64.b64encode(svg).decode())
