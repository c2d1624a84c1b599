"""Following a run while it is written: each look reads only the lines that are new."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from hvbench.rundir import tables
from hvbench.rundir.reader import Run, read_run
from hvbench.rundir.table_file import TableFile, TableRows, read_table_file

_FIRST_TAIL_BYTES = 1 << 17
_TAIL_GROWTH = 4


@dataclass(frozen=True)
class Window:
    """How much of the end of each file to keep: its last `seconds`, and at least its last `rows`.

    The seconds count back from the file's own last row, so a rank or host that fell silent stays in view.
    """

    seconds: float = 0.0
    rows: int = 1

    def first_row(self, times_s: np.ndarray) -> int:
        """The index at which the window starts, in rows with these times."""
        if len(times_s) <= self.rows:
            return 0
        first_in_time = int(np.argmax(times_s >= times_s[-1] - self.seconds))
        return min(first_in_time, len(times_s) - self.rows)


class RunFollower:
    """Gives the end of a run again and again, at a cost that does not grow with the run.

    It finds new files and launches, and waits for a line that is half written. The tables in `kept_whole` are never
    cut to the window. With `skips_nothing`, each row is in at least one result: the first has the whole run, and
    each later one has all that is new, after the window of the result before.
    """

    def __init__(
        self,
        path: Path,
        window: Window,
        *,
        only: Collection[tables.Table] = tables.TABLES,
        kept_whole: Collection[tables.Table] = (),
        skips_nothing: bool = False,
    ) -> None:
        self._path = path
        self._window = window
        self._only = only
        self._kept_whole = kept_whole
        self._skips_nothing = skips_nothing
        self._files: dict[Path, _FollowedFile] = {}

    def read(self) -> Run:
        return read_run(self._path, only=self._only, read_file=self._read_file)

    def _read_file(self, file: TableFile) -> TableRows:
        if not file.path.is_file():
            return read_table_file(file)  # It says what is wrong.
        status = file.path.stat()
        followed = self._files.get(file.path)
        if followed is None or followed.inode != status.st_ino or followed.end_byte > status.st_size:
            followed = _FollowedFile(status.st_ino)  # The file is new, or was replaced.
            self._files[file.path] = followed

        if file.table in self._kept_whole:
            followed.read_on(file, status.st_size)
        elif self._skips_nothing:
            followed.cut_to(self._window)
            followed.read_on(file, status.st_size)
        else:
            followed.skip_to(self._window, file, status.st_size)
            followed.read_on(file, status.st_size)
            followed.cut_to(self._window)
        return TableRows(dict(followed.columns), followed.end_byte)


class _FollowedFile:
    """The rows that are kept of one file, and how far it has been read."""

    def __init__(self, inode: int) -> None:
        self.inode = inode
        self.end_byte = 0
        self.columns: dict[str, pd.Series] = {}

    def read_on(self, file: TableFile, size_bytes: int) -> None:
        """Adds the whole lines that were written since the last reading."""
        if self.columns and self.end_byte >= size_bytes:
            return
        new = read_table_file(file, self.end_byte)
        self.end_byte = new.end_byte
        if not self.columns or self.columns["time_s"].empty:
            self.columns = new.columns
        elif not new.columns["time_s"].empty:
            self.columns = {name: _joined(kept, new.columns[name]) for name, kept in self.columns.items()}

    def skip_to(self, window: Window, file: TableFile, size_bytes: int) -> None:
        """Where much is unread, reads ever longer ends of the file until one holds the window."""
        tail_bytes = _FIRST_TAIL_BYTES
        while size_bytes - tail_bytes > self.end_byte:
            tail = read_table_file(file, size_bytes - tail_bytes)
            begins_before_the_window = window.first_row(tail.columns["time_s"].to_numpy()) > 0
            if begins_before_the_window:
                self.columns = tail.columns
                self.end_byte = tail.end_byte
                return
            tail_bytes *= _TAIL_GROWTH

    def cut_to(self, window: Window) -> None:
        if not self.columns:
            return
        first_row = window.first_row(self.columns["time_s"].to_numpy())
        if first_row > 0:
            self.columns = {name: column.iloc[first_row:] for name, column in self.columns.items()}


def _joined(kept: pd.Series, new: pd.Series) -> pd.Series:
    if isinstance(kept.dtype, pd.CategoricalDtype):  # The two parts may know different texts.
        return pd.Series(np.concatenate([kept.to_numpy(object), new.to_numpy(object)]), dtype="category")
    return pd.Series(np.concatenate([kept.to_numpy(), new.to_numpy()]))
