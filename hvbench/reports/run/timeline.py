"""Drawing the timeline: its panels on one axis of time, with slowdowns, evaluations and saves marked in each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hvbench.analysis.causes.slowdowns import Slowdown
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.measures.steps import chief_steps
from hvbench.reports.drawing import legend_above, to_svg, y_from_zero
from hvbench.reports.labels import BLUE, COLOURS, GREY, RED, SERIES_COLOURS, SKY
from hvbench.reports.plot import Plot
from hvbench.reports.run.timeline_panels import Band, Line, Panel, TimeAxis, timeline_panels
from hvbench.rundir import tables

_MAX_MARKED_STEPS = 60
_MAX_MARKED_PAUSES = 500
_MAX_LABEL_LETTERS = 24
_BOTTOM_INCHES = 0.45
_RIGHT_INCHES = 0.15
_LABEL_INCHES = 0.2


class _Layout(NamedTuple):
    """Sizes in inches. They are fixed, because fitting them to the labels would take most of the drawing's time."""

    width: float
    left: float
    panel_height: float
    heading_height: float
    """Above each panel, for its title and its legend."""
    legend_columns: int
    has_title_beside: bool


_WIDE = _Layout(width=10.4, left=0.65, panel_height=0.85, heading_height=0.38, legend_columns=8, has_title_beside=False)
_NARROW = _Layout(width=4.4, left=0.85, panel_height=1.0, heading_height=0.55, legend_columns=3, has_title_beside=True)


@dataclass(frozen=True)
class _Marks:
    """Stretches of time of one kind, which are shaded over a panel's full height."""

    label: str
    starts: np.ndarray
    ends: np.ndarray
    colour: str
    opacity: float
    edge_width: float = 0.0
    """An edge keeps a stretch visible however short it is."""


def draw_timeline(measured: MeasuredRun, slowdowns: list[Slowdown]) -> Plot | None:
    axis = TimeAxis(measured.run)
    panels = timeline_panels(measured, axis)
    if not panels:
        return None
    all_marks = [marks for marks in _marks(measured, slowdowns, axis) if len(marks.starts)]

    figure = Figure()
    for number, panel in enumerate(panels):
        axes = figure.add_subplot(len(panels), 1, number + 1)
        _draw_panel(axes, panel)
        for marks in all_marks:
            _draw_marks(axes, marks, has_label=number == 0)
    _share_time_axis(figure.axes, axis, covers_whole_run=measured.run.last.source != "import")

    wide_svg = _laid_out(figure, panels, _WIDE)
    narrow_svg = _laid_out(figure, panels, _NARROW)
    return Plot("timeline", "The whole run on one clock", wide_svg, narrow_svg)


def _draw_panel(axes: Axes, panel: Panel) -> None:
    if isinstance(panel.content, Band):
        _draw_band(axes, panel.content)
    else:
        _draw_lines(axes, panel.content)
    axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10], integer=panel.counts_steps))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))


def _draw_lines(axes: Axes, lines: list[Line]) -> None:
    for number, line in enumerate(lines):
        # The invisible space keeps a name that begins with an underscore in the legend.
        label = f"\u200b{line.label[:_MAX_LABEL_LETTERS]}" if line.label else None
        colour = SERIES_COLOURS[number % len(SERIES_COLOURS)]
        axes.plot(*line.points, label=label, color=colour, linewidth=1.0, alpha=0.9)
    y_from_zero(axes, max(np.nanmax(line.points.y, initial=0) for line in lines))


def _draw_band(axes: Axes, band: Band) -> None:
    label = f"range of {band.line_count:,}"
    axes.fill_between(band.places, band.lowest, band.highest, color=SKY, linewidth=0, alpha=0.6, label=label)
    axes.plot(band.places, band.mean, color=BLUE, linewidth=1.0, label="mean")
    y_from_zero(axes, band.highest.max())


def _marks(measured: MeasuredRun, slowdowns: list[Slowdown], axis: TimeAxis) -> list[_Marks]:
    steps = chief_steps(measured.run, "launch", "time_s", "step")
    slow_starts = []
    slow_ends = []
    for slowdown in slowdowns:
        places = axis.places(steps[steps["step"].between(slowdown.first_step, slowdown.last_step)])
        slow_starts.append(places[0])
        slow_ends.append(places[-1] + slowdown.step_s / axis.unit.seconds)
    marks = [_Marks("slower", np.array(slow_starts), np.array(slow_ends), RED, opacity=0.12, edge_width=0.6)]

    if len(steps) <= _MAX_MARKED_STEPS and measured.timed.shares_clock:
        places = axis.places(steps)
        marks.append(_Marks("a step starts", places, places, GREY, opacity=0.6, edge_width=0.5))

    pause_kinds = (
        (tables.EVALUATIONS, "evaluation", COLOURS["evaluation_s"]),
        (tables.SAVES, "saving", COLOURS["saving_s"]),
    )
    for table, label, colour in pause_kinds:
        pauses = measured.run[table].dropna(subset="duration_s").nlargest(_MAX_MARKED_PAUSES, "duration_s")
        starts = axis.places(pauses)
        ends = starts + pauses["duration_s"].to_numpy() / axis.unit.seconds
        marks.append(_Marks(label, starts, ends, colour, opacity=0.25))
    return marks


def _draw_marks(axes: Axes, marks: _Marks, has_label: bool) -> None:
    """Draws all stretches of one kind as one shape."""
    x = np.column_stack([marks.starts, marks.starts, marks.ends, marks.ends])
    y = np.broadcast_to([0, 1, 1, 0], x.shape)
    shape = PathPatch(
        Path.make_compound_path_from_polys(np.stack([x, y], axis=-1)),
        transform=axes.get_xaxis_transform(),
        color=marks.colour,
        alpha=marks.opacity,
        linewidth=marks.edge_width,
        label=marks.label if has_label else None,
    )
    axes.add_artist(shape)


def _share_time_axis(all_axes: list[Axes], axis: TimeAxis, covers_whole_run: bool) -> None:
    """Gives all panels the same range of time, and ticks to the last alone. Ticks are the dearest part of a plot."""
    start = 0.0
    end = axis.end
    if not covers_whole_run:  # Other tools' logs may cover any part of it.
        start = min(axes.get_xlim()[0] for axes in all_axes)
        end = max(axes.get_xlim()[1] for axes in all_axes)
    for axes in all_axes:
        axes.set_xlim(start, end)
    for axes in all_axes[:-1]:
        axes.xaxis.set_visible(False)
    all_axes[-1].set_xlabel(f"{axis.unit.name} since the start")


def _laid_out(figure: Figure, panels: list[Panel], layout: _Layout) -> bytes:
    """The figure as an SVG file in this layout."""
    height = _BOTTOM_INCHES + len(panels) * (layout.panel_height + layout.heading_height)
    figure.set_size_inches(layout.width, height)
    figure.subplots_adjust(
        left=layout.left / layout.width,
        right=1 - _RIGHT_INCHES / layout.width,
        bottom=_BOTTOM_INCHES / height,
        top=1 - layout.heading_height / height,
        hspace=layout.heading_height / layout.panel_height,
    )
    labels_above = None
    for axes, panel in zip(figure.axes, panels, strict=True):
        axes.set_title("" if layout.has_title_beside else panel.title)
        axes.set_ylabel(panel.title if layout.has_title_beside else "")
        axes.yaxis.set_label_coords((_LABEL_INCHES - layout.left) / (layout.width - layout.left - _RIGHT_INCHES), 0.5)
        _, labels = axes.get_legend_handles_labels()
        if labels != labels_above:  # One legend serves all of the GPUs' panels.
            legend_above(axes, layout.legend_columns)
        labels_above = labels
    return to_svg(figure, fit_margins=False)
