"""Joining the files of every launch and host into one frame for each table."""

import contextlib
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hvbench.host.hardware import usable_cores
from hvbench.rundir import tables
from hvbench.rundir.layout import RunDirectory, host_folder
from hvbench.rundir.manifest import Launch
from hvbench.rundir.table_file import JoinedRows, TableFile, TableRows, read_table_file, read_together

_MAX_PARSERS = 4
_TABLES_AT_ONCE = 2
_BATCH_BYTES = 16_000_000

FileReader = Callable[[TableFile], TableRows]


class _HostFolder(NamedTuple):
    path: Path
    file_names: list[str]
    launch_number: int
    host_code: int
    """The host's place among the hosts of all launches."""


class _FoundFile(NamedTuple):
    file: TableFile
    folder: _HostFolder


def read_frames(
    directory: RunDirectory,
    launches: dict[int, Launch],
    *,
    only: Collection[tables.Table],
    leave_out: Collection[str],
    read_file: FileReader | None,
) -> dict[str, pd.DataFrame]:
    """Every table by its name, with the columns `launch` and `host` added. A table that is not in `only` is empty.

    Events are in order of launch and time. Samples are in order of host and key, and then as they were written.
    """
    host_names = list(dict.fromkeys(host.name for launch in launches.values() for host in launch.hosts))
    folders = _host_folders(directory, launches, host_names)

    def frame_of(table: tables.Table, pool: ThreadPoolExecutor) -> pd.DataFrame:
        dtypes = _dtypes(table, leave_out)
        found = _files_of(table, dtypes, folders, launches) if table in only else []
        parts = _read_files([file for file, _ in found], read_file, pool)
        counts = [count for part in parts for count in part.counts]
        launch_numbers = np.array([folder.launch_number for _, folder in found], np.int32)
        host_codes = np.array([folder.host_code for _, folder in found], np.int32)
        # One column at a time, so that a day's samples are never in memory twice.
        columns = {name: _joined([part.columns.pop(name) for part in parts], dtype) for name, dtype in dtypes.items()}
        columns["launch"] = np.repeat(launch_numbers, counts)
        columns["host"] = pd.Categorical.from_codes(np.repeat(host_codes, counts), host_names)
        return _sorted_frame(table, columns)

    # One table's files are parsed while the table before is joined and sorted.
    parser_count = min(_MAX_PARSERS, max(1, int(usable_cores())))
    with ThreadPoolExecutor(parser_count) as parsers, ThreadPoolExecutor(_TABLES_AT_ONCE) as joiners:
        frames = joiners.map(lambda table: frame_of(table, parsers), tables.TABLES)
        return {table.name: frame for table, frame in zip(tables.TABLES, frames, strict=True)}


def sort_codes(column: pd.Series) -> np.ndarray:
    """Numbers that are equal where the column's values are, also where those are missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy()
    return column.fillna(-1).to_numpy()


def _host_folders(directory: RunDirectory, launches: dict[int, Launch], host_names: list[str]) -> list[_HostFolder]:
    code_of = {name: code for code, name in enumerate(host_names)}
    folders = []
    for launch_number, launch in launches.items():
        for host_number, host in enumerate(launch.hosts):
            path = host_folder(directory.launch(launch_number), host_number)
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                file_names = sorted(file.name for file in path.iterdir())
                folders.append(_HostFolder(path, file_names, launch_number, code_of[host.name]))
    return folders


def _dtypes(table: tables.Table, leave_out: Collection[str]) -> dict[str, str]:
    wanted = [column for column in table.columns if column not in leave_out]
    return {column: "category" if column in tables.TEXT_COLUMNS else "float64" for column in wanted}


def _files_of(
    table: tables.Table, dtypes: dict[str, str], folders: list[_HostFolder], launches: dict[int, Launch]
) -> list[_FoundFile]:
    found = []
    for folder in folders:
        for name in folder.file_names:
            if name.startswith(table.name) and name.endswith(".csv"):
                file = TableFile(folder.path / name, table, dtypes, launches[folder.launch_number])
                found.append(_FoundFile(file, folder))
    return found


def _read_files(files: list[TableFile], read_file: FileReader | None, pool: ThreadPoolExecutor) -> list[JoinedRows]:
    def read_batch(batch: list[TableFile]) -> list[JoinedRows]:
        together = read_together(batch) if len(batch) > 1 else None
        if together is not None:
            return [together]
        each = [(read_file or read_table_file)(file).columns for file in batch]
        return [JoinedRows(columns, [len(columns["time_s"])]) for columns in each]

    batches = _batches(files) if read_file is None else [[file] for file in files]
    return [part for parts in pool.map(read_batch, batches) for part in parts]


def _batches(files: list[TableFile]) -> list[list[TableFile]]:
    """The files in order, with small ones grouped."""
    batches: list[list[TableFile]] = []
    room_bytes = 0
    for file in files:
        size_bytes = file.path.stat().st_size if file.path.is_file() else 0
        if size_bytes >= room_bytes:
            batches.append([])
            room_bytes = _BATCH_BYTES
        batches[-1].append(file)
        room_bytes -= size_bytes
    return batches


def _joined(parts: list[pd.Series], dtype: str) -> np.ndarray | pd.Categorical:
    if dtype != "category":
        return np.concatenate([np.zeros(0), *parts])
    if not parts:
        return pd.Categorical([])
    # pandas makes numbers of a file's texts if all look like numbers.
    texts = [part.cat.rename_categories(part.cat.categories.astype(str).astype(object)) for part in parts]
    return pd.api.types.union_categoricals(texts, sort_categories=True)


def _sorted_frame(table: tables.Table, columns: dict[str, np.ndarray | pd.Categorical]) -> pd.DataFrame:
    """The columns as a frame in the table's order. They are taken out of `columns`, to free their memory early."""
    if table.kind is tables.Kind.EVENTS:
        minor_to_major = ["time_s", "launch"]
    elif table.key:
        minor_to_major = [table.key, "host"]
    else:
        minor_to_major = ["host"]
    order = np.lexsort([sort_codes(pd.Series(columns[name], copy=False)) for name in minor_to_major])
    if (np.diff(order) == 1).all():
        return pd.DataFrame(columns, copy=False)
    return pd.DataFrame({name: columns.pop(name)[order] for name in list(columns)}, copy=False)
