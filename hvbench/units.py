"""Numbers as people read and type them. Sizes are decimal (1 MB is 1,000,000 bytes), as link rates are."""

import datetime
import math
import re
from collections.abc import Collection, Iterable

from hvbench.errors import UserError

_MAX_LISTED = 8
NOT_MEASURED = "n/a"

_RATE = re.compile(r"(\d+\.?\d*(?:e\d+)?|\.\d+) ?([kmgt]?)(bits?(?:/s|ps)?|b/s|bps|be|)", re.IGNORECASE)
_SIZE = re.compile(r"(\d{1,12}\.?\d*) ?([kmgt]?)(i?)b?", re.IGNORECASE)
_PERCENT = re.compile(r"(\d+\.?\d*|\.\d+) ?(%?)")
_HOST = re.compile(r"(\w[\w.-]{0,252})(?::([1-9]\d{0,3}))?", re.ASCII)
_DECIMAL = r"(?P<number>-?(?:\d{1,12}(?:[.,]\d*)?|\.\d+)(?:e[-+]?\d\d?)?)"
_STEP = r"(?:it|iter|iteration|step|batch)"
_DURATION = re.compile(rf"{_DECIMAL} ?(?P<unit>[a-zµμ]*)(?:(?: ?/ ?| per ){_STEP})?")
_STEPS_A_SECOND = re.compile(rf"{_DECIMAL} ?{_STEP}(?:e?s)? ?/ ?s(?:ec)?")
_CURRENCY = r"(?:[a-z]{0,2}[$€£¥₹]|usd|eur|gbp|jpy|cny|inr|chf|cad|aud)"
_PRICE = re.compile(rf"{_CURRENCY}? ?{_DECIMAL} ?{_CURRENCY}?(?:(?: ?/ ?| per | an )(?:h|hr|hour))?")
_COMMA_IN_DOUBT = re.compile(r"[1-9]\d{0,2},\d{3}")
_UNIT_S = {
    **dict.fromkeys(("us", "µs", "μs"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
}
_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}


def figure(value: float | None) -> str:
    """A number with three significant digits, or as a whole number from 100 up."""
    if value is None:
        return NOT_MEASURED
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def _scaled(value: float | None, unit: str) -> str:
    if value is None:
        return NOT_MEASURED
    for prefix in ("", "k", "M", "G", "T", "P"):
        if abs(value) < 999.5 or prefix == "P":
            break
        value /= 1000
    return f"{figure(value)} {prefix}{unit}"


def size(size_bytes: float | None) -> str:
    return _scaled(size_bytes, "B")


def bit_rate(bytes_per_s: float | None) -> str:
    return _scaled(None if bytes_per_s is None else bytes_per_s * 8, "bit/s")


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return NOT_MEASURED
    if seconds < 0.9995:
        return f"{figure(round(seconds * 1000, 3))} ms"
    if seconds < 59.95:
        return f"{figure(seconds)} s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {whole_seconds} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours < 100 else f"{figure(hours / 24)} days"


def clock_time(time_s: float) -> str:
    return f"{datetime.datetime.fromtimestamp(round(time_s, 2), datetime.UTC):%Y-%m-%d %H:%M:%S} UTC"


def energy(joules: float | None) -> str:
    return _scaled(None if joules is None else joules / 3600, "Wh")


def flop_rate(flops_per_s: float | None) -> str:
    return _scaled(flops_per_s, "FLOP/s")


def percent(fraction: float | None, decimals: int = 0) -> str:
    return NOT_MEASURED if fraction is None else f"{fraction:.{decimals}%}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 rank" and "2 batches"."""
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("tch") else "s"
    return f"{count:,} {noun}{ending}"


def listed(names: Iterable[object], most: int = _MAX_LISTED) -> str:
    """Names with commas between them, each once. A long list ends with how many more there are."""
    unique = list(dict.fromkeys(map(str, names)))
    text = ", ".join(unique[:most])
    if len(unique) > most:
        text += f" and {len(unique) - most:,} more"
    return text


def ranks(numbers: Collection[int]) -> str:
    """Such as "rank 1" or "ranks 2, 3"."""
    return f"{'rank' if len(numbers) == 1 else 'ranks'} {listed(numbers)}"


def link_bits_per_s(text: str, flag: str = "--link") -> float:
    """Reads a link's rate. 200mbit, 1 Gbit/s, 10G, 25GbE and 1000Mbps are bits; with a capital B, 125MB/s is bytes."""
    match = _RATE.fullmatch(text.strip())
    if not match or not (match[2] or match[3]):
        raise UserError(f"{flag} {text} is not a rate with a unit. Write it like 200mbit or 10gbit.")
    in_bytes = match[3] in ("B/s", "Bps")
    rate = float(match[1]) * _PREFIXES[match[2].lower()] * (8 if in_bytes else 1)
    if not 1e4 <= rate <= 1e14:
        raise UserError(f"{flag} {text} is outside 10kbit to 100tbit.")
    return rate


def seconds(text: str, flag: str) -> float:
    """Reads a time: 0.45, 450ms, 1.2 s or 5min, or a pace as progress bars print it, 1.2s/it or 2.5it/s."""
    spelling = " ".join(text.lower().split())
    time = _DURATION.fullmatch(spelling)
    if time and time["unit"] in _UNIT_S:
        return _decimal(time["number"], flag) * _UNIT_S[time["unit"]]
    pace = _STEPS_A_SECOND.fullmatch(spelling)
    if pace and (steps_per_s := _decimal(pace["number"], flag)):
        return 1 / steps_per_s
    raise UserError(f"{flag} {text[:40]} is not a time in seconds. Write it like 0.45, 450ms or 5min.")


def price(text: str, flag: str) -> float:
    """Reads the price of an hour: 3.90, $3.90, 3,90 € or 3.90 USD/h."""
    match = _PRICE.fullmatch(" ".join(text.lower().split()))
    if not match:
        raise UserError(f"{flag} {text[:40]} is not the price of an hour. Write it like 3.90.")
    if text.startswith("."):
        raise UserError(f"{flag} {text[:40]} may be what a shell left of a price such as $3.90. Write 3.90, or 0.90.")
    return _decimal(match["number"], flag)


def _decimal(text: str, flag: str) -> float:
    if _COMMA_IN_DOUBT.fullmatch(text):
        raise UserError(f"The comma in {flag} {text} may mark thousands or decimals. Write a point, or no comma.")
    return float(text.replace(",", "."))


def host_slots(text: str) -> dict[str, int]:
    """Reads a list like a:2,b:2, as horovodrun's -H does. A name alone has one slot."""
    parts = [part.strip() for part in text.split(",") if part.strip()]
    if not text.strip(", "):
        parts = [text]  # A list without any host is refused below.
    slots: dict[str, int] = {}
    for part in parts:
        match = _HOST.fullmatch(part)
        if not match:
            raise UserError(f"{part[:80]!r} is not a host with its slots. Write hosts like a:2,b:2.")
        if match[1] in slots:
            raise UserError(f"The host {match[1]} is listed twice. Give it once, with all its slots.")
        slots[match[1]] = int(match[2] or 1)
    return slots


def size_bytes(text: str, flag: str) -> int:
    """Reads a size. 64MB is decimal and 64MiB binary."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise UserError(f"{flag} {text} is not a size. Write it like 64MB.")
    power = ("", "k", "m", "g", "t").index(match[2].lower())
    base = 1024 if match[3] else 1000
    return round(float(match[1]) * base**power)


def share(text: str, flag: str) -> float:
    """Reads 5% or 5 as 0.05. A bare 0.05 is refused, since it could mean that or a hundredth of it."""
    match = _PERCENT.fullmatch(text.strip())
    if match:
        percentage = float(match[1])
        is_ambiguous = not match[2] and 0 < percentage < 1
        if percentage < 100 and not is_ambiguous:
            return percentage / 100
    raise UserError(f"{flag} {text} is not a percentage below 100. Write it like 5%.")
