"""The samples of one device, packed as doubles, since a long capture has millions."""

import math
from array import array
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

Readings = Mapping[str, float | None]


class Series:
    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = tuple(columns)
        self._cells = array("d")
        self._totals: dict[str, float] = {}
        self._end_s: float | None = None

    def __len__(self) -> int:
        return len(self._cells) // (1 + len(self.columns))

    @property
    def time_s(self) -> np.ndarray:
        """A view: writing to it moves the samples."""
        return self._matrix()[:, 0]

    def _matrix(self) -> np.ndarray:
        return np.frombuffer(self._cells).reshape(-1, 1 + len(self.columns))

    def mean(self, column: str) -> float:
        """The mean of the readings that were taken, or NaN."""
        values = self._matrix()[:, 1 + self.columns.index(column)]
        taken = values[~np.isnan(values)]
        return float(taken.mean()) if taken.size else math.nan

    def sort(self) -> None:
        if (np.diff(self.time_s) < 0).any():
            matrix = self._matrix()
            matrix[:] = matrix[np.argsort(self.time_s, kind="stable")]

    def add(self, time_s: float, readings: Readings) -> None:
        self._cells.append(time_s)
        self._cells.extend([math.nan if value is None else value for value in map(readings.get, self.columns)])

    def integrate(self, start_s: float, end_s: float, rates: Readings, levels: Readings | None = None) -> None:
        """Adds an interval's mean rates to the counters. After a gap, marked by an empty row, they start again at 0."""
        known = {column: rate for column, rate in rates.items() if rate is not None and rate >= 0}
        if not known or end_s <= start_s or (self._end_s is not None and start_s < self._end_s):
            return
        if start_s != self._end_s or known.keys() != self._totals.keys():
            if self._end_s is not None:
                self.add((self._end_s + start_s) / 2, {})
            self._totals = dict.fromkeys(known, 0.0)
            self.add(start_s, self._totals)
        for column, rate in known.items():
            self._totals[column] += rate * (end_s - start_s)
        self.add(end_s, {**self._totals, **levels} if levels else self._totals)
        self._end_s = end_s

    def rows(self) -> Iterator[dict[str, float]]:
        names = ("time_s", *self.columns)
        # As floats, large counters would be written with too few digits.
        whole = [name.endswith("_bytes") or name == "throttle_reasons" for name in names]
        for start in range(0, len(self._cells), len(names)):
            cells = zip(names, whole, self._cells[start : start + len(names)], strict=True)
            yield {name: round(cell) if is_whole else cell for name, is_whole, cell in cells if not math.isnan(cell)}
