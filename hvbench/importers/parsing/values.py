"""Numbers, dates and clocks as monitoring tools print them in any locale. Each raises ValueError with the cause."""

import math
import re
from datetime import UTC, datetime

import dateutil.parser

KIB = 2**10
MIB = 2**20
GIB = 2**30
DAY_S = 86_400
# A clock that was never set shows 1970, or late 1969 in a zone west of Greenwich. No clock shows an earlier year.
YEARS = range(1969, 3000)
CLOCK = re.compile(r"(\d\d?)[:.](\d\d)[:.](\d\d)(?:\s?([AaPp])\.?[Mm]\b\.?)?")

_NOT_TAKEN = re.compile(r"|-+|\[.*\]|#?n/?a|err!|not supported|unknown error", re.IGNORECASE)
# These tools print at most two decimals, so three digits after a comma are thousands.
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[, '\u202f]\d{3})+(?:[.,]\d{1,2})?|[1-9]\d{0,2}(?:\.\d{3})+,\d{1,2}")
_POINT_IN_DOUBT = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_GROUP_MARK = re.compile(r"\D(?=\d{3})")
_YEAR_FIRST = re.compile(r"\d{4}[/-]\d\d[/-]\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?")
_YEAR_LAST = re.compile(r"(?<![\d:./-])(?P<first>\d\d?)(?P<mark>[/.-])(?P<second>\d\d?)(?P=mark)\d\d")


def is_not_taken(text: str) -> bool:
    """Whether a cell is empty, or holds a tool's words for a missing value, such as [N/A]."""
    return bool(_NOT_TAKEN.fullmatch(text))


def number(text: str) -> float | None:
    """The number in a cell, such as 1234.5 or 1.234,5. None for a reading that was not taken."""
    try:
        value = float(text)
    except ValueError:
        text = text.strip()
        if is_not_taken(text):
            return None
        value = _local_number(text)
    return value if math.isfinite(value) else None


def _local_number(text: str) -> float:
    ungrouped = _GROUP_MARK.sub("", text) if _GROUPED.fullmatch(text) else text
    try:
        return float(ungrouped.replace(",", "."))
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a number") from None


def coarse_number(text: str) -> float | None:
    """A number that its tool prints with at most one decimal, so that a point before three digits is in doubt."""
    if _POINT_IN_DOUBT.fullmatch(text):
        raise ValueError(f"the point in {text} may mark thousands or decimals; save the numbers without separators")
    return number(text)


def fraction(text: str) -> float | None:
    """A number in which a lone comma is the decimal point, as in 1,225 seconds."""
    return number(text if "." in text else text.replace(",", "."))


def scaled(value: float | None, factor: float | None) -> float | None:
    """The product, or None if either is not known."""
    if value is None or factor is None:
        return None
    return value * factor


def is_ambiguous(date: str) -> bool:
    """Whether the day and the month can be swapped, as in 01/02/2024. With dots, the day comes first everywhere."""
    match = _YEAR_LAST.search(date)
    if match is None or match["mark"] == ".":
        return False
    first = int(match["first"])
    second = int(match["second"])
    return first != second and max(first, second) <= 12


def epoch_s(text: str, *, month_first: bool = False) -> float:
    """The seconds since 1970 of a date, with or without a time. A time without a zone is UTC."""
    if is_ambiguous(text) and not month_first:
        raise ValueError(f"in {text!r} the day and the month can be swapped; write the year first, as in 2024-02-01")
    try:
        moment = _moment(text)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, ArithmeticError):
        raise ValueError(f"{text[:40]!r} is not a full date") from None
    if moment.year not in YEARS:
        raise ValueError(f"{text[:40]!r} is in the year {moment.year}, which no log can be from")
    return seconds


def _moment(text: str) -> datetime:
    if _YEAR_FIRST.fullmatch(text):
        return datetime.fromisoformat(text.replace("/", "-"))
    year_last = _YEAR_LAST.search(text)
    day_first = year_last is not None and year_last["mark"] == "."

    def parsed(default: datetime) -> datetime:
        return dateutil.parser.parse(text, default=default, dayfirst=day_first, tzinfos=lambda _, offset: offset or 0)

    # dateutil takes what a text lacks from the default, so two defaults give two answers to a partial date.
    moment = parsed(datetime(2000, 1, 1))
    if moment != parsed(datetime(2004, 3, 3)):
        raise ValueError
    return moment


def seconds_of_day(text: str) -> int:
    """The seconds since midnight of a time such as 14:05:00 or 02:05:00 PM."""
    match = CLOCK.fullmatch(text)
    if match is None:
        raise ValueError(f"{text[:40]!r} is not a time of day")
    hours = int(match[1])
    half_of_day = match[4]
    if half_of_day:
        hours %= 12
        if half_of_day.lower() == "p":
            hours += 12
    return hours * 3600 + int(match[2]) * 60 + int(match[3])
