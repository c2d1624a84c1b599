"""What all plots share: one style, thinning of long series, and SVG output."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from hvbench.reports.labels import BLUE, INK, RULE, SLATE
from hvbench.terminal import printable

_MAX_BUCKETS = 400
_MAX_LEGEND_ENTRIES = 8
_MAX_DOTTED_POINTS = 30
_STYLE: dict[Any, Any] = {
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # A host's name may contain dollar signs.
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # Spares the search for a place, which finds this one.
    "axes.edgecolor": RULE,
    "axes.labelcolor": SLATE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "xtick.color": SLATE,
    "ytick.color": SLATE,
    "ytick.major.size": 0,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.fonttype": "none",  # Text stays text, which is far cheaper than its outlines.
    "svg.hashsalt": "hvbench",
}


class Points(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class TimeUnit(NamedTuple):
    name: str
    seconds: int


def half_figure() -> tuple[Figure, Axes]:
    """A figure for half of the page's width, with margins for numbers and for two lines of legend."""
    figure = Figure((4.8, 2.9))
    margins = {"left": 0.14, "right": 0.96, "bottom": 0.16, "top": 0.86}
    return figure, figure.subplots(gridspec_kw=margins)


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def thinned(x: ArrayLike, y: ArrayLike) -> Points:
    """The lowest and highest point of each stretch, so that a spike stays visible in a day's worth of samples."""
    xs = np.asarray(x, float)
    ys = np.asarray(y, float)
    if len(xs) <= 2 * _MAX_BUCKETS:
        return Points(xs, ys)
    bucket_size = math.ceil(len(xs) / _MAX_BUCKETS)
    padding = np.full(-len(xs) % bucket_size, np.nan)
    buckets = np.concatenate([ys, padding]).reshape(-1, bucket_size)
    starts = np.arange(len(buckets)) * bucket_size
    # fmin and fmax put the infinity in the place of each reading that was not taken.
    lowest = starts + np.fmin(buckets, np.inf).argmin(axis=1)
    highest = starts + np.fmax(buckets, -np.inf).argmax(axis=1)
    kept = np.unique(np.concatenate([[0, len(xs) - 1], lowest, highest]))
    return Points(xs[kept], ys[kept])


def draw_by_step(axes: Axes, steps: ArrayLike, values: ArrayLike, label: str | None = None) -> None:
    """Draws a line against the number of the step, with a dot at each point if there are few."""
    points = thinned(steps, values)
    marker = "." if len(points.x) < _MAX_DOTTED_POINTS else None
    axes.plot(points.x, points.y, color=BLUE, marker=marker, label=label)
    steps_on_x(axes)


def draw_learning_rates(axes: Axes, steps: np.ndarray, rates: np.ndarray) -> None:
    draw_by_step(axes, steps, rates)
    y_from_zero(axes, rates.max())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{rate:.3g}"))


def y_from_zero(axes: Axes, highest: float) -> None:
    """Lets the y axis run from 0 to a little above the highest value."""
    axes.set_ylim(0, 1.1 * highest if 0 < highest < math.inf else 1)


def legend_above(axes: Axes, max_columns: int = 3) -> None:
    handles, labels = axes.get_legend_handles_labels()
    handle_by_label = dict(zip(labels, handles, strict=True))
    if not 0 < len(handle_by_label) <= _MAX_LEGEND_ENTRIES:
        return
    axes.legend(
        handle_by_label.values(),
        handle_by_label.keys(),
        ncols=min(len(handle_by_label), max_columns),
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderaxespad=0.1,
        handlelength=1.1,
        columnspacing=1,
        handletextpad=0.4,
    )


def axis_unit(longest_s: float) -> TimeUnit:
    """The unit that suits an axis of time up to `longest_s`."""
    if longest_s > 3 * 3600:
        return TimeUnit("hours", 3600)
    if longest_s > 5 * 60:
        return TimeUnit("minutes", 60)
    return TimeUnit("seconds", 1)


def steps_on_x(axes: Axes) -> None:
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: f"{step:,.0f}"))


def to_svg(figure: Figure, fit_margins: bool = True) -> bytes:
    """The figure as a file. Fitting its margins to its labels takes as long as all the rest of the drawing."""
    if fit_margins:
        ConstrainedLayoutEngine().execute(figure)  # If the figure had the engine, savefig would draw it twice.
    content = io.StringIO()
    figure.savefig(content, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return printable(content.getvalue()).encode()  # XML forbids the control characters that a name may hold.
