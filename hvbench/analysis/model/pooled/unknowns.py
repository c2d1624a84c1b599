"""The constants that a list of setups needs, as a vector of standard deviations from their usual values."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from hvbench.analysis.model.pooled.observations import Observation, Setup, Times
from hvbench.analysis.model.pooled.priors import PRIORS
from hvbench.analysis.model.pooled.steps import Scale, Setups, step_times

_NUDGE = 1e-4
# It bounds the work of a fit. The factors of further sizes count as noise.
_MOST_OF_A_NAME = 40
# Keeps the logarithm of a time of zero finite.
_TINY_S = 1e-12


class Unknown(NamedTuple):
    name: str
    key: Hashable


class _Column(NamedTuple):
    """One constant, for each setup."""

    usual: np.ndarray
    is_free: np.ndarray
    places: np.ndarray
    """Where in the vector its deviation is."""


class Unknowns:
    """The step's times in some setups, as a function of the vector. Arrays have a row for each candidate."""

    def __init__(self, setups: Sequence[Setup], scale: Scale, most_of_a_name: int | None = None) -> None:
        """With `most_of_a_name`, only the constants that the most setups share can differ from their usual values."""
        self._setups = Setups.of(setups, scale)
        places: dict[Unknown, int] = {}
        self._columns = {}
        for name, prior in PRIORS.items():
            usual = np.array([prior.usual(setup) if callable(prior.usual) else prior.usual for setup in setups])
            stated = np.array([prior.stated(setup) for setup in setups], dtype=float)
            keys = [prior.key(setup) for setup in setups]
            own_places = {
                key: len(places) + place for place, (key, _) in enumerate(Counter(keys).most_common(most_of_a_name))
            }
            places |= {Unknown(name, key): place for key, place in own_places.items()}
            self._columns[name] = _Column(
                usual=np.where(np.isnan(stated), usual, stated),
                is_free=np.isnan(stated) & np.array([key in own_places for key in keys]),
                places=np.array([own_places.get(key, len(places) - 1) for key in keys]),
            )
        self.all = list(places)

    def times(self, deviations: np.ndarray) -> Times:
        return step_times(self._constants(deviations), self._setups)

    def _constants(self, deviations: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self._constant(name, deviations) for name in PRIORS}

    def _constant(self, name: str, deviations: np.ndarray) -> np.ndarray:
        column = self._columns[name]
        return PRIORS[name].value(column.usual, deviations[:, column.places] * column.is_free)


class ObservedUnknowns(Unknowns):
    """The logarithms of the times that were measured, as a function of the vector."""

    def __init__(self, observations: Sequence[Observation], scale: Scale) -> None:
        super().__init__([observation.setup for observation in observations], scale, _MOST_OF_A_NAME)
        times_s = np.array([observation.times for observation in observations]).T
        self.kinds, self.observations = np.nonzero(times_s > 0)
        """For each measured time, its place in `Times` and its observation."""
        self.measured = np.log(times_s[self.kinds, self.observations])

    def values(self, unknowns: np.ndarray) -> np.ndarray:
        return self._logarithms(self.times(unknowns))

    def slopes(self, unknowns: np.ndarray) -> np.ndarray:
        constants = self._constants(unknowns)
        values = self._logarithms(step_times(constants, self._setups))
        slopes = np.zeros((*values.shape, len(self.all)))
        each_value = np.arange(values.shape[1])
        # A setup has only one of the constants of a name, so all of those can be nudged at once.
        for name, column in self._columns.items():
            nudged = step_times(constants | {name: self._constant(name, unknowns + _NUDGE)}, self._setups)
            slopes[:, each_value, column.places[self.observations]] = (self._logarithms(nudged) - values) / _NUDGE
        return slopes

    def _logarithms(self, times: Times) -> np.ndarray:
        return np.log(np.stack(times, axis=1)[:, self.kinds, self.observations] + _TINY_S)
