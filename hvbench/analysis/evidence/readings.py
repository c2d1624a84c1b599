"""One quantity, read in every step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hvbench.analysis.measures.steps import mean_of


@dataclass(frozen=True, eq=False)
class Readings:
    """A row for each step, and perhaps a column for each rank, host or machine. NaN is a reading not taken."""

    values: np.ndarray

    @cached_property
    def mean(self) -> float:
        """The mean of all the readings that were taken, or NaN if none was."""
        return mean_of(self.values)

    @cached_property
    def means(self) -> np.ndarray:
        """The mean of each column, which is NaN for a column without readings."""
        is_taken = ~np.isnan(self.values)
        counts = is_taken.sum(axis=0)
        sums = self.values.sum(axis=0, where=is_taken)
        return np.divide(sums, counts, out=np.full(counts.shape, np.nan), where=counts > 0)

    @property
    def is_known(self) -> bool:
        """Whether any reading was taken."""
        return not np.isnan(self.mean)

    @property
    def or_zero(self) -> np.ndarray:
        """The values with 0 for a missing reading, for sums in which an untimed part is inside another part."""
        return np.where(np.isnan(self.values), 0.0, self.values)


def indices(flags: np.ndarray) -> list[int]:
    """The positions of the flags that are set."""
    return np.flatnonzero(flags).tolist()


def among_the_largest(values: np.ndarray) -> list[int]:
    """The positions of the values that are at least half of the largest."""
    known = np.nan_to_num(values)
    return indices(known >= known.max() / 2)
