"""The report in a terminal."""

import shutil
import textwrap

from rich.text import Text

from hvbench import units
from hvbench.reports.markup import with_spaces_in_code_as
from hvbench.reports.outline import Bar, BarChart, Outline, Remedy
from hvbench.terminal import console, print_table, printable

_MAX_WIDTH = 110
_INDENT = "  "
_MAX_BAR_WIDTH = 60
_MIN_BAR_WIDTH = 10
_MAX_NOTE_LETTERS = 16
# Beside a bar stand its time and its mark.
_BAR_SUFFIX_WIDTH = 22
# It holds words together while a text is wrapped. `printable` leaves none in a user's text.
_GLUE = "\0"


class _Screen:
    def __init__(self) -> None:
        self._console = console()
        self.width = min(_MAX_WIDTH, shutil.get_terminal_size((_MAX_WIDTH, 0)).columns)

    def line(self, text: Text | str = "", style: str = "") -> None:
        """Prints one line without breaking it, however long it is."""
        self._console.print(Text(printable(text), style) if isinstance(text, str) else text, soft_wrap=True)

    def paragraph(self, text: str, style: str = "", indent: str = "") -> None:
        """Prints wrapped text, or nothing if it is empty. Commands and paths stay whole, so that they can be copied."""
        self._wrap(with_spaces_in_code_as(_GLUE, printable(text)), style, indent)

    def items(self, items: list[str], style: str = "", indent: str = "") -> None:
        """Prints short texts side by side, and breaks lines only between them."""
        self._wrap("   ".join(printable(item).replace(" ", _GLUE) for item in items), style, indent)

    def _wrap(self, glued: str, style: str, indent: str) -> None:
        width = max(1, self.width - len(indent))
        for line in textwrap.wrap(glued, width, break_on_hyphens=False, break_long_words=False):
            self.line(indent + line.replace(_GLUE, " "), style)

    def section(self, heading: str, style: str = "bold") -> None:
        """Starts a new block after an empty line. It prints nothing if `heading` is empty."""
        if heading:
            self.line()
            self.paragraph(heading, style)


def print_report(report: Outline) -> None:
    screen = _Screen()
    screen.paragraph(f"{report.title}: {report.status}", "bold")
    for alert in report.alerts:
        screen.paragraph(alert, "bold red")
    _print_verdict(screen, report)

    screen.section(report.subtitle, style="")
    screen.items([f"{figure.label}: {figure.value}" for figure in report.figures])
    for notice in report.notices:
        screen.paragraph(notice, "yellow")
    for table in report.tables:
        if table.is_main:
            screen.section(table.title)
            print_table(table.header, table.rows)
    for answer in report.answers:
        screen.section(f"{answer.question} {answer.answer}")
        screen.paragraph(answer.detail, indent=_INDENT)
    screen.section(report.unanswered, style="dim")
    screen.section(report.footnote, style="")


def _print_verdict(screen: _Screen, report: Outline) -> None:
    verdict = report.verdict
    screen.section(f"{verdict.title}. {verdict.price}", "bold cyan")
    screen.paragraph(verdict.detail, indent=_INDENT)
    if verdict.line:
        screen.line(_INDENT + verdict.line.place, "bold")
    if verdict.line and verdict.line.text:
        screen.line(2 * _INDENT + verdict.line.text, "yellow")
    for remedy in verdict.remedies[:1]:
        screen.section("What to do")
        _print_remedy(screen, remedy)
    if report.picture:
        _print_chart(screen, report.picture)
    if len(verdict.remedies) > 1:
        screen.section("Other remedies")
    for remedy in verdict.remedies[1:]:
        _print_remedy(screen, remedy)
    if report.other_findings:
        screen.section("Also")
    for finding in report.other_findings:
        screen.paragraph(finding, indent=_INDENT)


def _print_remedy(screen: _Screen, remedy: Remedy) -> None:
    gain = f" Predicted: {remedy.gain}." if remedy.gain else ""
    screen.paragraph(f"{remedy.change}{gain} {remedy.caveat}", indent=_INDENT)
    if remedy.command:
        screen.line(2 * _INDENT + remedy.command, "green")


def _print_chart(screen: _Screen, chart: BarChart) -> None:
    screen.section(chart.title)
    labels = [_bar_label(bar) for bar in chart.bars]
    label_width = max(len(label) for label in labels)
    room = screen.width - len(_INDENT) - label_width - _BAR_SUFFIX_WIDTH
    bar_width = max(_MIN_BAR_WIDTH, min(_MAX_BAR_WIDTH, room))
    for label, bar in zip(labels, chart.bars, strict=True):
        line = Text(f"{_INDENT}{label:<{label_width}} ")
        line.append(text_bar(chart, bar, bar_width))
        line.append(f" {units.duration(bar.total_s)}")
        if bar.is_at_fault:
            line.append(" <- at fault", "bold red")
        screen.line(line)
    screen.items([f"{part.character} {part.label}" for part in chart.parts], "dim", _INDENT)
    screen.paragraph(chart.note, "dim", _INDENT)


def _bar_label(bar: Bar) -> str:
    note = " ".join(printable(bar.note).split())[:_MAX_NOTE_LETTERS]
    return f"{bar.label} ({note})" if note else bar.label


def text_bar(chart: BarChart, bar: Bar, width: int) -> Text:
    """A bar as a row of characters, which tell its parts apart without colour too."""
    text = Text()
    for segment in chart.segments(bar):
        end = round(width * (segment.start + segment.width))
        text.append(segment.part.character * (end - len(text)), segment.part.colour)
    text.pad_right(width - len(text))
    return text
