"""Which steps of a schedule to show, and a plot of them for the terminal."""

from hvbench.config.schedules import Schedule

_BAR_WIDTH = 40


def landmarks(schedule: Schedule, steps: int, count: int = 16) -> list[int]:
    """Evenly spaced steps, and those at which the schedule turns."""
    warmup_steps = getattr(schedule, "warmup_steps", 0)
    turns = [
        warmup_steps // 4,
        warmup_steps // 2,
        warmup_steps - 1,
        warmup_steps,
        getattr(schedule, "begin_decay_at", 0),
    ]
    for boundary in getattr(schedule, "boundaries", []):
        turns += [boundary, boundary + 1]
    even = [steps * number // count for number in range(count)]
    return sorted({step for step in [*even, *turns, steps - 1] if 0 <= step < steps})


def text_bars(rates: list[float]) -> list[str]:
    peak = max(rates) or 1.0
    return ["#" * round(_BAR_WIDTH * rate / peak) for rate in rates]
