"""Quantities as users type them."""

import re

from hvbench.errors import UserError

_RATE = re.compile(r"(\d+\.?\d*(?:e\d+)?|\.\d+) ?([kmgt]?)(bits?(?:/s|ps)?|b/s|bps|be|)", re.IGNORECASE)
_SIZE = re.compile(r"(\d{1,12}\.?\d*) ?([kmgt]?)(i?)b?", re.IGNORECASE)
_PERCENT = re.compile(r"(\d+\.?\d*|\.\d+) ?(%?)")
_HOST = re.compile(r"(\w[\w.-]{0,252})(?::([1-9]\d{0,3}))?", re.ASCII)
_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}


def link_bits_per_s(text: str, flag: str = "--link") -> float:
    """200mbit, 1 Gbit/s, 10G, 25GbE and 1000Mbps are bits; a capital B, as in 125MB/s, is bytes."""
    match = _RATE.fullmatch(text.strip())
    if not match or not (match[2] or match[3]):
        raise UserError(f"{flag} {text} is not a rate with a unit. Write it like 200mbit or 10gbit.")
    in_bytes = match[3] in ("B/s", "Bps")
    rate = float(match[1]) * _PREFIXES[match[2].lower()] * (8 if in_bytes else 1)
    if not 1e4 <= rate <= 1e14:
        raise UserError(f"{flag} {text} is outside 10kbit to 100tbit.")
    return rate


def host_slots(text: str) -> dict[str, int]:
    """a:2,b:2, as horovodrun's -H. A name alone has one slot."""
    slots: dict[str, int] = {}
    for part in filter(None, map(str.strip, text.split(","))) if text.strip(", ") else [text]:
        if not (match := _HOST.fullmatch(part)):
            raise UserError(f"{part[:80]!r} is not a host with its slots. Write hosts like a:2,b:2.")
        if match[1] in slots:
            raise UserError(f"The host {match[1]} is listed twice. Give it once, with all its slots.")
        slots[match[1]] = int(match[2] or 1)
    return slots


def size_bytes(text: str, flag: str) -> int:
    """64MB is decimal and 64MiB binary."""
    if not (match := _SIZE.fullmatch(text.strip())):
        raise UserError(f"{flag} {text} is not a size. Write it like 64MB.")
    power = " kmgt".index(match[2].lower() or " ")
    return round(float(match[1]) * (1024 if match[3] else 1000) ** power)


def share(text: str, flag: str) -> float:
    """5% or 5. A bare 0.05 could mean that, or a hundredth of it."""
    match = _PERCENT.fullmatch(text.strip())
    if not match or float(match[1]) >= 100 or (not match[2] and 0 < float(match[1]) < 1):
        raise UserError(f"{flag} {text} is not a percentage below 100. Write it like 5%.")
    return float(match[1]) / 100
