"""Fitting the constants. The result is a crowd of candidates, whose disagreement gives a prediction its range.

Each candidate is the best fit after the measurements and the priors were both shaken by their own noise.
"""

import statistics
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hvbench.analysis.model.pooled.least_squares import Targets, solve
from hvbench.analysis.model.pooled.observations import Observation, Setup, Times
from hvbench.analysis.model.pooled.priors import PRIORS
from hvbench.analysis.model.pooled.steps import Scale
from hvbench.analysis.model.pooled.unknowns import ObservedUnknowns, Unknown, Unknowns

DRAWS = 1024
_STARTS = 8
_FEWEST_CANDIDATES = 64
_MOST_CANDIDATES = 256
# The number of measured times, over all candidates, that a fit works through in a second or two.
_AFFORDABLE_VALUES = 12_000
_REWEIGHINGS = 4
# How far the same setup differs from run to run, until repeats or many points show it.
_USUAL_WORK_NOISE = 0.02
_USUAL_EXCHANGE_NOISE = 0.06
_LEAST_NOISE = 0.005
# A usual noise or scatter counts as much as this many measurements.
_USUAL_WEIGHT = 4
# Of Student's t, by which a point far from the others counts less.
_DEGREES_OF_FREEDOM = 5
_KINDS = Times(*range(len(Times._fields)))


class Noise(NamedTuple):
    """The relative standard deviations of one measurement."""

    work: float
    exchange: float

    def of_times(self, exchange_share: np.ndarray) -> np.ndarray:
        """That of times which owe this share to the exchange."""
        return np.sqrt((1 - exchange_share) * self.work**2 + exchange_share * self.exchange**2)


@dataclass(frozen=True)
class PooledFit:
    scale: Scale
    candidates: dict[Unknown, np.ndarray]
    """Each candidate's deviation, for the constants that the measurements have a part in."""
    scatter: dict[str, float]
    """How many times as far as their priors say the factors of each name scatter."""
    noise: Noise

    @classmethod
    def of(cls, observations: Sequence[Observation]) -> Self:
        scale = _scale(observations)
        function = ObservedUnknowns(observations, scale)
        best, targets, scatter, noise = _best_fit(function)
        count = int(np.clip(_AFFORDABLE_VALUES // len(function.measured), _FEWEST_CANDIDATES, _MOST_CANDIDATES))
        # A power of two, so that each candidate has as many draws as the others.
        count = 2 ** (count.bit_length() - 1)
        value_draws = _normal_draws([("value", place) for place in range(len(function.measured))], count)
        shaken = targets._replace(
            values=targets.values + targets.value_deviations * value_draws,
            unknowns=targets.unknown_deviations * _normal_draws(function.all, count),
        )
        candidates = solve(function, shaken, np.tile(best, (count, 1)), rounds=20)
        return cls(scale, dict(zip(function.all, candidates.T, strict=True)), scatter, noise)

    def likely(self, setups: Sequence[Setup]) -> Times:
        """The times of each setup by the median candidate, with the usual value of whatever was not measured."""
        unknowns = Unknowns(setups, self.scale)
        count = len(next(iter(self.candidates.values())))
        deviations = np.column_stack([self.candidates.get(unknown, np.zeros(count)) for unknown in unknowns.all])
        return Times(*np.median(unknowns.times(deviations), axis=1))

    def drawn_steps_s(self, setups: Sequence[Setup], run: str = "asked") -> np.ndarray:
        """Steps that a run of each setup might take, in a row for each draw. Another `run` has other noise."""
        unknowns = Unknowns(setups, self.scale)
        deviations = _normal_draws(unknowns.all, DRAWS)
        for place, unknown in enumerate(unknowns.all):
            if unknown in self.candidates:
                deviations[:, place] = np.resize(self.candidates[unknown], DRAWS)
            else:
                # That the measured sizes happen to agree with the formulas is no promise for other sizes.
                deviations[:, place] *= max(1.0, self.scatter.get(unknown.name, 1.0))
        times = unknowns.times(deviations)
        return times.step_s * np.exp(self.noise.of_times(_exchange_share(times)) * _normal_draws([run], DRAWS))


def _scale(observations: Sequence[Observation]) -> Scale:
    timed = [observation for observation in observations if observation.times.step_s > 0]
    batch = statistics.median_low(observation.setup.batch or 1.0 for observation in timed)
    with_that_batch = [observation for observation in timed if (observation.setup.batch or 1.0) == batch]
    fastest = min(with_that_batch, key=lambda observation: observation.times.step_s / observation.setup.accumulation)
    return Scale(fastest.times.step_s / fastest.setup.accumulation, batch, fastest.setup.cores or 1.0)


def _best_fit(function: ObservedUnknowns) -> tuple[np.ndarray, Targets, dict[str, float], Noise]:
    """The likeliest constants. The noise and the scatter are fitted in turns with them."""
    names = np.array([unknown.name for unknown in function.all])
    scatter = {name: 1.0 for name, prior in PRIORS.items() if prior.is_scatter}
    noise = Noise(_USUAL_WORK_NOISE, _USUAL_EXCHANGE_NOISE)
    starts = _normal_draws(function.all, _STARTS)
    starts[0] = 0
    targets = Targets(
        values=np.tile(function.measured, (_STARTS, 1)),
        value_deviations=np.full(len(function.measured), _USUAL_EXCHANGE_NOISE),
        unknowns=np.zeros_like(starts),
        unknown_deviations=np.ones(len(names)),
    )
    ends = solve(function, targets, starts, rounds=40)
    best = ends[[targets.squares(function.values(ends), ends).argmin()]]
    targets = targets.of_problems(np.array([0]))

    for _ in range(_REWEIGHINGS):
        slopes = function.slopes(best)
        covariance = np.linalg.inv(targets.curvature(slopes)[0])
        # What the fit is unsure of is added, or it would take its own freedom for a lack of noise.
        unknown_squares = best[0] ** 2 + covariance.diagonal()
        value_squares = (function.values(best)[0] - function.measured) ** 2
        value_squares += ((slopes[0] @ covariance) * slopes[0]).sum(axis=1)
        scatter = {name: _pooled_deviation(unknown_squares[names == name], 1.0) for name in scatter}
        shares = _exchange_shares(function, best)
        noise = _noise(value_squares, shares, noise)
        targets = targets._replace(
            value_deviations=np.sqrt(noise.of_times(shares) ** 2 / _weights(value_squares, noise.of_times(shares))),
            unknown_deviations=np.array([scatter.get(name, 1.0) for name in names]),
        )
        best = solve(function, targets, best, rounds=15)
    return best, targets, scatter, noise


def _exchange_share(times: Times) -> np.ndarray:
    return (1 - times.work_s / times.step_s).clip(0, 1)


def _exchange_shares(function: ObservedUnknowns, best: np.ndarray) -> np.ndarray:
    """The share that each measured time owes to the exchange."""
    of_steps = _exchange_share(function.times(best))[0, function.observations]
    return np.select([function.kinds == _KINDS.step_s, function.kinds == _KINDS.work_s], [of_steps, 0.0], 1.0)


def _weights(squares: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    return np.minimum(1.0, (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM + squares / deviations**2))


def _noise(squares: np.ndarray, exchange_shares: np.ndarray, last: Noise) -> Noise:
    """The noise that the misses show. Each is divided between work and exchange as the last noise would have it."""
    deviations = last.of_times(exchange_shares)
    excess = _weights(squares, deviations) * squares / deviations**2
    of_exchange = exchange_shares * last.exchange**2 / deviations**2
    work = _pooled_deviation(excess * last.work**2, _USUAL_WORK_NOISE, 1 - of_exchange)
    exchange = _pooled_deviation(excess * last.exchange**2, _USUAL_EXCHANGE_NOISE, of_exchange)
    return Noise(max(work, _LEAST_NOISE), max(exchange, _LEAST_NOISE))


def _pooled_deviation(squares: np.ndarray, usual: float, weights: np.ndarray | None = None) -> float:
    if weights is None:
        weights = np.ones_like(squares)
    return float(np.sqrt((_USUAL_WEIGHT * usual**2 + weights @ squares) / (_USUAL_WEIGHT + weights.sum())))


def _normal_draws(names: Sequence[object], count: int) -> np.ndarray:
    """A column of standard normal values for each name, which depends on nothing else.

    The values are evenly spaced quantiles, and the second half mirrors the first, so that few draws do.
    """
    half = count // 2
    quantiles = np.array([statistics.NormalDist().inv_cdf((place + 0.5) / count) for place in range(half)])
    columns = []
    for name in names:
        dice = np.random.default_rng(zlib.crc32(repr(name).encode()))
        columns.append(dice.permutation(quantiles) * dice.choice((-1, 1), half))
    draws = np.column_stack(columns)
    return np.concatenate([draws, -draws])
