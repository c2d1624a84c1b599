"""A report's content as plain text, which the terminal, Markdown and HTML each lay out in their own way.

Runs, sweeps and tunings all have this one shape. Its fields are in the order in which a reader meets them.
"""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Remedy:
    change: str
    gain: str = ""
    """Such as "2.1 times as fast (1.8 to 2.4)". Empty if the gain cannot be predicted."""
    command: str | None = None
    """A command that can be pasted into a shell."""
    caveat: str = ""


class SourceLine(NamedTuple):
    place: str
    """Such as "train.py:12 in main"."""
    text: str


@dataclass(frozen=True)
class Headline:
    """The answer to the report's main question."""

    title: str
    """Such as "Limited by the link", without a full stop."""
    detail: str = ""
    """The evidence, in whole sentences."""
    price: str = ""
    """A sentence on what it costs."""
    remedies: list[Remedy] = field(default_factory=list)
    """The best comes first."""
    line: SourceLine | None = None
    """The user's line that the answer is about."""


class BarPart(NamedTuple):
    """One of the kinds of time that bars are made of."""

    label: str
    colour: str
    character: str = "#"
    """It stands for the colour in a terminal."""
    text_colour: str = "#fff"
    """It can be read on `colour`."""


@dataclass(frozen=True, kw_only=True)
class Bar:
    label: str
    lengths_s: list[float]
    """One for each of the chart's parts."""
    total_s: float
    """It also counts the parts that are too short to show."""
    note: str = ""
    """It stands beside the label, as a rank's host does."""
    is_at_fault: bool = False


class Segment(NamedTuple):
    """One part of one bar. Its start and width are shares of the longest bar."""

    part: BarPart
    seconds: float
    start: float
    width: float


@dataclass(frozen=True)
class BarChart:
    """A few stacked bars on one scale of time."""

    title: str
    parts: list[BarPart]
    bars: list[Bar]
    note: str = ""

    @property
    def longest_s(self) -> float:
        return max(bar.total_s for bar in self.bars)

    def segments(self, bar: Bar) -> list[Segment]:
        """Where each part of a bar lies."""
        longest_s = self.longest_s
        segments = []
        start = 0.0
        for part, seconds in zip(self.parts, bar.lengths_s, strict=True):
            segments.append(Segment(part, seconds, start, seconds / longest_s))
            start += seconds / longest_s
        return segments


class KeyFigure(NamedTuple):
    label: str
    value: str


@dataclass(frozen=True)
class AnsweredQuestion:
    question: str
    answer: str
    detail: str = ""
    id: str = ""
    """The anchor of this answer in the page."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    is_main: bool = False
    """Whether the terminal shows this table too."""


@dataclass(frozen=True, kw_only=True)
class Outline:
    title: str
    status: str
    subtitle: str
    alerts: list[str] = field(default_factory=list)
    """What went wrong. These come before everything else."""
    verdict: Headline
    picture: BarChart | None = None
    """It shows the verdict, and stands beside it."""
    notices: list[str] = field(default_factory=list)
    """What a reader must know to judge the figures."""
    other_findings: list[str] = field(default_factory=list)
    figures: list[KeyFigure] = field(default_factory=list)
    figures_chart: BarChart | None = None
    """It divides up the first figure. Only the page shows it."""
    answers: list[AnsweredQuestion] = field(default_factory=list)
    unanswered: str = ""
    """One line on the questions that the records cannot answer."""
    tables: list[Table] = field(default_factory=list)
    appendix: list[Table] = field(default_factory=list)
    footnote: str = ""
