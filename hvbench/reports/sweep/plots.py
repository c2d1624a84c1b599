"""A sweep's plots: those of each group of series, and the speed of hosts and dates."""

import numpy as np
from matplotlib.figure import Figure

from hvbench.analysis.studies.grouping import grouped
from hvbench.analysis.studies.sweep.axes import method_of
from hvbench.analysis.studies.sweep.machines import ComparedResult
from hvbench.analysis.studies.sweep.repeats import Repeats
from hvbench.analysis.studies.sweep.scaling import SeriesGroup
from hvbench.reports.drawing import half_figure, house_style, legend_above, to_svg
from hvbench.reports.labels import BLUE, RED, SERIES_COLOURS
from hvbench.reports.plot import Plot
from hvbench.reports.sweep.machines import hosts_text, test_title
from hvbench.reports.sweep.scaling_plots import scaling_plots
from hvbench.reports.sweep.wording import UNIT_LABELS, date_text, name_of, short_method_name

MAX_PLOTTED_GROUPS = 24
_MAX_PLOTTED_TESTS = 24
_MAX_BARS = 40
_MAX_LETTERS_OF_HOSTS = 24


def draw_sweep_plots(groups: list[SeriesGroup], machines: list[ComparedResult]) -> list[Plot]:
    plots = []
    with house_style():
        for number, group in enumerate(groups[:MAX_PLOTTED_GROUPS], 1):
            plots += _group_plots(group, f"study-{number}")
        tests = grouped(machines, lambda row: row.result.setup.test_fingerprint).values()
        compared_tests = [rows for rows in tests if len(rows) > 1]
        for number, rows in enumerate(compared_tests[:_MAX_PLOTTED_TESTS], 1):
            plots.append(_speeds_plot(rows, f"machines-{number}"))
    return plots


def _group_plots(group: SeriesGroup, name: str) -> list[Plot]:
    plots = scaling_plots(group, name) if group.varies_ranks else []
    if group.validated_points:
        figure = _loss_figure(group.validated_points)
        plots.append(Plot(f"{name}-loss", f"Validation loss: {name_of(group.name)}", to_svg(figure)))
    return plots


def _loss_figure(points: list[Repeats]) -> Figure:
    figure, axes = half_figure()
    for place, repeats in enumerate(points):
        point = repeats.point
        epochs, losses = np.array(repeats.median_run.summary.validation, float).T
        # Equal curves are the hoped-for result, so the styles alternate and one does not hide the other.
        is_odd = place % 2 == 1
        axes.plot(
            epochs,
            losses,
            color=SERIES_COLOURS[place % len(SERIES_COLOURS)],
            linestyle="--" if is_odd else "-",
            marker="x" if is_odd else "o",
            markersize=4,
            label=f"{short_method_name(method_of(point))} on {point.ranks}",
        )
    axes.set(xlabel="epoch", xlim=(0, None), ylim=(0, None))
    legend_above(axes)
    return figure


def _speeds_plot(rows: list[ComparedResult], name: str) -> Plot:
    """A bar for each result of one test."""
    shown = sorted(rows, key=lambda row: row.result.repeats.speed.mean)[:_MAX_BARS]
    figure, axes = half_figure()
    figure.set_figheight(0.8 + 0.26 * len(shown))
    labels = []
    for place, row in enumerate(shown):
        speed = row.result.repeats.speed_interval
        axes.barh(place, speed.value, 0.65, color=RED if row.is_slow else BLUE)
        if speed.low is not None and speed.high is not None:
            axes.hlines(place, speed.low, speed.high, color="black", linewidth=1)
        labels.append(f"{hosts_text(row)[:_MAX_LETTERS_OF_HOSTS]}, {date_text(row.result.started_s)}")
    axes.set_yticks(range(len(shown)), labels)
    axes.set_xlabel(UNIT_LABELS[rows[0].result.repeats.point.unit])
    axes.grid(False)
    title = f"Speed: {test_title(rows[0])}"
    if len(shown) < len(rows):
        title += f", the slowest {_MAX_BARS}"
    return Plot(name, title, to_svg(figure))
