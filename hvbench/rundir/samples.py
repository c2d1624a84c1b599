"""One device's samples as plain arrays.

Taking a column from a pandas frame costs far more than the arithmetic on a few hundred samples, and a report on a
thousand ranks takes tens of thousands of columns.
"""

import copy
import itertools
from typing import Self

import numpy as np
import pandas as pd

from hvbench.rundir.frames import sort_codes

Device = tuple[str, object]
"""A host's name, and the key of a device or process there. The key is None in a table without one."""


class SampleArrays:
    """Some neighbouring rows of a table. Each column is taken from the frame once, for all devices."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._whole_columns: dict[str, np.ndarray] = {}
        self._rows = slice(0, len(frame))

    def __len__(self) -> int:
        return self._rows.stop - self._rows.start

    def __contains__(self, column: str) -> bool:
        return column in self._frame

    def __getitem__(self, column: str) -> np.ndarray:
        """A column of numbers."""
        if column not in self._whole_columns:
            self._whole_columns[column] = self._frame[column].to_numpy()
        return self._whole_columns[column][self._rows]

    def has_text(self, column: str, text: str) -> np.ndarray:
        """For each sample, whether a column of text holds this text."""
        name = f"{column} == {text}"
        if name not in self._whole_columns:
            self._whole_columns[name] = (self._frame[column] == text).to_numpy()
        return self._whole_columns[name][self._rows]

    def of_rows(self, rows: slice) -> Self:
        """Other rows of the same table, counted from the table's start."""
        part = copy.copy(self)
        part._rows = rows
        return part

    def to_frame(self) -> pd.DataFrame:
        return self._frame.iloc[self._rows]


def rows_by_device(frame: pd.DataFrame, key: str | None) -> dict[Device, slice]:
    """Where each device's samples are in a table that is sorted by host and key."""
    if frame.empty:
        return {}
    is_new_device = np.diff(sort_codes(frame["host"])) != 0
    if key:
        is_new_device |= np.diff(sort_codes(frame[key])) != 0
    starts = [0, *(np.flatnonzero(is_new_device) + 1).tolist()]
    hosts = frame["host"].iloc[starts].to_numpy()
    keys = frame[key].iloc[starts].to_numpy() if key else [None] * len(starts)
    rows = [slice(start, stop) for start, stop in itertools.pairwise([*starts, len(frame)])]
    return dict(zip(zip(hosts, keys, strict=True), rows, strict=True))
