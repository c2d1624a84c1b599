"""The curves of a prediction with their ranges, and the time against the cost."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator

from hvbench import units
from hvbench.analysis.model.pooled.observations import Setup
from hvbench.analysis.studies.forecast.forecast import Answer, Forecast
from hvbench.analysis.studies.forecast.points import MeasuredPoint
from hvbench.analysis.studies.forecast.pool import with_a_transport
from hvbench.analysis.studies.grouping import grouped
from hvbench.reports.drawing import axis_unit, half_figure, house_style, legend_above, to_svg
from hvbench.reports.forecast.wording import network_text, step_range
from hvbench.reports.labels import BLUE, GREY, SERIES_COLOURS, SLATE
from hvbench.reports.plot import Plot

_MOST_TICKS = 7
_MOST_LABELS = 12
_MOST_LABEL_LETTERS = 24
_MOST_RANGES = 200


class _Axis(NamedTuple):
    label: str
    of: Callable[[Setup], float]
    fields: tuple[str, ...]
    """Those of a setup that change along the axis."""


_AXES = (
    _Axis("ranks", lambda setup: setup.ranks, ("ranks", "hosts")),
    _Axis("hosts", lambda setup: setup.hosts, ("ranks", "hosts")),
    _Axis("batch of a rank", lambda setup: setup.batch or 1, ("batch",)),
    _Axis("link, Gbit/s", lambda setup: (setup.link_bits_per_s or np.nan) / 1e9, ("link_bits_per_s",)),
    _Axis("passes", lambda setup: setup.accumulation, ("accumulation",)),
)
_FigureOf = Callable[[Setup, float], float]
"""What is drawn for a setup with a step of some time."""


def forecast_plots(forecast: Forecast) -> list[Plot]:
    reference = forecast.pool.reference
    speed_label = "examples a second" if reference.setup.batch else "batches a second"

    def speed(setup: Setup, step_s: float) -> float:
        return setup.global_batch * reference.examples_per_unit / (step_s + reference.pause_s)

    with house_style():
        plots = [
            _curves(forecast, "step", "Step time", "seconds", lambda setup, step_s: step_s),
            _curves(forecast, "speed", "Speed", speed_label, speed),
        ]
        if any(answer.is_unbeaten for answer in forecast.answers):
            plots.append(Plot("time-and-cost", "Time and cost to finish", _time_and_cost(forecast.answers)))
    return plots


def _axis_of(setups: Sequence[Setup]) -> _Axis:
    """The first figure that varies among the choices."""
    for axis in _AXES:
        values = {axis.of(setup) for setup in setups}
        if len(values) > 1 and not np.isnan(list(values)).any():
            return axis
    return _AXES[0]


def _differences(setup: Setup, axis: _Axis, splits_by_host: bool) -> tuple[str, ...]:
    """The words for all that may tell one curve from another."""
    link_bits_per_s = None if "link_bits_per_s" in axis.fields else setup.link_bits_per_s
    words = {
        "network": network_text(link_bits_per_s, setup.stack.transport) or "TCP",
        "batch": f"batch {setup.batch}",
        "accumulation": f"{setup.accumulation} passes",
        "gradient_bytes": units.size(setup.gradient_bytes),
        "ranks": f"{setup.ranks} ranks on {setup.hosts}",
        "layout": f"{setup.ranks_per_host} a host" if splits_by_host else "",
    }
    return tuple(text for name, text in words.items() if name not in axis.fields)


def _curves(forecast: Forecast, name: str, title: str, unit: str, figure_of: _FigureOf) -> Plot:
    figure, axes = half_figure()
    setups = [answer.setup for answer in forecast.answers]
    axis = _axis_of(setups)
    # Where the same ranks are spread over different numbers of hosts, each way of filling a host gets a curve.
    splits = axis is _AXES[0] and len({(s.ranks, s.hosts) for s in setups}) > len({s.ranks for s in setups})
    all_curves = grouped(forecast.answers, lambda answer: _differences(answer.setup, axis, splits))
    curves = dict(sorted(all_curves.items(), key=lambda curve: -len(curve[1]))[: len(SERIES_COLOURS)])
    measured = grouped(forecast.pool.points, lambda point: _differences(with_a_transport(point.setup), axis, splits))
    varies = [len(set(words)) > 1 for words in zip(*curves, strict=True)]
    positions = set()
    for (words, answers), colour in zip(curves.items(), SERIES_COLOURS, strict=False):
        answers = sorted(answers, key=lambda answer: axis.of(answer.setup))
        label = ", ".join(word for word, differs in zip(words, varies, strict=True) if differs)
        x = [axis.of(answer.setup) for answer in answers]
        ends, likely, other_ends = np.array([[figure_of(a.setup, s) for s in step_range(a)] for a in answers]).T
        axes.plot(x, likely, color=colour, label=label or "predicted", marker="." if len(x) <= _MOST_LABELS else None)
        axes.fill_between(x, ends, other_ends, color=colour, alpha=0.18, linewidth=0)
        if len(set(x)) == 1:
            axes.vlines(x, ends, other_ends, colour, alpha=0.5)
        points = _on_the_curve(measured.get(words, []), answers, axis)
        measured_x = [axis.of(point.setup) for point in points]
        measured_y = [figure_of(point.setup, point.times.step_s) for point in points]
        axes.scatter(measured_x, measured_y, s=22, facecolors="none", edgecolors=colour, zorder=3)
        if points:
            axes.scatter([], [], s=22, facecolors="none", edgecolors=SLATE, label="measured")
        positions |= {*x, *measured_x}
    _logarithmic_x(axes, sorted(positions))
    axes.set(xlabel=axis.label, ylabel=unit, ylim=(0, None))
    legend_above(axes, max_columns=2 if sum(varies) > 1 else 3)
    if len(all_curves) > len(curves):
        title += f": {len(curves)} of {len(all_curves)} curves"
    return Plot(name, title, to_svg(figure))


def _on_the_curve(points: list[MeasuredPoint], answers: list[Answer], axis: _Axis) -> list[MeasuredPoint]:
    """The measured points whose hosts are filled as those of the curve are."""
    sizes = {(answer.setup.ranks, answer.setup.hosts) for answer in answers}
    fullest = max(answer.setup.ranks_per_host for answer in answers)
    found = []
    for point in points:
        setup = point.setup
        fills_hosts_alike = setup.hosts == math.ceil(setup.ranks / fullest) and setup.ranks_per_host == min(
            fullest, setup.ranks
        )
        if (fills_hosts_alike or (setup.ranks, setup.hosts) in sizes) and axis.of(setup) > 0:
            found.append(point)
    return found[:_MOST_RANGES]


def _logarithmic_x(axes: Axes, positions: list[float]) -> None:
    least_factor = (positions[-1] / positions[0]) ** (1 / (2 * _MOST_TICKS))
    ticks = positions[:1]
    for position in positions[1:]:
        if position > least_factor * ticks[-1]:
            ticks.append(position)
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: units.figure(value)))


def _time_and_cost(answers: Sequence[Answer]) -> bytes:
    figure, axes = half_figure()
    priced = [(answer, answer.finish.time_s, answer.finish.cost) for answer in answers if answer.finish]
    priced = sorted((entry for entry in priced if entry[2]), key=lambda entry: entry[1].likely)
    unit, unit_s = axis_unit(priced[-1][1].likely)
    times = np.array([time_s for _, time_s, _ in priced]) / unit_s
    costs = np.array([cost for _, _, cost in priced])
    is_unbeaten = np.array([bool(answer.is_unbeaten) for answer, _, _ in priced])
    for place in range(min(len(priced), _MOST_RANGES)):
        # A slower run also costs more, so the range is a slanting line.
        axes.plot(times[place], costs[place], color=BLUE if is_unbeaten[place] else GREY, alpha=0.35, linewidth=2)
    if not is_unbeaten.all():
        axes.plot(times[~is_unbeaten, 1], costs[~is_unbeaten, 1], "o", markersize=4, color=GREY, label="beaten")
    axes.plot(times[is_unbeaten, 1], costs[is_unbeaten, 1], "o:", markersize=4, color=BLUE, label="unbeaten")
    labelled = range(len(priced)) if len(priced) <= _MOST_LABELS else np.flatnonzero(is_unbeaten)[:_MOST_LABELS]
    for place in labelled:
        answer = priced[place][0]
        label = (answer.name or units.counted(answer.setup.ranks, "rank"))[:_MOST_LABEL_LETTERS]
        axes.annotate(
            label,
            (times[place, 1], costs[place, 1]),
            (4, 6 if place % 2 else -11),
            textcoords="offset points",
            fontsize=8,
        )
    _logarithmic_x(axes, list(times[:, 1]))
    axes.set(xlabel=unit, ylabel="cost", xlim=(times.min() / 1.15, 1.4 * times.max()), ylim=(0, None))
    legend_above(axes)
    return to_svg(figure)
