"""The plots of a group of series against the number of ranks: run time, speed-up, efficiency and gain."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter

from hvbench.analysis.studies.speed import Interval
from hvbench.analysis.studies.sweep.curve import PredictedPoint
from hvbench.analysis.studies.sweep.scaling import ScaledPoint, ScaledSeries, SeriesGroup
from hvbench.reports.drawing import axis_unit, half_figure, legend_above, to_svg
from hvbench.reports.labels import BLUE, GREY, PURPLE, SERIES_COLOURS, SLATE
from hvbench.reports.plot import Plot
from hvbench.reports.sweep.wording import group_title, short_method_name

_METHODS: list[tuple[str, str | None]] = [
    ("horovod", "wait_free"),
    ("horovod", "vanilla"),
    ("horovod", "compressed"),
    ("ddp", None),
    ("multi_worker", None),
    ("plain_horovod", None),
]
_COLOURS = dict(zip(_METHODS, SERIES_COLOURS, strict=True)) | {("horovod", "power_sgd"): PURPLE}
# Two labels of ranks are at least this share of the axis apart.
_LEAST_TICK_GAP = 1 / 20


def scaling_plots(group: SeriesGroup, name: str) -> list[Plot]:
    """The plots of a group in which the ranks vary. Their names begin with `name`."""
    title = group_title(group)
    plots = [
        Plot(f"{name}-run-time", f"Run time: {title}", _finished(_run_time(group))),
        Plot(f"{name}-speedup", f"Speed-up: {title}", _finished(_speedup(group))),
        Plot(f"{name}-efficiency", f"Efficiency: {title}", _finished(_efficiency(group))),
    ]
    if any(scaled.gain for scaled in group.points):
        plots.append(Plot(f"{name}-gain", f"Gain over vanilla: {title}", _finished(_gain(group))))
    return plots


def _finished(figure: Figure) -> bytes:
    legend_above(figure.axes[0])
    return to_svg(figure)


def _run_time(group: SeriesGroup) -> Figure:
    figure, axes = half_figure()
    unit, unit_s = axis_unit(max(scaled.repeats.run_time_s.value for scaled in group.points))
    _draw_measured(axes, group.series, lambda scaled: scaled.repeats.run_time_s, scale=unit_s)
    _draw_predicted(axes, group, lambda predicted: predicted.run_time_s / unit_s)
    baseline_time = group.series[0].points[0].repeats.run_time_s.value / unit_s
    if group.scaling == "weak":
        _draw_ideal(axes, group, lambda _: baseline_time)
    else:
        _draw_ideal(axes, group, lambda speedup: baseline_time / speedup)
    _ranks_on_x(axes, _all_ranks(group))
    axes.set(ylim=(0, None), ylabel=unit)
    return figure


def _speedup(group: SeriesGroup) -> Figure:
    figure, axes = half_figure()
    _draw_measured(axes, group.series, lambda scaled: scaled.speedup)
    _draw_predicted(axes, group, lambda predicted: predicted.speedup)
    _draw_ideal(axes, group, lambda speedup: speedup)
    _ranks_on_x(axes, _all_ranks(group))
    # Both axes are logarithmic, so that the ideal is straight and a poor speed-up can still be read.
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set_ylabel("times as fast")
    return figure


def _efficiency(group: SeriesGroup) -> Figure:
    figure, axes = half_figure()
    _draw_measured(axes, group.series, lambda scaled: scaled.efficiency)
    _draw_predicted(axes, group, lambda predicted: predicted.efficiency)
    _draw_ideal(axes, group, lambda _: 1.0)
    _ranks_on_x(axes, _all_ranks(group))
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _gain(group: SeriesGroup) -> Figure:
    figure, axes = half_figure()
    with_gain = [series for series in group.series if any(scaled.gain for scaled in series.points)]
    _draw_measured(axes, with_gain, lambda scaled: scaled.gain)
    axes.axhline(0, color=GREY, linewidth=0.9)
    _ranks_on_x(axes, sorted({scaled.ranks for scaled in group.points if scaled.gain}))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_ylabel("run time saved")
    return figure


def _colour(series: ScaledSeries, place: int) -> str:
    """An engine and exchange have one colour in every plot. Commands take theirs by their `place` in the group."""
    if series.method.command:
        return SERIES_COLOURS[place % len(SERIES_COLOURS)]
    return _COLOURS.get((series.method.engine, series.method.exchange), BLUE)


def _draw_measured(
    axes: Axes, all_series: list[ScaledSeries], figure_of: Callable[[ScaledPoint], Interval | None], scale: float = 1
) -> None:
    """Draw a line with intervals for each series. A point that had fewer cores than ranks is hollow."""
    for place, series in enumerate(all_series):
        colour = _colour(series, place)
        # The series stand side by side, or the intervals at one number of ranks would hide each other.
        shift = 1.02 ** (place - (len(all_series) - 1) / 2)
        positions = []
        values = []
        faces = []
        for scaled in series.points:
            interval = figure_of(scaled)
            if interval is None:
                continue
            position = scaled.ranks * shift
            positions.append(position)
            values.append(interval.value / scale)
            faces.append("white" if scaled.repeats.lacks_cores else colour)
            if interval.low is not None and interval.high is not None:
                axes.vlines(position, interval.low / scale, interval.high / scale, colour, linewidth=1, alpha=0.55)
        axes.plot(positions, values, color=colour, label=short_method_name(series.method))
        axes.scatter(positions, values, s=20, facecolors=faces, edgecolors=colour, zorder=3)


def _draw_predicted(axes: Axes, group: SeriesGroup, figure_of: Callable[[PredictedPoint], float]) -> None:
    for place, series in enumerate(group.series):
        if series.prediction and series.prediction.fitted:
            fitted = series.prediction.fitted
            ranks = [point.likely.ranks for point in fitted]
            colour = _colour(series, place)
            axes.plot(ranks, [figure_of(point.likely) for point in fitted], ":", color=colour, linewidth=1.1)
            ends = [figure_of(point.low) for point in fitted], [figure_of(point.high) for point in fitted]
            axes.fill_between(ranks, *ends, color=colour, alpha=0.12, linewidth=0)
    if any(series.prediction and series.prediction.fitted for series in group.series):
        axes.plot([], [], ":", color=SLATE, label="predicted")


def _draw_ideal(axes: Axes, group: SeriesGroup, figure_at: Callable[[float], float]) -> None:
    """Draw perfect scaling from the first series' baseline. `figure_at` takes the ideal speed-up."""
    baseline_ranks = group.series[0].baseline_ranks
    speedups = np.geomspace(1, max(_all_ranks(group)) / baseline_ranks, 50)
    values = [figure_at(speedup) for speedup in speedups]
    axes.plot(speedups * baseline_ranks, values, "--", color=GREY, linewidth=1, label="ideal", zorder=1)


def _all_ranks(group: SeriesGroup) -> list[int]:
    """The numbers of ranks that were measured or predicted, in rising order."""
    ranks = {scaled.ranks for scaled in group.points}
    for series in group.series:
        if series.prediction:
            ranks |= {predicted.ranks for predicted in series.prediction.points}
    return sorted(ranks)


def _ranks_on_x(axes: Axes, all_ranks: list[int]) -> None:
    least_gap = _LEAST_TICK_GAP * math.log(all_ranks[-1] / all_ranks[0])
    ticks = [all_ranks[0]]
    for ranks in all_ranks[1:]:
        if math.log(ranks / ticks[-1]) > least_gap:
            ticks.append(ranks)
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, [str(ranks) for ranks in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("ranks")
