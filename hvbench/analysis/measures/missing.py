"""Arithmetic on readings that may not have been taken: NaN in an array, and None in a result."""

import math
from collections.abc import Iterable, Sequence

import numpy as np


def known(value: float | None) -> float | None:
    """The value as a plain float, or None if it is missing or not finite."""
    if value is None or not math.isfinite(value):
        return None
    return float(value)


def known_mean(values: np.ndarray) -> float | None:
    """The mean of the readings that were taken, or None if none was."""
    taken = values[~np.isnan(values)]
    return known(taken.sum() / taken.size) if taken.size else None


def known_max(values: np.ndarray) -> float | None:
    """The largest of the readings that were taken, or None if none was."""
    return known(np.fmax.reduce(values)) if values.size else None


def sum_if_known(values: Sequence[float | None]) -> float | None:
    """The sum of the values, or None if there are none or any is missing."""
    if not values or None in values:
        return None
    return sum_of_known(values)


def sum_of_known(values: Iterable[float | None]) -> float:
    """The sum of the values that are not missing."""
    return sum(value for value in values if value is not None)
