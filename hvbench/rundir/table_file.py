"""Reading one CSV file of a table, which may be half written, or may have been saved again by a spreadsheet."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from hvbench.errors import UserError
from hvbench.rundir import tables
from hvbench.rundir.manifest import Launch

_MAX_LINE_BYTES = 1 << 16
_LATEST_S = 2e11
_LARGEST = 1e24
_MAY_DIVERGE = (
    *("loss", "global_loss", "cross_entropy", "gradient_norm", "learning_rate", "loss_scale", "wmape"),
    *("dense_loss", "dense_wmape"),
)
# Excel saves numbers as it shows them: 1798351877.439569 as 1798351877, and 123456789012 as 1.23457E+11.
_ROUNDED_TIME = re.compile(rb"\d{10}[,\r]")
_ROUNDED_COUNTER = re.compile(rb",\d(\.\d{1,5})?E\+1\d[,\r\n]")


def read_table_file(
    path: Path, table: tables.Table, dtypes: dict[str, str], launch: Launch, last_bytes: int | None
) -> dict[str, pd.Series]:
    """The columns named in `dtypes`. One that an earlier release did not write is empty."""
    if not path.is_file():
        raise UserError(f"{path} is not a regular file. Move it away to report on the rest.")
    with path.open("rb") as file:
        try:
            lines = _WholeLines(file, last_bytes, is_finished=launch.status in ("complete", "stopped"))
            if not lines.header.strip():
                return {name: pd.Series(dtype=dtype) for name, dtype in dtypes.items()}
            _refuse_rounded(lines, table, launch)
            frame = _parsed(lines, dtypes)
        except ValueError as error:
            raise UserError(
                f"{path} is damaged or was edited ({error}). "
                "Put the original back, or move it away to report on the rest."
            ) from None
    missing = {name: pd.Series(np.nan, frame.index, dtype) for name, dtype in dtypes.items() if name not in frame}
    return dict(frame.items()) | missing


def _parsed(lines: "_WholeLines", dtypes: dict[str, str]) -> pd.DataFrame:
    frame = pd.read_csv(
        io.BufferedReader(lines),
        usecols=lambda name: name in dtypes,
        dtype=dtypes,
        keep_default_na=False,
        na_values=["", "nan"],
        skipinitialspace=True,
    )
    if "time_s" not in frame:
        raise ValueError("its first line must be the header, with time_s and commas between the names")
    if frame["time_s"].hasnans:
        frame = frame.dropna(subset="time_s")
    for name in frame.columns.difference([*tables.TEXT_COLUMNS, *_MAY_DIVERGE]):
        limit = _LATEST_S if name.endswith("_s") else _LARGEST
        if max(frame[name].max(), -frame[name].min()) > limit:
            raise ValueError(f"{name} is out of range")
    return frame


def _refuse_rounded(lines: "_WholeLines", table: tables.Table, launch: Launch) -> None:
    """The last rows tell, because counters rise. Only other tools' logs have times in whole seconds."""
    if not launch.imported and lines.header.removeprefix(b"\xef\xbb\xbf").startswith(b"time_s,"):
        last_rows = lines.tail.splitlines()[1:]
        if last_rows and all(_ROUNDED_TIME.match(row) for row in last_rows):
            raise ValueError("a spreadsheet has rounded its times to whole seconds")
    if table.counters and _ROUNDED_COUNTER.search(lines.tail + b"\n"):
        raise ValueError("a spreadsheet has rounded its counters to six digits")


class _WholeLines(io.RawIOBase):
    """A table's header and rows, without the last line if its writer has not finished it."""

    def __init__(self, file: io.BufferedReader, last_bytes: int | None, is_finished: bool) -> None:
        self._file = file
        first_line = file.readline(_MAX_LINE_BYTES)
        if b"\r" in first_line.rstrip():
            raise ValueError("its lines end with carriage returns alone")
        if len(first_line) == _MAX_LINE_BYTES:
            raise ValueError(f"its header is longer than {_MAX_LINE_BYTES:,} bytes")
        self.header = first_line if first_line.endswith(b"\n") else b""
        self._pending = self.header
        size_bytes = file.seek(0, io.SEEK_END)
        tail_start = file.seek(max(0, size_bytes - _MAX_LINE_BYTES))
        self.tail = file.read(size_bytes - tail_start)
        # Editors and spreadsheets may leave out the last line's end. hvbench never writes a carriage return.
        unended = self.tail.rpartition(b"\n")[2]
        is_at_rest = is_finished or self.header.endswith(b"\r\n")
        if not (is_at_rest and _cell_count(unended) == _cell_count(self.header)):
            self.tail = self.tail.removesuffix(unended)
        self._end = tail_start + len(self.tail)
        file.seek(max(len(first_line), size_bytes - (last_bytes or size_bytes), 1) - 1)
        file.readline(_MAX_LINE_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        content = self._pending or self._file.read(max(0, min(len(buffer), self._end - self._file.tell())))
        self._pending = content[len(buffer) :]
        content = content[: len(buffer)]
        buffer[: len(content)] = content
        return len(content)


def _cell_count(line: bytes) -> int:
    try:
        return len(next(csv.reader([line.decode(errors="replace")], strict=True)))
    except csv.Error:
        return 0
