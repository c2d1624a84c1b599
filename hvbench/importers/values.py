"""Numbers, dates and clocks as monitoring tools print them in any locale. Each raises ValueError with the cause."""

import math
import re
from datetime import UTC, datetime

import dateutil.parser

KIB, MIB, GIB = 2**10, 2**20, 2**30
DAY_S = 86_400

_NOT_TAKEN = re.compile(r"|-+|\[.*\]|#?n/?a|err!|not supported|unknown error", re.IGNORECASE)
# These tools print at most two decimals, so three digits after a comma are thousands.
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[, '\u202f]\d{3})+(?:[.,]\d{1,2})?|[1-9]\d{0,2}(?:\.\d{3})+,\d{1,2}")
_POINT_IN_DOUBT = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_GROUP_MARK = re.compile(r"\D(?=\d{3})")
_YEAR_FIRST = re.compile(r"\d{4}[/-]\d\d[/-]\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?")
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([/.-])(\d\d?)\2\d\d")
_TWO_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))
CLOCK = re.compile(r"(\d\d?)[:.](\d\d)[:.](\d\d)(?:\s?([AaPp])\.?[Mm]\b\.?)?")


def is_not_taken(text: str) -> bool:
    """Whether a cell is empty, or holds a tool's words for a missing value, such as [N/A]."""
    return bool(_NOT_TAKEN.fullmatch(text))


def number(text: str) -> float | None:
    """None for a reading that was not taken."""
    try:
        value = float(text)
    except ValueError:
        text = text.strip()
        if is_not_taken(text):
            return None
        try:
            value = float((_GROUP_MARK.sub("", text) if _GROUPED.fullmatch(text) else text).replace(",", "."))
        except ValueError:
            raise ValueError(f"{text[:40]!r} is not a number") from None
    return value if math.isfinite(value) else None


def coarse_number(text: str) -> float | None:
    """A number that its tool prints with at most one decimal, so that a point before three digits is in doubt."""
    if _POINT_IN_DOUBT.fullmatch(text):
        raise ValueError(f"the point in {text} may mark thousands or decimals; save the numbers without separators")
    return number(text)


def times(value: float | None, factor: float | None) -> float | None:
    return None if value is None or factor is None else value * factor


def is_ambiguous(date: str) -> bool:
    """01/02/2024 is. With dots, the day comes first everywhere."""
    match = _YEAR_LAST.search(date)
    return bool(match and match[2] != "." and int(match[1]) != int(match[3]) and max(map(int, match.group(1, 3))) <= 12)


def epoch_s(text: str, *, month_first: bool = False) -> float:
    """Of a date, with or without a time. Without a zone it is UTC."""
    if is_ambiguous(text) and not month_first:
        raise ValueError(f"in {text!r} the day and the month can be swapped; write the year first, as in 2024-02-01")
    try:
        if _YEAR_FIRST.fullmatch(text):
            moment = datetime.fromisoformat(text.replace("/", "-"))
        else:
            day_first = bool((match := _YEAR_LAST.search(text)) and match[2] == ".")
            moment, again = (
                dateutil.parser.parse(text, default=default, dayfirst=day_first, tzinfos=lambda _, offset: offset or 0)
                for default in _TWO_DEFAULTS
            )
            if moment != again:
                raise ValueError
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, ArithmeticError):
        raise ValueError(f"{text[:40]!r} is not a full date") from None


def seconds_of_day(text: str) -> int:
    if not (match := CLOCK.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a time of day")
    hours, minutes, seconds = map(int, match.group(1, 2, 3))
    if match[4]:
        hours = hours % 12 + (12 if match[4] in "Pp" else 0)
    return hours * 3600 + minutes * 60 + seconds
