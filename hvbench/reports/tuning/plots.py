"""A leaderboard's plots: performance profiles, and for each workload the times and the way to the target."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from hvbench.analysis.studies.tuning.leaderboard import Leaderboard, Standing
from hvbench.analysis.studies.tuning.report import TuningReport
from hvbench.analysis.studies.tuning.scores import MAX_RATIO, share_within
from hvbench.config.target import TargetConfig
from hvbench.reports.drawing import axis_unit, half_figure, house_style, to_svg
from hvbench.reports.labels import GREY, SERIES_COLOURS
from hvbench.reports.plot import Plot
from hvbench.reports.tuning.wording import RULESET_LABELS, entrant_name, metric_name

_LINE_STYLES = ("-", "--", ":")
_MAX_ALGORITHMS = len(_LINE_STYLES) * len(SERIES_COLOURS)
_MAX_WORKLOADS = 12
_MAX_LETTERS = 24
_BAR_HEIGHT = 0.65


@dataclass(frozen=True)
class _Drawn:
    """An algorithm, and how it looks in every plot of its leaderboard."""

    standing: Standing
    colour: str
    line_style: str

    @property
    def label(self) -> str:
        return entrant_name(self.standing.entrant)[:_MAX_LETTERS]


def draw_tuning_plots(report: TuningReport) -> list[Plot]:
    with house_style():
        return [plot for board in report.leaderboards for plot in _leaderboard_plots(board)]


def _leaderboard_plots(board: Leaderboard) -> list[Plot]:
    algorithms = []
    for place, standing in enumerate(board.standings[:_MAX_ALGORITHMS]):
        style, colour = divmod(place, len(SERIES_COLOURS))
        algorithms.append(_Drawn(standing, SERIES_COLOURS[colour], _LINE_STYLES[style]))
    scope = RULESET_LABELS[board.ruleset]
    if len(algorithms) < len(board.standings):
        scope += f", the first {_MAX_ALGORITHMS}"
    plots = [
        Plot(f"{board.ruleset}-scores", f"Benchmark scores: {scope}", to_svg(_scores(algorithms))),
        Plot(f"{board.ruleset}-profiles", f"Performance profiles: {scope}", to_svg(_profiles(algorithms))),
    ]
    for number, race in enumerate(board.races[:_MAX_WORKLOADS], 1):
        if race.target is None or race.target.budget_s is None:
            continue
        times = _times(algorithms, race.name, race.target.budget_s)
        curves = _curves(algorithms, race.name, race.target)
        name = f"{board.ruleset}-{number}"
        plots.append(Plot(f"{name}-times", f"Time to target in each study: {race.name}", to_svg(times)))
        plots.append(Plot(f"{name}-curves", f"The median study's best trial: {race.name}", to_svg(curves)))
    return plots


def _figure_with_a_row_each(algorithms: list[_Drawn]) -> tuple[Figure, Axes]:
    figure, axes = half_figure()
    axes.set_yticks(range(len(algorithms)), [algorithm.label for algorithm in algorithms])
    axes.set_ylim(len(algorithms) - 0.4, -0.6)
    axes.grid(False)
    axes.grid(True, axis="x")
    return figure, axes


def _draw_line(axes: Axes, algorithm: _Drawn, x: ArrayLike, y: ArrayLike, drawstyle: str = "default") -> None:
    # Without the space, a label that begins with an underscore would be left out of the legend.
    label = f" {algorithm.label}"
    axes.plot(x, y, color=algorithm.colour, linestyle=algorithm.line_style, label=label, drawstyle=drawstyle)


def _legend_beside(axes: Axes) -> None:
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7, handlelength=1.6, handletextpad=0.2)


def _scores(algorithms: list[_Drawn]) -> Figure:
    figure, axes = _figure_with_a_row_each(algorithms)
    for place, algorithm in enumerate(algorithms):
        standing = algorithm.standing
        axes.barh(place, standing.score, _BAR_HEIGHT, color=algorithm.colour)
        axes.hlines(place, standing.score_low, standing.score_high, color="black", linewidth=1)
    axes.set(xlim=(0, 1), xlabel="score, and from slowest to fastest studies")
    return figure


def _profiles(algorithms: list[_Drawn]) -> Figure:
    figure, axes = half_figure()
    for place, algorithm in enumerate(algorithms):
        ratios = algorithm.standing.ratios.values()
        limits = sorted({1, MAX_RATIO, *(ratio for ratio in ratios if ratio < MAX_RATIO)})
        # The lines are a hair apart, or equal shares would hide each other.
        offset = 0.008 * (len(algorithms) / 2 - place)
        shares = [share_within(ratios, limit) + offset for limit in limits]
        _draw_line(axes, algorithm, limits, shares, drawstyle="steps-post")
    axes.set(xlim=(1, MAX_RATIO), ylim=(-0.09, 1.09), xlabel="times the fastest time", ylabel="workloads reached")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend_beside(axes)
    return figure


def _times(algorithms: list[_Drawn], workload: str, budget_s: float) -> Figure:
    """A dot for each study that reached the target, over a bar for their median."""
    algorithms = sorted(algorithms, key=lambda algorithm: algorithm.standing.results[workload].time_s)
    results = [algorithm.standing.results[workload] for algorithm in algorithms]
    all_times_s = [time_s for result in results for time_s in result.studies_s]
    longest_s = max(filter(math.isfinite, all_times_s), default=budget_s)
    unit, unit_s = axis_unit(longest_s)
    figure, axes = _figure_with_a_row_each(algorithms)
    for place, (algorithm, result) in enumerate(zip(algorithms, results, strict=True)):
        if math.isfinite(result.time_s):
            axes.barh(place, result.time_s / unit_s, _BAR_HEIGHT, color=algorithm.colour, alpha=0.35)
        times = [time_s / unit_s for time_s in result.studies_s if math.isfinite(time_s)]
        axes.scatter(times, [place] * len(times), s=14, color=algorithm.colour, zorder=3)
        misses = len(result.studies_s) - len(times)
        if misses:
            axes.text(1.01, place, f"{misses} missed", transform=axes.get_yaxis_transform(), va="center", size=7.5)
    axes.set(xlim=(0, 1.05 * longest_s / unit_s), xlabel=f"{unit}; the bar is the median")
    return figure


def _curves(algorithms: list[_Drawn], workload: str, target: TargetConfig) -> Figure:
    figure, axes = half_figure()
    curves = [np.array(algorithm.standing.results[workload].curve, float).reshape(-1, 2) for algorithm in algorithms]
    times_s, scores = np.concatenate(curves).T
    unit, unit_s = axis_unit(times_s.max(initial=0))
    for algorithm, curve in zip(algorithms, curves, strict=True):
        _draw_line(axes, algorithm, curve[:, 0] / unit_s, curve[:, 1])
    if target.validation is not None:
        axes.axhline(target.validation, color=GREY, linewidth=1, zorder=1)
        _zoom_in_on_target(axes, scores[np.isfinite(scores)], target.validation)
    axes.set(xlim=(0, None), xlabel=f"{unit} of training", ylabel=f"validation {metric_name(target.metric)}")
    _legend_beside(axes)
    return figure


def _zoom_in_on_target(axes: Axes, scores: np.ndarray, target: float) -> None:
    """Show the four fifths of the scores that are nearest the target. The first scores would flatten the rest."""
    if not len(scores):
        return
    reach = np.quantile(np.abs(scores - target), 0.8)
    if not reach:
        return
    bottom = max(scores.min(), target - reach)
    top = min(max(scores.max(), target), target + reach)
    axes.set_ylim(bottom - 0.1 * reach, top + 0.1 * reach)
