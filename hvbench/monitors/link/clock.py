"""How far another host's clock is from this one's."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from hvbench.monitors.link.channel import Channel, field
from hvbench.monitors.link.handshake import ANSWER_S

_ROUND_TRIPS = 8


class ClockOffset(NamedTuple):
    offset_s: float
    """The other clock minus this one. Zero if the two cannot be told apart."""
    error_s: float
    """The most by which `offset_s` can be wrong."""


def measure_offset(
    read_other_clock_s: Callable[[], float], read_this_clock_s: Callable[[], float] = time.time
) -> ClockOffset:
    """Asks for the other clock several times. Each reading was taken between the question and the answer."""
    lowest_s = -math.inf
    highest_s = math.inf
    for _ in range(_ROUND_TRIPS):
        asked_s = read_this_clock_s()
        other_s = read_other_clock_s()
        answered_s = read_this_clock_s()
        lowest_s = max(lowest_s, other_s - answered_s)
        highest_s = min(highest_s, other_s - asked_s)
    may_be_equal = lowest_s <= 0 <= highest_s
    offset_s = 0.0 if may_be_equal else (lowest_s + highest_s) / 2
    return ClockOffset(offset_s, max(abs(highest_s - offset_s), abs(offset_s - lowest_s)))


def offset_over(channel: Channel, read_this_clock_s: Callable[[], float] = time.time) -> ClockOffset:
    """The offset of the clock at the other end of a connection that was opened for the purpose `clock`."""
    return measure_offset(lambda: field(channel.ask({}, ANSWER_S), "time_s", float), read_this_clock_s)
