"""AlgoPerf's tuning_search_space.json: ranges and feasible points by name, or a list of whole points."""

import keyword
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hvbench.config.load import parse_json, read_text
from hvbench.errors import UserError

FILE_NAME = "tuning_search_space.json"
_MAX_NAMES = 100
# A name's place decides its draws, and must not depend on how a file is sorted. The first places are covered best.
_DRAWING_ORDER = (
    "learning_rate",
    "one_minus_beta1",
    "one_minus_beta_1",
    "beta1",
    "momentum",
    "weight_decay",
    "rho",
    "end_factor",
    "label_smoothing",
    "dropout_rate",
)
Hyperparameters = dict[str, Any]


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    is_log: bool

    def at(self, share: float) -> float:
        """The value at `share` of the way from `low` to `high`."""
        if self.is_log:
            return self.low * (self.high / self.low) ** share
        return self.low + share * (self.high - self.low)


@dataclass(frozen=True)
class Choice:
    values: list[Any]

    def at(self, share: float) -> Any:
        return self.values[int(share * len(self.values))]


SearchSpace = dict[str, Range | Choice] | list[Hyperparameters]


def names_in(space: SearchSpace) -> list[str]:
    return list(space[0] if isinstance(space, list) else space)


def without(space: SearchSpace, names: Collection[str]) -> SearchSpace:
    if isinstance(space, list):
        return [{name: value for name, value in point.items() if name not in names} for point in space]
    return {name: dimension for name, dimension in space.items() if name not in names}


def in_order(space: SearchSpace, first: Sequence[str]) -> SearchSpace:
    """The space with the names in `first` in that order, and the others after them by the alphabet."""
    if isinstance(space, list):
        return space
    names = [name for name in first if name in space] + sorted(space.keys() - set(first))
    return {name: space[name] for name in names}


def read_search_space(path: Path) -> SearchSpace:
    space, faults = parse_search_space(path)
    if faults:
        raise UserError(" ".join(faults[:5]))
    return in_order(space, _DRAWING_ORDER)


def parse_search_space(path: Path) -> tuple[SearchSpace, list[str]]:
    """Reads a search space, and returns it with all its faults. The space can be used only if there are none."""
    try:
        document = parse_json(read_text(path))
    except UserError as error:
        return {}, [str(error)]
    except (ValueError, RecursionError) as error:
        return {}, [f"{path} is not a valid search space: {error}."]
    is_list = isinstance(document, list) and all(isinstance(point, dict) for point in document)
    if not (document and (is_list or isinstance(document, dict))):
        return {}, [f"{path} must hold an object of ranges and feasible points, or a list of points."]
    names = names_in(document)
    faults = [f"{name!r} is not a Python name or a config key." for name in names if not _is_name(name)]
    if len(names) > _MAX_NAMES:
        faults.append(f"It has more than {_MAX_NAMES} hyperparameters.")
    faults += _faults_of_points(document) if is_list else _faults_of_entries(document)
    if faults:
        return {}, [f"{path}: {fault}" for fault in faults]
    if is_list:
        return document, []
    return {name: _dimension(entry) for name, entry in document.items()}, []


def _is_name(name: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) and part[0] != "_" for part in name.split("."))


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _is_plain(value: object, in_list: bool = False) -> bool:
    if isinstance(value, list):
        return not in_list and all(_is_plain(item, in_list=True) and item is not None for item in value)
    return value is None or isinstance(value, str | bool) or is_number(value)


def _faults_of_points(points: list[Hyperparameters]) -> list[str]:
    faults = []
    for number, point in enumerate(points, 1):
        odd = sorted(point.keys() ^ points[0].keys())
        wrong = [name for name, value in point.items() if not _is_plain(value)]
        if odd:
            faults.append(f"Point {number} and point 1 must have the same names, but only one has {odd[0]}.")
        elif wrong:
            faults.append(f"In point {number}, {wrong[0]} must be a plain value, such as 0.1.")
    return faults


def _faults_of_entries(entries: dict[str, object]) -> list[str]:
    faults = []
    for name, entry in entries.items():
        fault = _entry_fault(entry)
        if fault:
            faults.append(f"{name} {fault}.")
    return faults


def _entry_fault(entry: object) -> str | None:
    match entry:
        case {"feasible_points": [_, *_] as values} if all(map(_is_plain, values)):
            return None
        case {"feasible_points": _}:
            return "needs a list of one or more plain values as its feasible_points"
        case {"min": low, "max": high} if not (is_number(low) and is_number(high)):
            return "needs numbers as its min and max, without quotes"
        case {"min": low, "max": high} if low > high:
            return f"has a min of {low}, above its max of {high}"
        case {"min": low, "max": high, "scaling": "log"} if low <= 0 or math.isinf(high / low):
            return "needs a min above 0 for log scaling"
        case {"min": _, "max": _, "scaling": "log" | "linear"}:
            return None
        case {"min": _, "max": _}:
            return 'needs "scaling": "log" or "linear"'
    return 'must be {"min": ..., "max": ..., "scaling": ...} or {"feasible_points": [...]}'


def _dimension(entry: dict[str, Any]) -> Range | Choice:
    if "feasible_points" in entry:
        return Choice(entry["feasible_points"])
    return Range(entry["min"], entry["max"], entry["scaling"] == "log")
