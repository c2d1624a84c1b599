"""The samples of one device, packed as doubles, since a long capture has millions."""

import math
from array import array
from collections.abc import Mapping, Sequence

import numpy as np

Readings = Mapping[str, float | None]
"""Values by the name of their column. None is a reading that was not taken."""


class Series:
    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = tuple(columns)
        self._cells = array("d")
        self._totals: dict[str, float] = {}
        self._end_s: float | None = None

    def __len__(self) -> int:
        return len(self._cells) // (1 + len(self.columns))

    @property
    def matrix(self) -> np.ndarray:
        """A view with a row for each sample: its time, and then its columns. NaN is a reading that was not taken."""
        return np.frombuffer(self._cells).reshape(-1, 1 + len(self.columns))

    @property
    def time_s(self) -> np.ndarray:
        """A view of the samples' times. Writing to it moves the samples."""
        return self.matrix[:, 0]

    @property
    def has_readings(self) -> bool:
        return not np.isnan(self.matrix[:, 1:]).all()

    def mean(self, column: str) -> float:
        """The mean of the readings that were taken, or NaN."""
        values = self.matrix[:, 1 + self.columns.index(column)]
        taken = values[~np.isnan(values)]
        return float(taken.mean()) if taken.size else math.nan

    def sort(self) -> None:
        if (np.diff(self.time_s) < 0).any():
            matrix = self.matrix
            matrix[:] = matrix[np.argsort(self.time_s, kind="stable")]

    def add(self, time_s: float, readings: Readings) -> None:
        self._cells.append(time_s)
        self._cells.extend([math.nan if value is None else value for value in map(readings.get, self.columns)])

    def add_many(self, times_s: np.ndarray, readings: np.ndarray) -> None:
        """Adds a sample for each time. `readings` has a row for each, in the order of `columns`."""
        self._cells.frombytes(np.column_stack([times_s, readings]).tobytes())

    def integrate(self, start_s: float, end_s: float, rates: Readings, levels: Readings | None = None) -> None:
        """Adds an interval's mean rates to the counters. `levels` are readings at its end that are no counters.

        A gap before the interval is marked by an empty row, and the counters then start again at 0.
        """
        known = {column: rate for column, rate in rates.items() if rate is not None and rate >= 0}
        overlaps_last = self._end_s is not None and start_s < self._end_s
        if not known or end_s <= start_s or overlaps_last:
            return
        if start_s != self._end_s or known.keys() != self._totals.keys():
            if self._end_s is not None:
                self.add((self._end_s + start_s) / 2, {})
            self._totals = dict.fromkeys(known, 0.0)
            self.add(start_s, self._totals)
        for column, rate in known.items():
            self._totals[column] += rate * (end_s - start_s)
        self.add(end_s, {**self._totals, **(levels or {})})
        self._end_s = end_s
