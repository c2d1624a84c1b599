"""A leaderboard's plots: performance profiles, and for each workload the times and the way to the target."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hvbench.analysis.findings import Findings
from hvbench.analysis.studies.tuning.scores import MAX_RATIO, share_within
from hvbench.reports.drawing import axis_unit, half_figure, house_style, to_svg
from hvbench.reports.labels import GREY, SERIES_COLOURS
from hvbench.reports.plots import Plot
from hvbench.reports.tuning.outline import RULESET_LABELS

_MAX_ALGORITHMS, _MAX_WORKLOADS, _MAX_LETTERS = 18, 12, 24
Row = dict[str, Any]


def draw_tuning_plots(findings: Findings) -> list[Plot]:
    with house_style():
        drawings = (drawing for board in findings["leaderboards"] for drawing in _of_board(board))
        return [Plot(name, title, to_svg(figure), None) for name, title, figure in drawings]


def _of_board(board: dict[str, Any]) -> Iterator[tuple[str, str, Figure]]:
    ruleset, colours = board["ruleset"], len(SERIES_COLOURS)
    rows = [
        row | {"color": SERIES_COLOURS[place % colours], "linestyle": ("-", "--", ":")[place // colours]}
        for place, row in enumerate(board["algorithms"][:_MAX_ALGORITHMS])
    ]
    suffix = RULESET_LABELS[ruleset] + f", the first {_MAX_ALGORITHMS}" * (len(rows) < len(board["algorithms"]))
    yield f"{ruleset}-scores", f"Benchmark scores: {suffix}", _scores(rows)
    yield f"{ruleset}-profiles", f"Performance profiles: {suffix}", _profiles(rows)
    for number, workload in enumerate(board["workloads"][:_MAX_WORKLOADS], 1):
        if workload["budget_s"]:
            own, name = [row | row["workloads"][workload["name"]] for row in rows], workload["name"]
            yield f"{ruleset}-{number}-times", f"Time to target in each study: {name}", _times(own, workload)
            yield f"{ruleset}-{number}-curves", f"The median study's best trial: {name}", _curves(own, workload)


def _by_algorithm(rows: list[Row]) -> tuple[Figure, Axes]:
    figure, axes = half_figure()
    axes.set_yticks(range(len(rows)), [row["algorithm"][:_MAX_LETTERS] for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.grid(False)
    axes.grid(True, axis="x")
    return figure, axes


def _scores(rows: list[Row]) -> Figure:
    figure, axes = _by_algorithm(rows)
    score, low, high, colours = ([row[key] for row in rows] for key in ("score", "score_low", "score_high", "color"))
    axes.barh(range(len(rows)), score, 0.65, color=colours)
    axes.hlines(range(len(rows)), low, high, color="black", linewidth=1)
    axes.set(xlim=(0, 1), xlabel="score, and from slowest to fastest studies")
    return figure


def _line(axes: Axes, row: Row, x: Any, y: Any, **more: Any) -> None:
    # A label that begins with an underscore would be left out of the legend.
    axes.plot(x, y, color=row["color"], linestyle=row["linestyle"], label=f" {row['algorithm'][:_MAX_LETTERS]}", **more)


def _legend_beside(axes: Axes) -> None:
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7, handlelength=1.6, handletextpad=0.2)


def _profiles(rows: list[Row]) -> Figure:
    figure, axes = half_figure()
    for place, row in enumerate(rows):
        ratios = [own["ratio"] or np.inf for own in row["workloads"].values()]
        limits = sorted({1, MAX_RATIO, *(own for own in ratios if own < MAX_RATIO)})
        # A hair apart, or equal shares would hide each other.
        shares = [share_within(ratios, limit) + 0.008 * (len(rows) / 2 - place) for limit in limits]
        _line(axes, row, limits, shares, drawstyle="steps-post")
    axes.set(xlim=(1, MAX_RATIO), ylim=(-0.09, 1.09), xlabel="times the fastest time", ylabel="workloads reached")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend_beside(axes)
    return figure


def _times(rows: list[Row], workload: dict[str, Any]) -> Figure:
    rows = sorted(rows, key=lambda row: row["time_s"] or np.inf)
    figure, axes = _by_algorithm(rows)
    longest_s = max((time_s for row in rows for time_s in row["studies_s"] if time_s), default=workload["budget_s"])
    unit, scale = axis_unit(longest_s)
    for place, row in enumerate(rows):
        times = [time_s / scale for time_s in row["studies_s"] if time_s]
        axes.barh(place, (row["time_s"] or 0) / scale, 0.65, color=row["color"], alpha=0.35)
        axes.scatter(times, [place] * len(times), s=14, color=row["color"], zorder=3)
        if misses := len(row["studies_s"]) - len(times):
            axes.text(1.01, place, f"{misses} missed", transform=axes.get_yaxis_transform(), va="center", size=7.5)
    axes.set(xlim=(0, 1.05 * longest_s / scale), xlabel=f"{unit}; the bar is the median")
    return figure


def _curves(rows: list[Row], workload: dict[str, Any]) -> Figure:
    figure, axes = half_figure()
    curves = [np.array(row["curve"], float).reshape(-1, 2) for row in rows]
    times_s, scores = np.concatenate(curves).T
    unit, scale = axis_unit(times_s.max(initial=0))
    for row, curve in zip(rows, curves, strict=True):
        _line(axes, row, curve[:, 0] / scale, curve[:, 1])
    axes.axhline(target := workload["validation"], color=GREY, linewidth=1, zorder=1)
    # The first scores are far from the target, and would flatten the rest.
    if len(known := scores[np.isfinite(scores)]) and (reach := np.quantile(np.abs(known - target), 0.8)):
        axes.set_ylim(
            max(known.min(), target - reach) - 0.1 * reach, min(max(known.max(), target), target + reach) + 0.1 * reach
        )
    axes.set(xlim=(0, None), xlabel=f"{unit} of training", ylabel=f"validation {workload['metric'].replace('_', '-')}")
    _legend_beside(axes)
    return figure
