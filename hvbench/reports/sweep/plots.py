"""A sweep's plots: against the number of ranks for each study, and the speed of hosts and dates."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter

from hvbench.analysis.findings import Findings
from hvbench.reports.drawing import axis_unit, half_figure, house_style, legend_above, to_svg
from hvbench.reports.labels import BLUE, GREY, RED, SERIES_COLOURS, SLATE
from hvbench.reports.plots import Plot
from hvbench.reports.sweep.answers import with_validation
from hvbench.reports.sweep.machines import flags, test_title
from hvbench.reports.sweep.wording import UNIT_LABELS, method, study_title

MAX_PLOTTED_STUDIES = 24
_MAX_BARS = 40
_QUANTITIES = {"run_time": "Run time", "speedup": "Speed-up", "efficiency": "Efficiency", "gain": "Gain over vanilla"}
_METHODS: list[tuple[str, str | None]] = [("horovod", name) for name in ("wait_free", "vanilla", "compressed")]
_METHODS += [(name, None) for name in ("ddp", "multi_worker", "plain_horovod")]
_COLOURS = dict(zip(_METHODS, SERIES_COLOURS, strict=True))
_Drawing = tuple[str, str, Figure]


def draw_sweep_plots(findings: Findings) -> list[Plot]:
    with house_style():
        drawings = [*_of_studies(findings), *_of_machines(findings["machines"])]
        return [Plot(name, title, to_svg(figure), None) for name, title, figure in drawings]


def _of_studies(findings: Findings) -> Iterator[_Drawing]:
    points = {point["id"]: point for point in findings.get("points", ())}
    for number, study in enumerate(findings.get("studies", [])[:MAX_PLOTTED_STUDIES], 1):
        for quantity, label in _QUANTITIES.items() if any(series["pays"] for series in study["series"]) else ():
            if figure := _against_ranks(study, points, quantity):
                yield f"study-{number}-{quantity.replace('_', '-')}", f"{label}: {study_title(study)}", figure
        if learnt := with_validation(study, points):
            yield f"study-{number}-loss", f"Validation loss: {study['name']}", _loss(learnt)


def _colour(series: dict[str, Any]) -> str:
    return _COLOURS.get((series["engine"], series["exchange"]), BLUE)


def _label(series: dict[str, Any]) -> str:
    return method(series).removeprefix("Horovod ")


def _against_ranks(study: dict[str, Any], points: dict[str, Any], quantity: str) -> Figure | None:
    key = "run_time{}_s" if quantity == "run_time" else quantity + "{}"
    measured = [(series, [points[row["point"]] | row for row in series["points"]]) for series in study["series"]]
    measured = [(series, own) for series, rows in measured if (own := [row for row in rows if key.format("") in row])]
    if not measured:
        return None
    figure, axes = half_figure()
    longest = max(row[key.format("")] for _, rows in measured for row in rows)
    unit, scale = axis_unit(longest) if quantity == "run_time" else ("", 1)
    ticks = {row["ranks"] for _, rows in measured for row in rows}
    for place, (series, rows) in enumerate(measured):
        # Side by side, or the intervals of one count of ranks would hide each other.
        shift = 1.02 ** (place - (len(measured) - 1) / 2)
        values = np.array([[row[key.format(end)] for row in rows] for end in ("", "_low", "_high")], float) / scale
        _draw_measured(axes, series, rows, values, shift)
        if quantity != "gain" and series["prediction"]:
            ranks, expected = zip(
                *((p["ranks"], p[key.format("")]) for p in series["prediction"]["points"]), strict=True
            )
            axes.plot(ranks, np.array(expected, float) / scale, ":", color=_colour(series), linewidth=1.1)
            ticks |= set(ranks)
    if quantity != "gain" and any(series["prediction"] for series, _ in measured):
        axes.plot([], [], ":", color=SLATE, label="predicted")
    _draw_ideal(axes, quantity, study["scaling"], measured[0][1][0], scale, max(ticks))
    _ranks_on_x(axes, sorted(ticks))
    if quantity in ("efficiency", "gain"):
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_ylabel({"run_time": unit, "speedup": "times as fast", "gain": "run time saved"}.get(quantity, ""))
    legend_above(axes)
    return figure


def _draw_measured(axes: Axes, series: dict[str, Any], rows: list[Any], values: np.ndarray, shift: float) -> None:
    x, colour = np.array([row["ranks"] for row in rows]) * shift, _colour(series)
    axes.vlines(x, values[1], values[2], color=colour, linewidth=1, alpha=0.55)
    axes.plot(x, values[0], color=colour, label=_label(series))
    faces = ["white" if row["fewer_cores_than_ranks"] else colour for row in rows]
    axes.scatter(x, values[0], s=20, facecolors=faces, edgecolors=colour, zorder=3)


def _draw_ideal(axes: Axes, quantity: str, scaling: str, first: dict[str, Any], scale: float, most: int) -> None:
    if quantity == "gain":
        axes.axhline(0, color=GREY, linewidth=0.9)
        return
    times = np.geomspace(1, most / first["ranks"], 50)
    ideal = {
        "run_time": first["run_time_s"] / scale / (np.ones_like(times) if scaling == "weak" else times),
        "speedup": times,
        "efficiency": np.ones_like(times),
    }[quantity]
    axes.plot(times * first["ranks"], ideal, "--", color=GREY, linewidth=1, label="ideal", zorder=1)
    if quantity == "speedup":  # On both axes, so that the ideal is straight and a poor speed-up can still be read.
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    else:
        axes.set_ylim(bottom=0)


def _ranks_on_x(axes: Axes, ticks: list[int]) -> None:
    axes.set_xscale("log", base=2)
    kept = [ticks[0]]
    for ranks in ticks:
        kept += [ranks] * (math.log(ranks / kept[-1]) > math.log(ticks[-1] / ticks[0]) / 20)
    axes.set_xticks(kept, map(str, kept))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("ranks")


def _loss(points: list[dict[str, Any]]) -> Figure:
    figure, axes = half_figure()
    for place, point in enumerate(points):
        curve = np.array([(row["epoch"], row["loss"]) for row in point["validation"]], float)
        # Equal curves are the hoped-for result, and one must not hide the other.
        style: dict[str, Any] = {"linestyle": "--" if place % 2 else "-", "marker": "x" if place % 2 else "o"}
        label = f"{_label(point)} on {point['ranks']}"
        axes.plot(*curve.T, color=SERIES_COLOURS[place % len(SERIES_COLOURS)], markersize=4, label=label, **style)
    axes.set(xlabel="epoch", xlim=(0, None), ylim=(0, None))
    legend_above(axes)
    return figure


def _of_machines(rows: list[dict[str, Any]]) -> Iterator[_Drawing]:
    by_test = defaultdict(list)
    for row in rows:
        by_test[row["test_fingerprint"]].append(row)
    compared = [own for own in by_test.values() if len(own) > 1]
    for number, own in enumerate(compared[:MAX_PLOTTED_STUDIES], 1):
        shown = sorted(own, key=lambda row: row["speed"])[:_MAX_BARS]
        figure, axes = half_figure()
        figure.set_figheight(0.8 + 0.26 * len(shown))
        speeds, low, high = (np.array([row[f"speed{end}"] for row in shown], float) for end in ("", "_low", "_high"))
        axes.barh(range(len(shown)), speeds, 0.65, color=[RED if flags(row) else BLUE for row in shown])
        axes.hlines(range(len(shown)), low, high, color="black", linewidth=1)
        axes.set_yticks(range(len(shown)), [f"{', '.join(row['hosts'])[:24]}, {row['date']}" for row in shown])
        axes.set_xlabel(UNIT_LABELS[own[0]["unit"]])
        axes.grid(False)
        part = f", the slowest {_MAX_BARS}" * (len(own) > _MAX_BARS)
        yield f"machines-{number}", f"Speed: {test_title(own[0])}{part}", figure
