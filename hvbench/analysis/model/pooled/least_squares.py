"""Levenberg and Marquardt's least squares, for many problems at once that differ only in their targets."""

from typing import NamedTuple, Protocol

import numpy as np

_FIRST_DAMPING = 3.0
# A fit is done when no problem's sum of squares falls by more than this, which is far within its noise.
_LEAST_GAIN = 0.02


class Function(Protocol):
    """It maps the unknowns to values. Both have a row for each problem."""

    def values(self, unknowns: np.ndarray) -> np.ndarray: ...

    def slopes(self, unknowns: np.ndarray) -> np.ndarray:
        """The derivatives, by problem, value and unknown."""


class Targets(NamedTuple):
    """What the values and the unknowns should be close to, each with its standard deviation."""

    values: np.ndarray
    value_deviations: np.ndarray
    unknowns: np.ndarray
    unknown_deviations: np.ndarray

    def of_problems(self, rows: np.ndarray) -> "Targets":
        return self._replace(values=self.values[rows], unknowns=self.unknowns[rows])

    def squares(self, values: np.ndarray, unknowns: np.ndarray) -> np.ndarray:
        of_values = ((values - self.values) / self.value_deviations) ** 2
        of_unknowns = ((unknowns - self.unknowns) / self.unknown_deviations) ** 2
        return of_values.sum(axis=1) + of_unknowns.sum(axis=1)

    def curvature(self, slopes: np.ndarray) -> np.ndarray:
        """Half the second derivatives of the squares. Its inverse is the covariance of the unknowns."""
        scaled = slopes / self.value_deviations[:, None]
        return scaled.transpose(0, 2, 1) @ scaled + np.diag(self.unknown_deviations**-2.0)


def solve(function: Function, targets: Targets, start: np.ndarray, rounds: int) -> np.ndarray:
    """The unknowns with the least squares near `start`, after at most this many rounds."""
    unknowns = start.copy()
    values = function.values(unknowns)
    damping = np.full(len(start), _FIRST_DAMPING)
    rows = np.arange(len(start))
    for _ in range(rounds):
        own = targets.of_problems(rows)
        tried = unknowns[rows] + _move(function, own, unknowns[rows], values[rows], damping[rows])
        tried_values = function.values(tried)
        gain = own.squares(values[rows], unknowns[rows]) - own.squares(tried_values, tried)
        is_better = gain > 0
        unknowns[rows[is_better]] = tried[is_better]
        values[rows[is_better]] = tried_values[is_better]
        is_done = is_better & (gain < _LEAST_GAIN)
        damping[rows] *= np.where(is_better, 1 / 3, 8.0)
        rows = rows[~is_done]
        if not len(rows):
            break
    return unknowns


def _move(
    function: Function, targets: Targets, unknowns: np.ndarray, values: np.ndarray, damping: np.ndarray
) -> np.ndarray:
    slopes = function.slopes(unknowns)
    pull = np.einsum("pvu,pv->pu", slopes, (targets.values - values) / targets.value_deviations**2)
    pull += (targets.unknowns - unknowns) / targets.unknown_deviations**2
    damped = targets.curvature(slopes) + damping[:, None, None] * np.eye(unknowns.shape[1])
    return np.linalg.solve(damped, pull[:, :, None])[:, :, 0]
