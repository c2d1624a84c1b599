"""Writing many samples at once, a column at a time, as `TableWriter` would write them row by row."""

import csv
import io
import math
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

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


def append_samples(folder: Path, table: Table, block: SampleBlock) -> None:
    """Adds the samples to the table's file, which gets its header if it is new."""
    # Cells that are the same in every row stand in a template, which saves most of the work on a sparse table.
    template = []
    varying: list[list[Any]] = []
    for name in table.columns:
        values = block.columns.get(name)
        if name == table.key:
            template.append(_quoted(block.key).replace("%", "%%"))
        elif values is None or np.isnan(values).all():
            template.append("")
        elif name == "time_s" and _are_dates(values):
            template.append("%d%s")
            varying += _seconds_and_decimals(values)
        else:
            template.append("%s")
            varying.append(_as_text(values, partial(_reading_as_text, name)))
    line = ",".join(template) + "\n"
    text = "".join(map(line.__mod__, zip(*varying, strict=True)))
    with (folder / f"{table.name}.csv").open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
        if file.tell() == 0:
            file.write(",".join(table.columns) + "\n")
        file.write(text)


def _quoted(key: str | int | None) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow([key])
    return text.getvalue().removesuffix("\n")


def _as_text(values: np.ndarray, text_of: Callable[[float], str]) -> list[str]:
    """The text of each value. Readings repeat, so each different one is formatted once."""
    codes, different = pd.factorize(values, use_na_sentinel=False)
    texts = np.array(list(map(text_of, different.tolist())), object)
    return list(texts[codes].tolist())


@lru_cache(maxsize=1 << 16)
def _reading_as_text(name: str, value: float) -> str:
    if not math.isfinite(value):
        return ""
    # As floats, large counts would be written with too few digits.
    if name.endswith("_bytes") or name == "throttle_reasons":
        return str(round(value))
    return str(stored_cell(name, value))


def _are_dates(times_s: np.ndarray) -> bool:
    """Whether all times are between 1970 and 2106, where a float holds every microsecond."""
    return bool(times_s.min() >= 1 and times_s.max() < 2**32)


def _seconds_and_decimals(times_s: np.ndarray) -> list[list[Any]]:
    """The whole seconds of each time, and its decimals as text. Times never repeat, but their decimals do."""
    fractions_s, whole_s = np.modf(times_s)
    carried_s, microseconds = np.divmod(np.rint(fractions_s * _MICROSECONDS_PER_S), _MICROSECONDS_PER_S)
    return [(whole_s + carried_s).astype(int).tolist(), _as_text(microseconds, _decimals)]


def _decimals(microseconds: float) -> str:
    digits = f"{microseconds:06.0f}".rstrip("0")
    return f".{digits or 0}"
