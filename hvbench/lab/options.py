"""Reading the options that only the lab has."""

import re

from hvbench.errors import UserError

_TIME = re.compile(r"(\d{1,9}\.?\d*|\.\d+) ?(us|ms|s)")
_SECONDS_BY_UNIT = {"us": 1e-6, "ms": 1e-3, "s": 1.0}
_LONGEST_DELAY_S = 1.0


def delay_seconds(text: str) -> float:
    """Reads a delay such as 10ms."""
    match = _TIME.fullmatch(text.strip())
    if not match:
        raise UserError(f"--delay {text} is not a time with a unit. Write it like 10ms.")
    delay_s = float(match[1]) * _SECONDS_BY_UNIT[match[2]]
    if delay_s > _LONGEST_DELAY_S:
        raise UserError(f"--delay {text} is more than the 1s that the lab allows.")
    return delay_s
