"""The axes of a point: the values that define it, and those of them that set it apart from other points."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from hvbench.analysis.studies.grouping import grouped
from hvbench.rundir.sweep import Point, PointCommand

Axes = dict[str, Any]
"""Values by the name of their axis, which may be any config key. A test's fingerprint is a digest of them."""

METHOD_AXES = ("engine", "exchange", "command")
PLACE_AXES = ("hosts", "first_host", "partition", "ranks_per_host")
# A point lacks these where they cannot matter to it.
OPTIONAL_AXES = ("exchange", "ranks_per_host", "link_bits_per_s")

_MATRIX_AXIS = "study"
_NOT_IN_A_NAME = (_MATRIX_AXIS, "workload_digest", "scaling", "unit", *METHOD_AXES)
_AXES_THAT_DECIDE_THE_WORK = {"batch", "workload", "steps"}
_SETTINGS_THAT_FOLLOW_FROM_AXES = (
    "steps",
    "device",
    "precision",
    "batch.size",
    "batch.tokens",
    "exchange.mode",
    "exchange.compression",
    "checkpoint.only_on_stop",
)


@dataclass(frozen=True)
class Distinction:
    """What a name is made of: a matrix of the sweep's file, and the values that differ within that matrix."""

    matrix: str
    values: Axes


class Method(NamedTuple):
    """What tells the series of a group apart."""

    engine: str
    exchange: str | None
    command: PointCommand | None


def method_of(point: Point) -> Method:
    return Method(point.engine, point.exchange, point.command)


def axes_of(point: Point) -> Axes:
    """All that defines a point, except its number of ranks and the axes that cannot matter to it."""
    axes = _axes_of_command(point, point.command) if point.command else _axes_of_workload(point)
    if point.ranks == 1:
        axes = without(axes, ("exchange", "ranks_per_host"))
    if len(point.slots) == 1:
        axes = without(axes, ("link_bits_per_s",))
    return axes


def _axes_of_command(point: Point, command: PointCommand) -> Axes:
    """The measured batch and work are no axes, so that commands with different ones can be compared."""
    axes: Axes = {
        _MATRIX_AXIS: point.study,
        "scaling": point.scaling,
        "unit": point.unit,
        "device": point.device,
        "batch": command.batch,
        "steps": command.steps,
        "duration_s": command.duration_s,
        "folder": command.folder,
        "link_bits_per_s": point.link_bits_per_s,
        **point.model_dump(include=set(PLACE_AXES)),
        "engine": point.engine,
        "command": (command.text, command.start, command.scaling, point.workload_digest),
    }
    # In braces, a placeholder's name cannot be taken for another axis.
    return axes | {f"{{{name}}}": value for name, value in point.varied.items()}


def _axes_of_workload(point: Point) -> Axes:
    axes: Axes = {
        "workload": point.workload_name,
        _MATRIX_AXIS: point.study,
        "workload_digest": point.workload_digest,
        "scaling": point.scaling,
        "device": point.device,
        "batch": point.batch,
        "precision": point.precision,
        "link_bits_per_s": point.link_bits_per_s,
        "hosts": point.hosts,
        "first_host": point.first_host,
        "partition": point.partition,
        "ranks_per_host": point.ranks_per_host,
        "engine": point.engine,
        "exchange": point.exchange,
        "work": point.work // point.ranks if point.scaling == "weak" else point.work,
    }
    axes |= without(point.settings, _SETTINGS_THAT_FOLLOW_FROM_AXES)
    return axes | point.varied


def without(axes: Axes, names: Collection[str]) -> Axes:
    return {name: value for name, value in axes.items() if name not in names}


def key_of(axes: Axes) -> str:
    """A text that is the same for equal axes, to group by."""
    return json.dumps(axes, sort_keys=True, default=str)


def distinctions(all_axes: list[Axes]) -> list[Distinction]:
    """Find the values in which each set of axes differs from the others of its matrix."""
    by_matrix = grouped(all_axes, lambda axes: axes[_MATRIX_AXIS])
    varying = {matrix: _varying_axes(members) for matrix, members in by_matrix.items()}
    return [_distinction(axes, varying[axes[_MATRIX_AXIS]]) for axes in all_axes]


def _varying_axes(members: list[Axes]) -> list[str]:
    """The axes that have more than one value. Lacking an axis counts as a value, unless the axis is optional."""
    names = dict.fromkeys(name for axes in members for name in without(axes, _NOT_IN_A_NAME))
    varying = []
    for name in names:
        values = {repr(axes.get(name)) for axes in members if name in axes or name not in OPTIONAL_AXES}
        if len(values) > 1:
            varying.append(name)
    return varying


def _distinction(axes: Axes, varying: list[str]) -> Distinction:
    values = {name: axes[name] for name in varying if name in axes}
    if _AXES_THAT_DECIDE_THE_WORK & values.keys():
        values = without(values, ("work",))
    # A capped link is named even if all points have it.
    if axes.get("link_bits_per_s"):
        values["link_bits_per_s"] = axes["link_bits_per_s"]
    return Distinction(axes[_MATRIX_AXIS], values)
