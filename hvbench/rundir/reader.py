"""A run directory as pandas tables, whether the run is finished, running or was killed."""

import io
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from hvbench.config.load import validate
from hvbench.config.run import RunConfig
from hvbench.errors import UserError
from hvbench.hardware import kernel_id
from hvbench.rundir import tables
from hvbench.rundir.layout import RunDirectory, host_folder
from hvbench.rundir.lock import is_locked
from hvbench.rundir.manifest import Launch, read_launches

# Another machine's lock may not show here, so records this fresh also mean that the run is alive.
_FRESH_S = 60.0


@dataclass(frozen=True)
class Run:
    path: Path
    launches: dict[int, Launch]
    """Each with its real `status` and `ended_s`, also where it was killed before it could write them."""
    config: RunConfig
    frames: dict[str, pd.DataFrame]
    """By table name, with the columns `launch` and `host` added. Steps that were redone after a resume count once."""

    def __getitem__(self, table: tables.Table) -> pd.DataFrame:
        return self.frames[table.name]

    @property
    def last(self) -> Launch:
        return self.launches[max(self.launches)]


def read_run(path: Path) -> Run:
    directory = RunDirectory(path)
    alive = is_locked(directory)
    launches = read_launches(directory)
    frames = {table.name: _read_table(directory, launches, table) for table in tables.TABLES}
    for number, launch in launches.items():
        if launch.ended_s is None:
            launch.ended_s = _last_record_s(frames, number, launch)
            unseen = alive is None or launch.hosts[0].kernel_id != kernel_id()
            running = alive or (unseen and time.time() - launch.ended_s < _FRESH_S)
            if not (running and number == max(launches)):
                launch.status, launch.message = "failed", "The job was killed, or its host went down."
        # A step's row has the step's own number; an evaluation's or a save's has the count of steps done.
        for table, first_redone in ((tables.STEPS, 0), (tables.EVALUATIONS, 1), (tables.SAVES, 1)):
            frame = frames[table.name]
            redone = (frame["launch"] < number) & (frame["step"] >= launch.start_step + first_redone)
            frames[table.name] = frame[~redone]
    return Run(path, launches, validate(launches[max(launches)].config), frames)


def _last_record_s(frames: dict[str, pd.DataFrame], number: int, launch: Launch) -> float:
    ends_s = [launch.started_s]
    for frame in frames.values():
        own = frame[frame["launch"] == number]
        if len(own):
            ends_s.append((own["time_s"] + own.get("step_s", own.get("duration_s", 0))).max())
    return float(max(ends_s))


def _read_table(directory: RunDirectory, launches: dict[int, Launch], table: tables.Table) -> pd.DataFrame:
    parts = [
        _read_file(file, table).assign(launch=number, host=host.name)
        for number, launch in launches.items()
        for host_number, host in enumerate(launch.hosts)
        for file in sorted(host_folder(directory.launch(number), host_number).glob(f"{table.name}*.csv"))
    ]
    filled = [part for part in parts if len(part)]
    if not filled:
        return _empty(table).assign(launch=0, host="")
    return pd.concat(filled, ignore_index=True).sort_values(["launch", "time_s"], kind="stable", ignore_index=True)


def _dtypes(table: tables.Table) -> dict[str, type]:
    return {column: object if column in tables.TEXT_COLUMNS else float for column in table.columns}


def _empty(table: tables.Table) -> pd.DataFrame:
    return pd.DataFrame(columns=list(table.columns)).astype(_dtypes(table))


def _read_file(path: Path, table: tables.Table) -> pd.DataFrame:
    content = path.read_bytes()
    whole_lines = content[: content.rfind(b"\n") + 1]
    if not whole_lines.strip():
        return _empty(table)
    try:
        frame = pd.read_csv(io.BytesIO(whole_lines), dtype=_dtypes(table), keep_default_na=False, na_values=["", "nan"])
        return frame.dropna(subset="time_s").reindex(columns=list(table.columns))
    except (ValueError, KeyError) as error:
        raise UserError(f"{path} is damaged or was edited ({error}). Move it away to report on the rest.") from None
