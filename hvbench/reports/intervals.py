"""A figure with its interval, as text and as JSON."""

from collections.abc import Callable

from hvbench import units
from hvbench.analysis.studies.speed import Interval


def interval_text(interval: Interval, show: Callable[[float], str] = units.figure) -> str:
    """Write a figure as in "1.8 s (1.7 to 1.9)". The ends have a unit only if it differs from the figure's."""
    value = show(interval.value)
    if interval.low is None or interval.high is None or interval.low == interval.high:
        return value
    ends = [show(interval.low), show(interval.high)]
    unit = value.split(" ")[1:]
    if len(unit) == 1 and all(end.split(" ")[1:] == unit for end in ends):
        ends = [end.split(" ")[0] for end in ends]
    return f"{value} ({ends[0]} to {ends[1]})"


def interval_json(name: str, interval: Interval | None, unit: str = "") -> dict[str, float | None]:
    """The three keys of a figure. With the unit "_s" they are NAME_s, NAME_low_s and NAME_high_s."""
    keys = [f"{name}{unit}", f"{name}_low{unit}", f"{name}_high{unit}"]
    if interval is None:
        return dict.fromkeys(keys)
    return dict(zip(keys, [interval.value, interval.low, interval.high], strict=True))
