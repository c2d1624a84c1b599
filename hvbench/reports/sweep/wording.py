"""Words that a sweep's text, tables and plots share."""

from collections.abc import Callable
from typing import Any

from hvbench import units
from hvbench.reports.labels import ENGINE_LABELS

SCALING_LABELS = {
    "weak": "weak scaling",
    "strong": "strong scaling, batch divided",
    "strong_steps": "strong scaling, steps divided",
}
UNIT_LABELS = {"examples": "examples/s", "target_tokens": "target tokens/s"}


def method(row: dict[str, Any]) -> str:
    exchange = row["exchange"] and row["exchange"].replace("_", "-")
    return " ".join(filter(None, [ENGINE_LABELS.get(row["engine"], row["engine"]), exchange]))


def study_title(study: dict[str, Any]) -> str:
    return f"{study['name']} ({SCALING_LABELS.get(study['scaling'], study['scaling'])})"


def point_title(point: dict[str, Any]) -> str:
    return f"{point['name']}, {units.counted(point['ranks'], 'rank')}, {method(point)}"


def with_interval(row: dict[str, Any], name: str, show: Callable[[float], str] = units.figure, unit: str = "") -> str:
    value, low, high = (row.get(f"{name}{end}{unit}") for end in ("", "_low", "_high"))
    if value is None:
        return units.NOT_MEASURED
    if low is None or high is None or low == high:
        return show(value)
    ends, shared_unit = [show(low), show(high)], f" {show(value).partition(' ')[2]}"
    if all(end.endswith(shared_unit) and end.count(" ") == 1 for end in ends):
        ends = [end.removesuffix(shared_unit) for end in ends]
    return f"{show(value)} ({ends[0]} to {ends[1]})"


def listed(items: list[str], most: int = 6) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)
