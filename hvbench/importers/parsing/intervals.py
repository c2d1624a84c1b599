"""Sets of stretches of time, as the events of a trace cover them."""

from array import array
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Intervals:
    """Stretches in order, of which no two touch. `|`, `&` and `-` work as on sets."""

    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def covering(cls, starts: np.ndarray, ends: np.ndarray) -> Self:
        """The time that lies in any of some stretches, which may overlap and be in any order."""
        order = np.argsort(starts)
        starts = starts[order]
        reached = np.maximum.accumulate(ends[order])
        is_first = np.ones(len(starts), dtype=bool)
        is_first[1:] = starts[1:] > reached[:-1]
        return cls(starts[is_first], reached[np.roll(is_first, -1)])

    def __len__(self) -> int:
        return len(self.starts)

    def __or__(self, other: "Intervals") -> "Intervals":
        return self.covering(np.concatenate([self.starts, other.starts]), np.concatenate([self.ends, other.ends]))

    def __invert__(self) -> "Intervals":
        starts = np.append(-np.inf, self.ends)
        ends = np.append(self.starts, np.inf)
        return Intervals(starts[starts < ends], ends[starts < ends])

    def __and__(self, other: "Intervals") -> "Intervals":
        return ~(~self | ~other)

    def __sub__(self, other: "Intervals") -> "Intervals":
        return ~(~self | other)

    def within(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """How much of each of some windows these stretches cover. They must all be finite."""
        if not len(self):
            return np.zeros(len(starts))
        edges = np.column_stack([self.starts, self.ends]).ravel()
        totals = np.repeat(np.append(0.0, np.cumsum(self.ends - self.starts)), 2)[1:-1]
        return np.interp(ends, edges, totals) - np.interp(starts, edges, totals)


class Spans:
    """The starts and ends of events as they are read, in 16 bytes each."""

    def __init__(self) -> None:
        self._edges = array("d")

    def __len__(self) -> int:
        return len(self._edges) // 2

    def add(self, start: float, end: float) -> None:
        self._edges.append(start)
        self._edges.append(end)

    @property
    def starts(self) -> np.ndarray:
        return np.array(self._edges[0::2])

    @property
    def ends(self) -> np.ndarray:
        return np.array(self._edges[1::2])


def covered_by(*every: Spans) -> Intervals:
    starts = np.concatenate([np.zeros(0), *(spans.starts for spans in every)])
    ends = np.concatenate([np.zeros(0), *(spans.ends for spans in every)])
    return Intervals.covering(starts, ends)
