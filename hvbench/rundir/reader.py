"""A run directory as pandas tables, whether the run is finished, running or was killed."""

import itertools
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from hvbench.config.run import RunConfig
from hvbench.config.stored import read_stored
from hvbench.errors import UserError
from hvbench.host.hardware import kernel_id, usable_cores
from hvbench.rundir import tables
from hvbench.rundir.layout import RunDirectory, host_folder
from hvbench.rundir.lock import is_locked
from hvbench.rundir.manifest import Launch, read_launches
from hvbench.rundir.step_rows import with_global_loss, without_pauses
from hvbench.rundir.table_file import read_table_file

# Another machine's lock may not show here, so records this fresh also mean that the run is alive.
_FRESH_S = 60.0
_MAX_READERS = 4

Series = dict[tuple[str, object], pd.DataFrame]


@dataclass(frozen=True)
class Run:
    path: Path
    launches: dict[int, Launch]
    """Each with its real `status` and `ended_s`, also where it was killed before it could write them."""
    config: RunConfig | None
    """The last launch's training config. None if it stores none, or if this version cannot read its steps or batch."""
    frames: dict[str, pd.DataFrame]
    """By table name, with the columns `launch` and `host` added. Steps that were redone after a resume count once."""
    _series: dict[str, Series] = field(default_factory=dict)

    def __getitem__(self, table: tables.Table) -> pd.DataFrame:
        return self.frames[table.name]

    @property
    def last(self) -> Launch:
        return self.launches[max(self.launches)]

    def series(self, table: tables.Table) -> Series:
        """A table of samples by (host, key), each part in order of time. The key is None in a table without one."""
        if table.name not in self._series:
            frame, columns = self[table], ["host", *filter(None, [table.key])]
            changes = np.any([np.diff(_codes(frame[column])) != 0 for column in columns], axis=0)
            edges = [0, *np.flatnonzero(changes) + 1, len(frame)] if len(frame) else []
            parts = (frame.iloc[start:stop] for start, stop in itertools.pairwise(edges))
            self._series[table.name] = {
                (part["host"].iloc[0], part[table.key].iloc[0] if table.key else None): part for part in parts
            }
        return self._series[table.name]

    def samples(self, table: tables.Table, host: str, key: object = None) -> pd.DataFrame:
        return self.series(table).get((host, key), self[table].iloc[:0])


def read_run(
    path: Path,
    *,
    only: Collection[tables.Table] = tables.TABLES,
    leave_out: Collection[str] = (),
    last_bytes: int | None = None,
) -> Run:
    """To save time and memory: `only` some tables, `leave_out` some columns, or just the `last_bytes` of each file."""
    directory = RunDirectory(path)
    alive = is_locked(directory)
    launches = read_launches(directory)
    with ThreadPoolExecutor(min(_MAX_READERS, max(1, int(usable_cores())))) as pool:
        reader = _TableReader(directory, launches, leave_out, last_bytes, pool)
        frames = {table.name: reader.read(table, table in only) for table in tables.TABLES}
    for number, launch in launches.items():
        if launch.ended_s is None:
            launch.ended_s = _last_record_s(frames, number, launch)
            unseen = alive is None or launch.hosts[0].kernel_id != kernel_id()
            running = alive or (unseen and time.time() - launch.ended_s < _FRESH_S)
            if not (running and number == max(launches)):
                launch.status, launch.message = "failed", "The job was killed, or its host went down."
        _require_sound_steps(frames[tables.STEPS.name], number, launch, directory)
        # A step's row has the step's own number; an evaluation's or a save's has the count of steps done.
        for table, first_redone in ((tables.STEPS, 0), (tables.EVALUATIONS, 1), (tables.SAVES, 1)):
            frame = frames[table.name]
            redone = (frame["launch"] < number) & (frame["step"] >= launch.start_step + first_redone)
            frames[table.name] = frame[~redone] if redone.any() else frame
    steps = with_global_loss(frames[tables.STEPS.name])
    frames[tables.STEPS.name] = without_pauses(steps, frames[tables.EVALUATIONS.name], frames[tables.SAVES.name])
    last = launches[max(launches)]
    if not last.has_training_config:
        return Run(path, launches, None, frames)
    stored = read_stored(last.config)
    if stored.note:
        last.notes.append(stored.note)
    return Run(path, launches, stored.config, frames)


def _require_sound_steps(steps: pd.DataFrame, number: int, launch: Launch, directory: RunDirectory) -> None:
    own = steps.loc[steps["launch"] == number, ["step", "rank"]]
    fits = own["rank"].between(0, max(1, len(launch.ranks)) - 1) & own["step"].notna() & ~own.duplicated()
    if not fits.all():
        step, rank = own[~fits].iloc[0]
        raise UserError(
            f"The steps in {directory.launch(number)} are damaged or were edited: step {step:.0f} of rank {rank:.0f} "
            "is there twice, or cannot be."
        )


def _last_record_s(frames: dict[str, pd.DataFrame], number: int, launch: Launch) -> float:
    ends_s = [launch.started_s]
    for frame in frames.values():
        own = (frame["time_s"] + frame.get("step_s", frame.get("duration_s", 0)))[frame["launch"] == number]
        if own.notna().any():
            ends_s.append(own.max())
    return float(max(ends_s))


def _codes(column: pd.Series) -> np.ndarray:
    return (column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column.fillna(-1)).to_numpy()


@dataclass(frozen=True)
class _TableReader:
    directory: RunDirectory
    launches: dict[int, Launch]
    leave_out: Collection[str]
    last_bytes: int | None
    pool: ThreadPoolExecutor

    def read(self, table: tables.Table, wanted: bool) -> pd.DataFrame:
        dtypes = {c: "category" if c in tables.TEXT_COLUMNS else "float64" for c in table.columns}
        dtypes = {column: dtype for column, dtype in dtypes.items() if column not in self.leave_out}
        names = list(dict.fromkeys(host.name for launch in self.launches.values() for host in launch.hosts))
        files = [
            (file, number, names.index(host.name))
            for number, launch in self.launches.items()
            for host_number, host in enumerate(launch.hosts)
            for file in sorted(host_folder(self.directory.launch(number), host_number).glob(f"{table.name}*.csv"))
            if wanted
        ]

        def read_file(found: tuple[Path, int, int]) -> dict[str, pd.Series]:
            file, launch_number, _ = found
            return read_table_file(file, table, dtypes, self.launches[launch_number], self.last_bytes)

        parts = list(self.pool.map(read_file, files))
        lengths = [len(part["time_s"]) for part in parts]
        labels = {
            "launch": np.repeat(np.array([number for _, number, _ in files], np.int32), lengths),
            "host": pd.Categorical.from_codes(np.repeat(np.array([h for *_, h in files], np.int16), lengths), names),
        }
        # One column at a time, so that a day's samples are never in memory twice.
        columns = {name: _joined([part.pop(name) for part in parts], dtype) for name, dtype in dtypes.items()} | labels
        by = ["time_s", "launch"] if table.kind is tables.Kind.EVENTS else [*filter(None, [table.key]), "host"]
        order = np.lexsort([_codes(pd.Series(columns[name], copy=False)) for name in by])
        return pd.DataFrame({name: columns.pop(name)[order] for name in list(columns)}, copy=False)


def _joined(parts: list[pd.Series], dtype: str) -> np.ndarray | pd.Categorical:
    if dtype != "category":
        return np.concatenate([np.zeros(0), *parts])
    texts = [part.cat.set_categories(part.cat.categories.astype(object)) for part in parts]
    return pd.api.types.union_categoricals(texts) if texts else pd.Categorical([])
