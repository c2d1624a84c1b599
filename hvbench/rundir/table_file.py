"""Parsing the CSV files of a table. One may be half written, or may have been saved again by a spreadsheet."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hvbench.errors import UserError
from hvbench.rundir import tables
from hvbench.rundir.manifest import Launch
from hvbench.rundir.whole_lines import WholeLines, find_whole_lines

_LATEST_S = 2e11
_LARGEST = 1e24
_MAY_DIVERGE = (
    *("loss", "global_loss", "cross_entropy", "gradient_norm", "learning_rate", "loss_scale", "wmape"),
    *("dense_loss", "dense_wmape"),
)
# Excel saves numbers as it shows them: 1798351877.439569 as 1798351877, and 123456789012 as 1.23457E+11.
_ROUNDED_TIME = re.compile(rb"\d{10}[,\r]")
_ROUNDED_COUNTER = re.compile(rb",\d(\.\d{1,5})?E\+1\d[,\r\n]")

Columns = dict[str, pd.Series]


@dataclass(frozen=True)
class TableFile:
    path: Path
    table: tables.Table
    dtypes: dict[str, str]
    """The columns to read. One that an earlier release did not write comes back empty."""
    launch: Launch


class TableRows(NamedTuple):
    columns: Columns
    end_byte: int
    """The position just after the last line that was taken, or 0 while the header is unfinished."""


class JoinedRows(NamedTuple):
    """The rows of one or more files, file after file."""

    columns: Columns
    counts: list[int]
    """How many of the rows each file gave."""


def read_table_file(file: TableFile, start_byte: int = 0) -> TableRows:
    """The finished rows that start at `start_byte` or later."""
    if not file.path.is_file():
        raise UserError(f"{file.path} is not a regular file. Move it away to report on the rest.")
    try:
        lines = _checked_lines(file, start_byte)
        if not lines.header.strip():
            return TableRows({name: pd.Series(dtype=dtype) for name, dtype in file.dtypes.items()}, 0)
        frame = _parsed(_CsvStream([lines]), file.dtypes, skip_blank_lines=True)
        return TableRows(_checked_columns(frame, file.dtypes), lines.end_byte)
    except ValueError as error:
        raise UserError(
            f"{file.path} is damaged or was edited ({error}). "
            "Put the original back, or move it away to report on the rest."
        ) from None


def read_together(files: list[TableFile]) -> JoinedRows | None:
    """Several files of one table, parsed as one text, because starting the parser costs more than a small file.

    Returns None if the files differ in their headers or anything is amiss. `read_table_file` then reads each, and
    names a damaged one.
    """
    if not all(file.path.is_file() for file in files):
        return None
    dtypes = files[0].dtypes
    try:
        lines = [_checked_lines(file, start_byte=0) for file in files]
        if len({file_lines.header for file_lines in lines}) > 1:
            return None
        stream = _CsvStream(lines)
        frame = _parsed(stream, dtypes, skip_blank_lines=False)
        columns = _checked_columns(frame, dtypes)
    except ValueError:
        return None
    # The rows are shared out by counting lines, so each line must have given one.
    if not len(frame) == len(columns["time_s"]) == sum(stream.line_counts):
        return None
    return JoinedRows(columns, stream.line_counts)


class _CsvStream:
    """One header, and then the rows of several files. It is no `io` class, or pandas would decode and encode it."""

    def __init__(self, files: list[WholeLines]) -> None:
        self.line_counts = [0] * len(files)
        """How many lines each file gave. A lone file's are not counted."""
        self.has_spaces = any(map(_has_spaces_after_commas, files))
        self._files = files
        self._blocks = iter(self)

    def __iter__(self) -> Iterator[bytes]:
        yield self._files[0].header
        for number, lines in enumerate(self._files):
            for block in lines.blocks():
                if len(self._files) > 1:
                    self.line_counts[number] += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                yield block

    def read(self, size: int = -1) -> bytes:
        """The next block. pandas takes one of any size."""
        return next(self._blocks, b"")


def _has_spaces_after_commas(lines: WholeLines) -> bool:
    # The search for one byte is many times quicker than that for two, and mostly decides it.
    return b" " in lines.header or (b" " in lines.tail and b", " in lines.tail)


def _checked_lines(file: TableFile, start_byte: int) -> WholeLines:
    is_finished = file.launch.status in ("complete", "stopped")
    lines = find_whole_lines(file.path, start_byte=start_byte, is_finished=is_finished)
    # Only other tools' logs have times in whole seconds.
    if not file.launch.imported and _has_rounded_times(lines):
        raise ValueError("a spreadsheet has rounded its times to whole seconds")
    # Counters rise, so the last rows are the first to be rounded.
    if file.table.counters and b"E" in lines.tail and _ROUNDED_COUNTER.search(lines.tail + b"\n"):
        raise ValueError("a spreadsheet has rounded its counters to six digits")
    return lines


def _has_rounded_times(lines: WholeLines) -> bool:
    if not lines.header.removeprefix(codecs.BOM_UTF8).startswith(b"time_s,"):
        return False
    last_rows = lines.tail.partition(b"\n")[2]
    if not _ROUNDED_TIME.match(last_rows):
        return False
    return all(_ROUNDED_TIME.match(row) for row in last_rows.splitlines())


def _parsed(stream: _CsvStream, dtypes: dict[str, str], skip_blank_lines: bool) -> pd.DataFrame:
    return pd.read_csv(
        stream,
        usecols=lambda name: name in dtypes,
        dtype=dtypes,
        keep_default_na=False,
        na_values=["", "nan"],
        skipinitialspace=stream.has_spaces,  # Allowing for them makes the parser a third slower.
        skip_blank_lines=skip_blank_lines,
    )


def _checked_columns(frame: pd.DataFrame, dtypes: dict[str, str]) -> Columns:
    """Every wanted column, without the rows that have no time."""
    if "time_s" not in frame:
        raise ValueError("its first line must be the header, with time_s and commas between the names")
    if frame["time_s"].hasnans:
        frame = frame.dropna(subset="time_s")
    columns = {str(name): column for name, column in frame.items()}
    for name, dtype in dtypes.items():
        if name not in columns:
            columns[name] = pd.Series(np.nan, frame.index, dtype)
        elif name not in tables.TEXT_COLUMNS and name not in _MAY_DIVERGE:
            _require_in_range(name, columns[name].to_numpy())
    return columns


def _require_in_range(name: str, values: np.ndarray) -> None:
    limit = _LATEST_S if name.endswith("_s") else _LARGEST
    if np.fmax.reduce(values, initial=0) > limit or np.fmin.reduce(values, initial=0) < -limit:
        raise ValueError(f"{name} is out of range")
