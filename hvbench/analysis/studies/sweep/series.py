"""Which points differ only in their number of ranks, and words for what sets them apart from others."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from hvbench import units
from hvbench.rundir.sweep import Point

Axes = dict[str, Any]
METHOD_AXES = ("engine", "exchange")
PLACE_AXES = ("hosts", "first_host", "partition", "ranks_per_host")
_OPTIONAL_AXES = ("exchange", "ranks_per_host", "link_bits_per_s")
_SETTINGS_THAT_FOLLOW = (
    *("steps", "device", "precision", "batch.size", "batch.tokens"),
    *("exchange.mode", "exchange.compression", "checkpoint.only_on_stop"),
)


@dataclass(frozen=True)
class Series:
    axes: Axes
    points: list[Point]
    """By rising number of ranks."""


def axes_of(point: Point) -> Axes:
    """All but its ranks, and without those that cannot matter to it."""
    named = ("study", "workload_digest", "scaling", "device", "batch", "precision", "link_bits_per_s")
    axes = {"workload": point.workload_name} | {name: getattr(point, name) for name in named + PLACE_AXES + METHOD_AXES}
    axes["work"] = point.work // point.ranks if point.scaling == "weak" else point.work
    axes |= {key: value for key, value in point.settings.items() if key not in _SETTINGS_THAT_FOLLOW} | point.varied
    idle = ["exchange", "ranks_per_host"] * (point.ranks == 1) + ["link_bits_per_s"] * (len(point.slots) == 1)
    return without(axes, idle)


def without(axes: Axes, names: Collection[str]) -> Axes:
    return {name: value for name, value in axes.items() if name not in names}


def key_of(axes: Axes) -> str:
    return json.dumps(axes, sort_keys=True, default=str)


def series_of(points: list[Point]) -> list[Series]:
    """The point of one rank belongs to several."""
    groups = defaultdict(list)
    for point in points:
        axes = axes_of(point)
        groups[key_of(without(axes, _OPTIONAL_AXES))].append((axes, point))
    found = []
    for group in groups.values():
        kinds = list({key_of(axes): axes for axes, _ in group}.values())
        for kind in (kind for kind in kinds if not any(kind.items() < other.items() for other in kinds)):
            by_ranks = {point.ranks: point for axes, point in group if axes.items() <= kind.items()}
            found.append(Series(kind, [by_ranks[ranks] for ranks in sorted(by_ranks)]))
    return found


def distinctions(all_axes: list[Axes]) -> list[list[str]]:
    """For each, its study and the values in which it differs from others of that study."""
    values: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    names: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for axes in all_axes:
        names[axes["study"]] |= dict.fromkeys(without(axes, ("workload_digest", "scaling", *METHOD_AXES)))
    for axes in all_axes:
        for name in (name for name in names[axes["study"]] if name in axes or name not in _OPTIONAL_AXES):
            values[axes["study"], name].add(repr(axes.get(name)))
    found = []
    for axes in all_axes:
        differing = [name for name in names[axes["study"]] if name in axes and len(values[axes["study"], name]) > 1]
        if {"batch", "workload", "steps"} & set(differing):  # The work follows from these.
            differing = [name for name in differing if name != "work"]
        capped = ["link_bits_per_s"] * bool(axes.get("link_bits_per_s"))
        found.append([axes["study"], *(_words(name, axes[name]) for name in dict.fromkeys(differing + capped))])
    return found


def _words(name: str, value: Any) -> str:
    if name == "link_bits_per_s":
        return units.bit_rate(value / 8) if value else "link not capped"
    if value is None:
        return f"any {name.replace('_', ' ')}" if name in PLACE_AXES else f"no {name}"
    forms = {"workload": "{}", "precision": "{}", "device": "{}", "hosts": "on {}", "ranks_per_host": "{} per host"}
    if name == "first_host":
        return f"host {value + 1}"
    return forms[name].format(value) if name in forms else f"{name} {value}"
