"""Numbers as people read them. Sizes are decimal (1 MB is 1,000,000 bytes), as link rates are."""

import datetime
import math

NOT_MEASURED = "n/a"


def figure(value: float | None) -> str:
    """Three significant digits, and whole numbers from 100 up."""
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
    plural = "es" if noun.endswith("tch") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"
