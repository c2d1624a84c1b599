"""Steps, GPUs, CPUs, memory and network on one time axis. The time between launches is cut out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hvbench.analysis.measures.steps import sample_rates
from hvbench.analysis.measures.timing import launch_wall_s
from hvbench.reports.drawing import Canvas, axis_unit, legend_above, thinned
from hvbench.reports.labels import BLUE, COLOURS, GREY, RED, SERIES_COLOURS, SKY
from hvbench.rundir import tables

_MAX_MARKED_STEPS = 60
_MAX_SERIES, _BAND_BINS, _MAX_MARKED_EVENTS = 8, 300, 500


@dataclass(frozen=True)
class _Series:
    panel: str
    label: str
    samples: pd.DataFrame
    values: pd.Series


@dataclass(frozen=True)
class Line:
    label: str
    pieces: list[tuple[np.ndarray, np.ndarray]]
    """One for each launch."""


def _series(canvas: Canvas) -> Iterator[_Series]:
    run, period_s = canvas.run, canvas.run.last.period_s
    steps = run[tables.STEPS]
    chief = steps.loc[steps["rank"] == 0, ["launch", "time_s", "step", "step_s"]]
    if canvas.timed.on_one_clock:
        done = chief.assign(time_s=chief["time_s"] + chief["step_s"])
        yield _Series("Steps done", "", done, chief["step"] + 1)
        yield _Series("Step time, s", "", canvas.timed.chief, canvas.timed.chief["step_s"])
    for panel, column, scale in (
        ("GPU use, %", "utilization_pct", 1),
        ("GPU power, W", "power_w", 1),
        ("GPU memory, GB", "memory_used_bytes", 1e-9),
    ):
        for (host, index), own in run.series(tables.GPUS).items():
            yield _Series(panel, f"{host} GPU {index:.0f}", own, own[column] * scale)
    # Hosts that share a kernel report the same cores and memory.
    machines = [(", ".join(m["hosts"]), run.samples(tables.CPU, m["hosts"][0])) for m in canvas.findings["machines"]]
    for label, own in machines:
        rates = sample_rates(own, "busy_s", period_s and max(period_s, 0.25))  # CPU time is counted in 10 ms ticks.
        yield _Series("Busy cores", label, rates, rates["rate"])
    for label, own in machines:
        yield _Series("Memory, GB", label, own, own["memory_used_bytes"] * 1e-9)
    for host, link in canvas.links.items():
        rates = sample_rates(link.samples, "sent_bytes", period_s)
        yield _Series("Sent, Mbit/s", f"{host} {link.name}", rates, rates["rate"] * 8e-6)


def timeline_panels(canvas: Canvas) -> dict[str, list[Line]]:
    """Thinned as they are made, because a day's samples of every source would not fit in memory together."""
    axis, panels = _TimeAxis(canvas), dict[str, list[Line]]()
    for series in _series(canvas):
        if series.values.count() > 1:
            launches, x, y = series.samples["launch"].to_numpy(), axis.at(series.samples), series.values.to_numpy()
            pieces = [thinned(x[launches == n], y[launches == n]) for n in canvas.run.launches]
            panels.setdefault(series.panel, []).append(Line(series.label, pieces))
    return panels


def _draw_lines(axes: Axes, lines: list[Line]) -> None:
    if len(lines) > _MAX_SERIES:
        _draw_band(axes, lines)
        return
    for number, line in enumerate(lines):
        # A leading underscore would hide a label from the legend.
        label = f"\u200b{line.label[:24]}" if line.label else None
        for x, y in line.pieces:
            axes.plot(x, y, label=label, color=SERIES_COLOURS[number % len(SERIES_COLOURS)], linewidth=1.0, alpha=0.9)


def _draw_band(axes: Axes, lines: list[Line]) -> None:
    """Too many lines to tell apart. Their range still shows the odd one out."""
    x, y = (np.concatenate([piece[side] for line in lines for piece in line.pieces]) for side in (0, 1))
    points = pd.Series(y).groupby(pd.cut(x, min(_BAND_BINS, max(2, len(x) // len(lines) // 2)), labels=False))
    middles = pd.Series(x).groupby(points.ngroup()).mean()
    axes.fill_between(middles, points.min(), points.max(), color=SKY, lw=0, alpha=0.6, label=f"range of {len(lines)}")
    axes.plot(middles, points.median(), color=BLUE, linewidth=1.0, label="median")


def draw_timeline(canvas: Canvas) -> Figure | None:
    if not (panels := canvas.kept("timeline", timeline_panels)):
        return None
    axis = _TimeAxis(canvas)
    figure = Figure((4.4 if canvas.narrow else 10.4, 0.4 + (1.45 if canvas.narrow else 1.25) * len(panels)))
    for axes, (title, lines) in zip(
        figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0], panels.items(), strict=True
    ):
        _draw_lines(axes, lines)
        _mark_events(axes, canvas, axis, labelled=axes is figure.axes[0])
        (axes.set_ylabel if canvas.narrow else axes.set_title)(title)
        highest = max(np.nanmax(y, initial=0) for line in lines for _, y in line.pieces)
        axes.set(xlim=(0, axis.end) if canvas.run.last.source != "import" else None, ylim=(0, 1.08 * highest or 1))
        axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10], integer=title == "Steps done"))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        legend_above(axes, 3 if canvas.narrow else 8)
    axes.set_xlabel(f"{axis.unit} since the start")
    return figure


class _TimeAxis:
    def __init__(self, canvas: Canvas) -> None:
        wall_s = pd.Series(launch_wall_s(canvas.run))
        started_s = pd.Series({number: launch.started_s for number, launch in canvas.run.launches.items()})
        self._origin_s = started_s - (wall_s.cumsum() - wall_s)
        total_s = wall_s.sum()
        self.unit, self.unit_s = axis_unit(total_s)
        self.end = max(total_s, 1) / self.unit_s

    def at(self, rows: pd.DataFrame) -> np.ndarray:
        origins_s = self._origin_s.to_numpy()[self._origin_s.index.searchsorted(rows["launch"])]
        return (rows["time_s"].to_numpy() - origins_s) / self.unit_s


def _mark_events(axes: Axes, canvas: Canvas, axis: _TimeAxis, labelled: bool) -> None:
    full_height = axes.get_xaxis_transform()
    steps = canvas.run[tables.STEPS]
    chief = steps.loc[steps["rank"] == 0, ["launch", "time_s", "step"]]
    for slowdown in canvas.findings["slowdowns"]:
        ends = axis.at(chief[chief["step"].between(slowdown["first_step"], slowdown["last_step"])])[[0, -1]]
        end = ends[1] + slowdown["step_s"] / axis.unit_s
        axes.axvspan(ends[0], end, color=RED, alpha=0.12, lw=0.6, label="slower" if labelled else "")
    if 0 < len(chief) <= _MAX_MARKED_STEPS and canvas.timed.on_one_clock:
        label = "a step starts" if labelled else ""
        axes.vlines(axis.at(chief), 0, 1, transform=full_height, color=GREY, linewidth=0.5, alpha=0.6, label=label)
    for table, part, label in (
        (tables.EVALUATIONS, "evaluation_s", "evaluation"),
        (tables.SAVES, "saving_s", "saving"),
    ):
        if len(events := canvas.run[table].dropna(subset="duration_s").nlargest(_MAX_MARKED_EVENTS, "duration_s")):
            spans = list(zip(axis.at(events), events["duration_s"] / axis.unit_s, strict=True))
            label = label if labelled else ""
            axes.broken_barh(spans, (0, 1), transform=full_height, color=COLOURS[part], alpha=0.25, lw=0, label=label)
