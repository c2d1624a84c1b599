"""Writing many samples at once, a column at a time, as `TableWriter` would write them row by row."""

import csv
import io
import math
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


def append_samples(folder: Path, table: Table, block: SampleBlock) -> None:
    """Adds the samples to the table's file, which gets its header if it is new."""
    # Cells that are the same in every row stand in a template, which saves most of the work on a sparse table.
    template = []
    varying = []
    for name in table.columns:
        values = block.columns.get(name)
        if name == table.key:
            template.append(_quoted(block.key).replace("%", "%%"))
        elif values is None or np.isnan(values).all():
            template.append("")
        else:
            template.append("%s")
            varying.append(_times_as_text(values) if name == "time_s" else _readings_as_text(name, values))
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


def _readings_as_text(name: str, values: np.ndarray) -> list[str]:
    """Readings repeat, so each different one is formatted once."""
    codes, different = pd.factorize(values, use_na_sentinel=False)
    texts = [_reading_as_text(name, value) for value in different.tolist()]
    return np.array(texts, object)[codes].tolist()


def _reading_as_text(name: str, value: float) -> str:
    if not math.isfinite(value):
        return ""
    # As floats, large counts would be written with too few digits.
    if name.endswith("_bytes") or name == "throttle_reasons":
        return str(round(value))
    return str(stored_cell(name, value))


def _times_as_text(times_s: np.ndarray) -> list[str]:
    """Times never repeat, but their fractions do, and a whole number is formatted much faster than a float."""
    fractions_s, whole_s = np.modf(times_s)
    microseconds = np.rint(fractions_s * _MICROSECONDS_PER_S)
    if times_s.min() < 1 or times_s.max() > 2**32 or microseconds.max() == _MICROSECONDS_PER_S:
        return _readings_as_text("time_s", times_s)
    codes, different = pd.factorize(microseconds)
    endings = ["." + (f"{count:06.0f}".rstrip("0") or "0") for count in different.tolist()]
    return list(map("%d%s".__mod__, zip(whole_s.astype(int).tolist(), np.array(endings, object)[codes], strict=True)))
