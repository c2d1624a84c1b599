"""The report in a terminal."""

import shutil
import textwrap

from rich.text import Text

from hvbench.reports.outline import Outline
from hvbench.terminal import console, print_table, printable

_MAX_WIDTH = 110


def print_report(report: Outline) -> None:
    screen = console()
    width = min(_MAX_WIDTH, shutil.get_terminal_size((_MAX_WIDTH, 0)).columns)

    def paragraph(text: str = "", style: str = "", indent: str = "") -> None:
        # Flags and paths stay whole, so that they can be copied.
        lines = textwrap.wrap(printable(text), width - len(indent), break_on_hyphens=False, break_long_words=False)
        screen.print(Text("\n".join(indent + line for line in lines), style), soft_wrap=True)

    paragraph(f"{report.title}: {report.status}", "bold")
    for notice in report.notices:
        paragraph(notice, "yellow")
    paragraph(report.subtitle)
    paragraph("   ".join(f"{label}: {value}" for label, value in report.figures))
    for table in (table for table in report.tables if table.is_main):
        paragraph()
        paragraph(table.title, "bold")
        print_table(table.header, table.rows)
    for answer in report.answers:
        paragraph()
        paragraph(f"{answer['question']} {answer['answer']}", "bold")
        if answer["detail"]:
            paragraph(answer["detail"], indent="  ")
    paragraph()
    paragraph(f"{report.verdict[0]}.", "bold cyan")
    for text in (report.verdict[1], *report.lesser_causes):
        paragraph(text, indent="  ")
    if report.monitoring:
        paragraph()
        paragraph(report.monitoring)
