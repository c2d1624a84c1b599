"""What the answers share."""

from collections.abc import Callable, Mapping

Answer = tuple[str, str]
"""A short answer, and the figures behind it."""

CANNOT_TELL = "Cannot tell."
NO_STEPS: Answer = (CANNOT_TELL, "No step after warm-up was recorded by every rank.")
NO_SAMPLES = "No samples were taken during the timed steps."


def shares(parts: Mapping[str, float | None], labels: dict[str, str], show: Callable[[float], str]) -> str:
    total = sum(filter(None, parts.values()))
    return ", ".join(f"{labels[key]} {show(part)}" for key, part in parts.items() if part and part / total >= 0.005)
