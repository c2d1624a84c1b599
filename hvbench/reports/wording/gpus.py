"""The names of what slows a GPU down."""

from hvbench.analysis.measures.throttling import ThrottleReason

_THROTTLE_REASONS = {
    ThrottleReason.HEAT: "heat",
    ThrottleReason.POWER_SUPPLY: "its power supply",
    ThrottleReason.HARDWARE_SLOWDOWN: "a hardware slowdown",
    ThrottleReason.POWER_LIMIT: "its power limit",
    ThrottleReason.SET_CLOCKS: "a clock setting",
    ThrottleReason.BOARD_POLICY: "a policy of its board",
    ThrottleReason.NOT_GIVEN: "a low clock",
}


def throttle_reason(reason: ThrottleReason) -> str:
    """A noun that can follow "throttled by"."""
    return _THROTTLE_REASONS[reason]
