"""What all plots share: one style, thinning of long series, and SVG output."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from hvbench.analysis.findings import Findings
from hvbench.analysis.measures.links import Link
from hvbench.analysis.measures.steps import TimedSteps
from hvbench.rundir.reader import Run

_MAX_BUCKETS = 400
_MAX_LEGEND_ENTRIES = 8
_INK, _MUTED, _RULE = "#1c2430", "#5b6673", "#e3e7ec"
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.color": _INK,
    "text.parse_math": False,  # A host's name may contain dollar signs.
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # Spares the search for a place, which finds this one.
    "axes.edgecolor": _RULE,
    "axes.labelcolor": _MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": _RULE,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "ytick.major.size": 0,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.hashsalt": "hvbench",
}


@dataclass(frozen=True)
class Canvas:
    """What a plot is drawn from."""

    run: Run
    timed: TimedSteps
    links: dict[str, Link]
    findings: Findings
    narrow: bool = False
    _kept: dict[str, Any] = field(default_factory=dict)

    def kept(self, name: str, make: Callable[[Self], Any]) -> Any:
        """Made once for the wide and the narrow drawing."""
        if name not in self._kept:
            self._kept[name] = make(self)
        return self._kept[name]


def half_figure() -> tuple[Figure, Axes]:
    """For half of the page's width."""
    figure = Figure((4.8, 2.9))
    return figure, figure.subplots()


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def thinned(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest point of each stretch, so that a spike stays visible in a day's worth of samples."""
    xs, ys = np.asarray(x, float), np.asarray(y, float)
    if len(xs) <= 2 * _MAX_BUCKETS:
        return xs, ys
    width = -(-len(xs) // _MAX_BUCKETS)
    buckets = np.concatenate([ys, np.full(-len(xs) % width, np.nan)]).reshape(-1, width)
    lowest, highest = (np.where(np.isnan(buckets), np.inf, sign * buckets).argmin(axis=1) for sign in (1, -1))
    starts = np.arange(len(buckets)) * width
    kept = np.unique(np.concatenate([[0, len(xs) - 1], starts + lowest, starts + highest]))
    return xs[kept], ys[kept]


def legend_above(axes: Axes, max_columns: int = 3) -> None:
    handles, labels = axes.get_legend_handles_labels()
    unique = dict(zip(labels, handles, strict=True))
    if 0 < len(unique) <= _MAX_LEGEND_ENTRIES:
        place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0.1}
        columns = min(len(unique), max_columns)
        axes.legend(
            unique.values(), unique, ncols=columns, handlelength=1.1, columnspacing=1, handletextpad=0.4, **place
        )


def axis_unit(longest_s: float) -> tuple[str, int]:
    """(its name, its seconds)"""
    return ("hours", 3600) if longest_s > 10_800 else ("minutes", 60) if longest_s > 300 else ("seconds", 1)


def steps_on_x(axes: Axes) -> None:
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: f"{step:,.0f}"))


def to_svg(figure: Figure) -> bytes:
    # Given a figure with a layout engine, savefig would draw it twice.
    ConstrainedLayoutEngine().execute(figure)
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return content.getvalue()
