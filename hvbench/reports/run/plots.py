"""A run's plots: one function each, and one line in PLOTS."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter
from numpy.typing import ArrayLike

from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.measures.steps import TimedSteps, chief_steps
from hvbench.analysis.report import RunReport
from hvbench.reports.drawing import (
    axis_unit,
    draw_by_step,
    draw_learning_rates,
    half_figure,
    house_style,
    legend_above,
    steps_on_x,
    thinned,
    to_svg,
    y_from_zero,
)
from hvbench.reports.labels import BLUE, COLOURS, GREEN, GREY, ORANGE, PHASE_LABELS
from hvbench.reports.plot import Plot
from hvbench.reports.run.timeline import draw_timeline
from hvbench.rundir import tables
from hvbench.rundir.training_time import timed_evaluations

_MAX_BARS = 120
_MAX_MARKED_EVALUATIONS = 100
# The training loss is smoothed over this fraction of its steps.
_SMOOTHING_SHARE = 0.02
_LOG_SCALE_RATIO = 20
_LEAST_VISIBLE_SHARE = 0.005


class _Score(NamedTuple):
    column: str
    label: str
    scale: float = 1


def _loss(measured: MeasuredRun) -> Figure | None:
    training = chief_steps(measured.run, "step", "global_loss")
    training = training[np.isfinite(training["global_loss"])]
    evaluations = measured.run[tables.EVALUATIONS]
    if training.empty and evaluations["loss"].isna().all():
        return None
    figure, axes = half_figure()
    window_steps = max(1, int(_SMOOTHING_SHARE * len(training)))
    if window_steps > 1:
        axes.plot(*thinned(training["step"], training["global_loss"]), color=BLUE, alpha=0.2, linewidth=0.7)
    smooth = training["global_loss"].rolling(window_steps, center=True, min_periods=1).mean()
    draw_by_step(axes, training["step"], smooth, label="training")
    _draw_splits(axes, evaluations["split"], evaluations["step"], evaluations["loss"], test_line="")
    if smooth.min() > 0 and smooth.max() > _LOG_SCALE_RATIO * smooth.min():
        axes.set_yscale("log")
        axes.set_ylim(bottom=smooth.min() / 3)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda loss, _: f"{loss:g}"))
        axes.yaxis.set_minor_locator(NullLocator())
    legend_above(axes)
    return figure


def _draw_splits(axes: Axes, splits: pd.Series, x: pd.Series, y: pd.Series, test_line: str) -> None:
    """Draws the evaluations on the validation and the test split."""
    for split, colour, marker, line in (("validation", ORANGE, "o", "-"), ("test", GREEN, "D", test_line)):
        rows = splits == split
        if rows.any():
            size = 3.5 if rows.sum() < _MAX_MARKED_EVALUATIONS else 0
            points = thinned(x[rows], y[rows])
            axes.plot(*points, label=split, color=colour, linestyle=line, marker=marker, markersize=size)


def _score(measured: MeasuredRun) -> Figure | None:
    evaluations = timed_evaluations(measured.run).dropna(subset="training_s")
    score = _main_score(evaluations)
    evaluations = evaluations[evaluations["split"] != "train"].dropna(subset=score.column)
    if evaluations["step"].nunique() < 2 or measured.run.last.synthetic_data:
        return None
    figure, axes = half_figure()
    unit = axis_unit(evaluations["training_s"].max())
    times = evaluations["training_s"] / unit.seconds
    _draw_splits(axes, evaluations["split"], times, evaluations[score.column] * score.scale, test_line="-")
    axes.set(xlabel=f"{unit.name} of training", ylabel=score.label, xlim=(0, None))
    legend_above(axes)
    return figure


def _main_score(evaluations: pd.DataFrame) -> _Score:
    if evaluations["auc"].count() > 1:
        return _Score("auc", "AUC")
    if evaluations["bleu"].count() > 2:
        return _Score("bleu", "BLEU")
    return _Score("accuracy", "accuracy, %", scale=100)


def _learning_rate(measured: MeasuredRun) -> Figure | None:
    steps = chief_steps(measured.run, "step", "learning_rate").dropna()
    if steps.empty:
        return None
    figure, axes = half_figure()
    draw_learning_rates(axes, steps["step"].to_numpy(), steps["learning_rate"].to_numpy())
    return figure


def _step_time(measured: MeasuredRun) -> Figure | None:
    timed = measured.timed
    if timed.by_rank.empty:
        return None
    figure, axes = half_figure()
    is_short = timed.mean_s < 1
    units_per_s = 1000 if is_short else 1
    axes.set_ylabel("ms" if is_short else "s")
    if timed.has_phases:
        _draw_stacked_phases(axes, timed, units_per_s)
    else:
        draw_by_step(axes, timed.chief["step"], timed.chief["step_s"] * units_per_s)
        y_from_zero(axes, timed.chief["step_s"].max() * units_per_s)
    return figure


def _draw_stacked_phases(axes: Axes, timed: TimedSteps, units_per_s: float) -> None:
    """Draws the phases of a mean rank. In a long run, a bar is the mean of many steps, with a line at their slowest."""
    by_step = timed.by_rank.groupby("step")[[*PHASE_LABELS, "step_s"]].mean() * units_per_s
    first_step = by_step.index.min()
    steps_per_bar = int((by_step.index.max() - first_step) // _MAX_BARS + 1)
    bar_numbers = (by_step.index - first_step) // steps_per_bar
    all_bars = range(int(bar_numbers.max()) + 1)
    means = by_step.groupby(bar_numbers).mean().reindex(all_bars)
    edges = first_step - 0.5 + steps_per_bar * np.arange(len(all_bars) + 1)

    # Axes.stairs would find the limits by walking along each outline, which takes longer than the drawing.
    bottoms = np.zeros(len(all_bars))
    for phase, label in PHASE_LABELS.items():
        tops = bottoms + means[phase].fillna(0).to_numpy()
        is_visible = by_step[phase].mean() >= _LEAST_VISIBLE_SHARE * timed.mean_s * units_per_s
        stairs = _stairs(tops, edges, baseline=bottoms, color=COLOURS[phase], linewidth=0)
        stairs.set_label(label if is_visible else None)
        axes.add_artist(stairs)
        bottoms = tops
    highest = bottoms.max()
    if steps_per_bar > 1:
        slowest = by_step["step_s"].groupby(bar_numbers).max().reindex(all_bars)
        axes.add_artist(_stairs(slowest, edges, baseline=None, fill=False, color=GREY, label="slowest"))
        highest = max(highest, slowest.max())
    axes.set_xlim(edges[0], edges[-1])
    y_from_zero(axes, highest)
    steps_on_x(axes)
    legend_above(axes)


def _folded_traffic(measured: MeasuredRun) -> Figure | None:
    network = measured.network
    if not (network.correlation and network.correlation.folded_bytes_per_s):
        return None
    if network.exchange_s is None or network.hidden_exchange_s is None:
        return None
    figure, axes = half_figure()
    step_s = measured.timed.mean_s
    exchange_end = 1 - measured.timed.chief["update_s"].mean() / step_s
    exchange_start = exchange_end - (network.exchange_s + network.hidden_exchange_s) / step_s
    axes.axvspan(exchange_start, exchange_end, color=ORANGE, alpha=0.25, linewidth=0, label="exchange")
    mbits_per_s = np.array(network.correlation.folded_bytes_per_s, float) * 8e-6
    axes.stairs(mbits_per_s, np.linspace(0, 1, len(mbits_per_s) + 1), fill=True, color=BLUE, label="sent")
    axes.set(xlabel="way through the step", ylabel="Mbit/s", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend_above(axes)
    return figure


def _lagged_correlation(measured: MeasuredRun) -> Figure | None:
    correlation = measured.network.correlation
    if not (correlation and correlation.lags):
        return None
    figure, axes = half_figure()
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.plot([lag.lag_s for lag in correlation.lags], [lag.r for lag in correlation.lags], color=BLUE)
    axes.set(xlabel="seconds by which traffic follows the exchange", ylabel="r", ylim=(-1.05, 1.05))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    return figure


class HalfWidthPlot(NamedTuple):
    name: str
    title: str
    draw: Callable[[MeasuredRun], Figure | None]
    """It returns None for a run that has nothing to show."""


def _stairs(heights: ArrayLike, edges: ArrayLike, **style: Any) -> StepPatch:
    """A `StepPatch`. Matplotlib's types allow only one number as its baseline, although it takes an array or None."""
    return StepPatch(heights, edges, **style)


PLOTS = (
    HalfWidthPlot("step-phases", "Step time", _step_time),
    HalfWidthPlot("loss", "Loss", _loss),
    HalfWidthPlot("score", "Score against training time", _score),
    HalfWidthPlot("learning-rate", "Learning rate", _learning_rate),
    HalfWidthPlot("folded-traffic", "Network traffic folded onto the step", _folded_traffic),
    HalfWidthPlot("lagged-correlation", "Correlation of traffic with the exchange", _lagged_correlation),
)


def draw_plots(measured: MeasuredRun, report: RunReport) -> list[Plot]:
    """The plots that the run has records for. The timeline, which takes the page's full width, comes last."""
    plots = []
    with house_style():
        for plot in PLOTS:
            figure = plot.draw(measured)
            if figure is not None:
                plots.append(Plot(plot.name, plot.title, to_svg(figure, fit_margins=False)))
        timeline = draw_timeline(measured, report.verdict.slowdowns)
        if timeline is not None:
            plots.append(timeline)
    return plots
