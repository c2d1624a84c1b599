"""Writing many samples at once, a column at a time, as `TableWriter` would write them row by row."""

import csv
import io
import math
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hvbench.rundir.tables import Table, stored_cell

_MICROSECONDS_PER_S = 1_000_000


class SampleBlock(NamedTuple):
    """Samples of one device."""

    key: str | int | None
    """The device, for the table's key column."""
    columns: dict[str, np.ndarray]
    """Floats by the column's name, with `time_s` among them. NaN is a reading that was not taken."""


def append_samples(folder: Path, table: Table, block: SampleBlock, suffix: str = "") -> None:
    """Adds the samples to the table's file, which gets its header if it is new."""
    # Each piece is a text for all rows or an array of texts, one for each row. Side by side they are the lines.
    pieces: list[bytes | np.ndarray] = []
    for name in table.columns:
        if name == table.key:
            pieces.append(_quoted(block.key).encode(errors="backslashreplace"))
        elif name in block.columns:
            pieces += _pieces_of(name, block.columns[name])
        pieces.append(b"\n" if name == table.columns[-1] else b",")
    with (folder / f"{table.name}{suffix}.csv").open("ab") as file:
        if file.tell() == 0:
            file.write(f"{','.join(table.columns)}\n".encode())
        file.write(_side_by_side(pieces))


def _pieces_of(name: str, values: np.ndarray) -> list[np.ndarray]:
    if np.isnan(values).all():
        return []
    if name == "time_s" and _are_dates(values):
        return _pieces_of_dates(values)
    return [_as_text(values, partial(_reading_as_text, name))]


def _side_by_side(pieces: list[bytes | np.ndarray]) -> bytes:
    """The pieces of each row, row after row. NumPy pads short texts with zero bytes, which no cell holds."""
    rows = np.rec.fromarrays(np.broadcast_arrays(*pieces))
    return rows.tobytes().translate(None, delete=b"\0")


def _quoted(key: str | int | None) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow([key])
    return text.getvalue().removesuffix("\n")


def _as_text(values: np.ndarray, text_of: Callable[[float], str]) -> np.ndarray:
    """The text of each value, as bytes. Readings repeat, so each different one is formatted once."""
    codes, different = pd.factorize(values, use_na_sentinel=False)
    return np.array(list(map(text_of, different.tolist())), bytes)[codes]


@lru_cache(maxsize=1 << 16)
def _reading_as_text(name: str, value: float) -> str:
    if not math.isfinite(value):
        return "inf" if name == "loss" and math.isinf(value) else ""
    # As floats, large counts would be written with too few digits.
    if name.endswith("_bytes") or name in ("throttle_reasons", "step"):
        return str(round(value))
    return str(stored_cell(name, value))


def _are_dates(times_s: np.ndarray) -> bool:
    """Whether all times are between 1970 and 2106, where a float holds every microsecond."""
    return bool(times_s.min() >= 1000 and times_s.max() < 2**32)


def _pieces_of_dates(times_s: np.ndarray) -> list[np.ndarray]:
    """The thousands of seconds, the next three digits, and the decimals. Times never repeat, but these parts do."""
    fractions_s, whole_s = np.modf(times_s)
    microseconds = whole_s.astype(np.int64) * _MICROSECONDS_PER_S
    microseconds += np.rint(fractions_s * _MICROSECONDS_PER_S).astype(np.int64)
    seconds, decimals = np.divmod(microseconds, _MICROSECONDS_PER_S)
    thousands, last_digits = np.divmod(seconds, 1000)
    return [_as_text(thousands, str), _as_text(last_digits, "{:03}".format), _as_text(decimals, _decimals)]


def _decimals(microseconds: float) -> str:
    digits = f"{microseconds:06.0f}".rstrip("0")
    return f".{digits or 0}"
