"""Writing imported steps and samples as a launch's tables."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from hvbench.importers.capture import History, Record
from hvbench.importers.placement import Host
from hvbench.importers.series import Series
from hvbench.rundir import tables
from hvbench.rundir.layout import host_folder
from hvbench.rundir.tables import Row, Table, TableWriter
from hvbench.terminal import Progress

_ROWS_PER_WRITE = 10_000


def write_records(launch_folder: Path, history: History, hosts: list[Host], notes: list[str]) -> None:
    files: list[tuple[int, Table, Iterable[Row]]] = [
        (0, tables.STEPS, (_with_stored(row, "global_loss") | {"rank": 0} for row in history.steps)),
        (0, tables.EVALUATIONS, (_with_stored(row, "loss") for row in history.evaluations)),
    ]
    total = len(history.steps) + len(history.evaluations)
    for number, host in enumerate(hosts):
        parts = defaultdict(list)
        for (table, device), every in _by_device(host, notes).items():
            parts[table].append(_rows(table, device, every))
            total += sum(map(len, every))
        files += [(number, table, itertools.chain(*rows)) for table, rows in parts.items()]
    done = 0
    with Progress("Writing rows", total, every_s=5) as progress:
        for number, table, rows in files:
            folder, remaining = host_folder(launch_folder, number), iter(rows)
            folder.mkdir(parents=True, exist_ok=True)
            with closing(TableWriter(folder, table, "-rank-0" if table is tables.STEPS else "")) as writer:
                while batch := list(itertools.islice(remaining, _ROWS_PER_WRITE)):
                    writer.append(batch)
                    progress.update(done := done + len(batch))


def _with_stored(row: Record, loss_column: str) -> Record:
    return row | {loss_column: tables.stored_loss(row.get(loss_column))}


def _by_device(host: Host, notes: list[str]) -> dict[tuple[Table, str | int | None], list[Series]]:
    """Two tools' counters for the same time cannot be interleaved, so the one with more samples is kept."""
    kept = defaultdict[tuple[Table, str | int | None], list[Series]](list)
    found = [
        (c.path, key, series) for c, machine in host.seen for key, series in machine.samples.items() if len(series)
    ]
    for path, key, series in sorted(found, key=lambda item: -len(item[2])):
        start_s, end_s = series.time_s[[0, -1]]
        if key[0] is not tables.GPUS and any(start_s < o.time_s[-1] and o.time_s[0] < end_s for o in kept[key]):
            notes.append(f"{path}: Counters that another file has for the same host and time are left out.")
        else:
            kept[key].append(series)
    return kept


def _rows(table: Table, device: str | int | None, every: list[Series]) -> Iterator[Row]:
    """One device's rows from all its series, in order of time."""
    if table is tables.GPUS:
        rows = heapq.merge(*(series.rows() for series in every), key=lambda row: row["time_s"])
        yield from ({**row, "index": device} for row in rows)
        return
    end_s = None
    for series in sorted(every, key=lambda series: series.time_s[0]):
        if end_s is not None:
            yield {"time_s": float(end_s + series.time_s[0]) / 2, "name": device}  # The counters start again.
        yield from ({**row, "name": device} for row in series.rows())
        end_s = series.time_s[-1]
