"""Words that a sweep's text, tables, plots and JSON share."""

import datetime
from typing import Any

from hvbench import units
from hvbench.analysis.studies.sweep.axes import PLACE_AXES, Distinction, Method, method_of
from hvbench.analysis.studies.sweep.report import SweepReport
from hvbench.analysis.studies.sweep.scaling import SeriesGroup
from hvbench.reports.labels import ENGINE_LABELS
from hvbench.rundir.sweep import Point

UNIT_LABELS = {"examples": "examples/s", "target_tokens": "target tokens/s", "batches": "batches/s"}
_SCALING_LABELS = {
    "weak": "weak scaling",
    "strong": "strong scaling, batch divided",
    "strong_steps": "strong scaling, steps divided",
    "other": "the program changes its batch with the ranks",
}


def name_of(distinction: Distinction) -> str:
    """The name of a point, group or test, as in "links, batch 64, 200 Mbit/s"."""
    values = [_axis_text(axis, value) for axis, value in distinction.values.items()]
    return ", ".join([distinction.matrix, *values])


def _axis_text(axis: str, value: Any) -> str:
    if axis == "link_bits_per_s":
        return units.bit_rate(value / 8) if value else "link not capped"
    if value is None:
        return f"any {axis.replace('_', ' ')}" if axis in PLACE_AXES else f"no {axis}"
    match axis:
        case "workload" | "precision" | "device":
            return str(value)
        case "hosts":
            return f"on {value}"
        case "ranks_per_host":
            return f"{value} per host"
        case "first_host":
            return f"host {value + 1}"
    return f"{axis.strip('{}')} {value}"


def exchange_name(exchange: str) -> str:
    return "PowerSGD" if exchange == "power_sgd" else exchange.replace("_", "-")


def method_name(method: Method) -> str:
    """An engine with its exchange, as in "Horovod wait-free", or the label of a command."""
    if method.command:
        return method.command.label
    engine_name = ENGINE_LABELS.get(method.engine, method.engine)
    return f"{engine_name} {exchange_name(method.exchange)}" if method.exchange else engine_name


def short_method_name(method: Method) -> str:
    """A method's name for a legend, where Horovod goes by its exchange alone."""
    if method.engine == "horovod" and method.exchange:
        return exchange_name(method.exchange)
    return method_name(method)


def group_title(group: SeriesGroup) -> str:
    return f"{name_of(group.name)} ({_SCALING_LABELS.get(group.scaling, group.scaling)})"


def point_title(name: Distinction, point: Point) -> str:
    return f"{name_of(name)}, {units.counted(point.ranks, 'rank')}, {method_name(method_of(point))}"


def title_in(report: SweepReport, point: Point) -> str:
    """A point's title, with what sets it apart from the other points of its sweep."""
    return point_title(report.points[point.id].name, point)


def date_text(time_s: float) -> str:
    return f"{datetime.datetime.fromtimestamp(time_s, datetime.UTC):%Y-%m-%d %H:%M}"


def synthetic_notice(names: list[str]) -> str:
    return f"On synthetic data, so timing is valid and quality is not: {units.listed(names)}."
