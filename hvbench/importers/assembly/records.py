"""Writing imported steps and samples as a launch's tables."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from hvbench.importers.assembly.placement import Host
from hvbench.importers.capture import INPUT_BY_RANK, Device, History, RankSteps, Record
from hvbench.importers.series import Series
from hvbench.rundir import tables
from hvbench.rundir.bulk_writer import SampleBlock, append_samples
from hvbench.rundir.layout import host_folder
from hvbench.rundir.lines import TimeAtLine, append_totals
from hvbench.rundir.manifest import Launch, RankFacts
from hvbench.rundir.tables import TableWriter
from hvbench.terminal import Progress

_ROWS_PER_WRITE = 50_000
# A write formats each different reading once, so a larger one has less to do for each row.
_SAMPLES_PER_WRITE = 250_000


def write_records(
    launch_folder: Path, history: History, hosts: list[Host], ranks: list[RankFacts], notes: list[str]
) -> None:
    series_by_host = [_series_by_device(host, notes) for host in hosts]
    writers = _ranks_with_steps(history, ranks)
    total = max(1, len(writers)) * len(history.steps) + len(history.evaluations)
    for by_device in series_by_host:
        total += sum(len(series) for every in by_device.values() for series in every)

    def write_all() -> Iterator[int]:
        for rank in writers:
            rows = [_as_of_rank(row, rank.rank) for row in history.steps]
            yield from _write_steps(host_folder(launch_folder, rank.host), rows, rank.rank)
        if not writers:
            yield from _write_steps(host_folder(launch_folder, 0), history.steps, rank=0)
        yield from _write_evaluations(host_folder(launch_folder, 0), history)
        for number, by_device in enumerate(series_by_host):
            yield from _write_samples(host_folder(launch_folder, number), by_device)

    done = 0
    with Progress("Writing rows", total, every_s=5) as progress:
        for written in write_all():
            done += written
            progress.update(done)


def write_rank_steps(launch_folder: Path, rank_steps: RankSteps, launch: Launch) -> None:
    frame = rank_steps.frame.sort_values("step").astype(float)
    frame["time_s"] += launch.started_s - frame["time_s"].min()
    with Progress("Writing ranks", frame["rank"].nunique(), every_s=5) as progress:
        for done, (_, rows) in enumerate(frame.groupby("rank")):
            progress.update(done)
            rank = launch.ranks[int(rows["rank"].iloc[0])]
            folder = host_folder(launch_folder, rank.host)
            folder.mkdir(parents=True, exist_ok=True)
            columns = {name: rows[name].to_numpy() for name in rows}
            append_samples(folder, tables.STEPS, SampleBlock(None, columns), f"-rank-{rank.rank}")
            if rank_steps.loader_line:
                line = TimeAtLine(phase="input", location=rank_steps.loader_line, seconds=rows["input_s"].sum())
                append_totals(folder, rank.rank, launch.started_s, [line])


def _series_by_device(host: Host, notes: list[str]) -> dict[Device, list[Series]]:
    """The series to write. Two tools' counters for the same time cannot be interleaved, so the longer one is kept."""
    found = []
    for capture, machine in host.views:
        found += [(series, device, capture.path) for device, series in machine.samples.items() if len(series)]
    kept: dict[Device, list[Series]] = defaultdict(list)
    for series, device, path in sorted(found, key=lambda item: -len(item[0])):
        if device.table is not tables.GPUS and any(_overlap(series, other) for other in kept[device]):
            notes.append(f"{path}: Counters that another file has for the same host and time are left out.")
        else:
            kept[device].append(series)
    return kept


def _overlap(one: Series, other: Series) -> bool:
    return bool(one.time_s[0] < other.time_s[-1] and other.time_s[0] < one.time_s[-1])


def _ranks_with_steps(history: History, ranks: list[RankFacts]) -> list[RankFacts]:
    """The ranks whose own waits for data are known. With none, the steps are written as rank 0's."""
    numbers = {number for row in history.steps for number in row.get(INPUT_BY_RANK, ())}
    if 0 not in numbers or max(numbers) >= len(ranks):
        return []
    return [ranks[number] for number in sorted(numbers)]


def _as_of_rank(row: Record, rank: int) -> Record:
    if INPUT_BY_RANK not in row:
        return row
    return row | {"input_s": row[INPUT_BY_RANK].get(rank)}


def _write_steps(folder: Path, steps: list[Record], rank: int) -> Iterator[int]:
    """Yields the number of rows in each write."""
    folder.mkdir(parents=True, exist_ok=True)
    with closing(TableWriter(folder, tables.STEPS, f"-rank-{rank}")) as writer:
        for start in range(0, len(steps), _ROWS_PER_WRITE):
            rows = steps[start : start + _ROWS_PER_WRITE]
            writer.append(_with_stored_loss(row, "global_loss") | {"rank": rank} for row in rows)
            yield len(rows)


def _write_evaluations(folder: Path, history: History) -> Iterator[int]:
    folder.mkdir(parents=True, exist_ok=True)
    with closing(TableWriter(folder, tables.EVALUATIONS)) as writer:
        writer.append(_with_stored_loss(row, "loss") for row in history.evaluations)
        yield len(history.evaluations)


def _with_stored_loss(row: Record, column: str) -> Record:
    return row | {column: tables.stored_loss(row.get(column))}


def _write_samples(folder: Path, by_device: dict[Device, list[Series]]) -> Iterator[int]:
    """Writes one host's samples, device after device. Yields the number of rows in each write."""
    for device, every in by_device.items():
        folder.mkdir(parents=True, exist_ok=True)
        names = ("time_s", *dict.fromkeys(column for series in every for column in series.columns))
        matrix = _in_order_of_time(every, names, marks_gaps=device.table is not tables.GPUS)
        for start in range(0, len(matrix), _SAMPLES_PER_WRITE):
            rows = matrix[start : start + _SAMPLES_PER_WRITE]
            append_samples(folder, device.table, SampleBlock(device.key, dict(zip(names, rows.T, strict=True))))
            yield len(rows)


def _in_order_of_time(every: list[Series], names: tuple[str, ...], marks_gaps: bool) -> np.ndarray:
    """One device's series as one matrix with these columns.

    Each series starts its counters at 0. With `marks_gaps`, a row with only a time stands between two series.
    """
    if len(every) == 1:
        return every[0].matrix
    parts = []
    if marks_gaps:
        every = sorted(every, key=lambda series: series.time_s[0])
    for number, series in enumerate(every):
        if marks_gaps and number > 0:
            gap = np.full((1, len(names)), np.nan)
            gap[0, 0] = (every[number - 1].time_s[-1] + series.time_s[0]) / 2
            parts.append(gap)
        part = np.full((len(series), len(names)), np.nan)
        part[:, [names.index(column) for column in ("time_s", *series.columns)]] = series.matrix
        parts.append(part)
    matrix = np.concatenate(parts)
    return matrix[np.argsort(matrix[:, 0], kind="stable")]
