"""Student's t distribution. SciPy has it too, but would be more than a quarter of an install that only reports."""

import math

import numpy as np

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)
_MOST_ITERATIONS = 50
_TOLERANCE = 1e-14


def t_quantile(degrees_of_freedom: float, probability: float) -> float:
    """The value that Student's t stays below with this probability. NaN without a positive degree of freedom.

    With t = sqrt(degrees_of_freedom) * tan(angle), the density of the angle is a multiple of a power of its cosine.
    Newton's method finds the angle up to which that density has the right area.
    """
    if not degrees_of_freedom > 0:
        return math.nan
    power = degrees_of_freedom - 1
    log_gamma_ratio = math.lgamma(degrees_of_freedom / 2) - math.lgamma((degrees_of_freedom + 1) / 2)
    whole_area = math.sqrt(math.pi) * math.exp(log_gamma_ratio)
    wanted_area = (probability - 0.5) * whole_area
    angle = 0.0
    for _ in range(_MOST_ITERATIONS):
        correction = (wanted_area - _area_up_to(angle, power)) / math.cos(angle) ** power
        angle += correction
        if abs(correction) < _TOLERANCE:
            break
    return math.sqrt(degrees_of_freedom) * math.tan(angle)


def _area_up_to(angle: float, power: float) -> float:
    """The integral of a power of the cosine from 0 to the angle, by Gauss-Legendre quadrature."""
    angles = (_NODES + 1) * angle / 2
    return float(_WEIGHTS @ np.cos(angles) ** power) * angle / 2
