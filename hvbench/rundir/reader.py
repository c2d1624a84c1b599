"""A run directory as pandas tables, whether the run is finished, running or was killed."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from hvbench.config.run import RunConfig
from hvbench.config.stored import read_stored
from hvbench.errors import UserError
from hvbench.host.hardware import kernel_id
from hvbench.rundir import tables
from hvbench.rundir.frames import FileReader, read_frames
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.lines import TimeAtLine, read_lines
from hvbench.rundir.lock import is_locked
from hvbench.rundir.manifest import Launch, read_launches
from hvbench.rundir.samples import Device, SampleArrays, rows_by_device
from hvbench.rundir.step_rows import longest_pauses, with_global_loss, without_pauses

# Another machine's lock may not show here, so records this fresh also mean that the run is alive.
_FRESH_S = 60.0

SeriesByDevice = dict[Device, pd.DataFrame]
"""A series is the samples of one device or process in order of time. These are by the host's name and the key."""


@dataclass(frozen=True)
class Run:
    path: Path
    launches: dict[int, Launch]
    """Each launch has its real `status` and `ended_s`, also if it was killed before it could write them."""
    config: RunConfig | None
    """The last launch's training config. None if it stores none, or if this version cannot read its steps or batch."""
    frames: dict[str, pd.DataFrame]
    """The tables by name, with the columns `launch` and `host` added. A step that a resume did again counts once."""
    lines: dict[int, list[TimeAtLine]] = field(default_factory=dict)
    """For each rank of the last launch, where in the user's code its time went. A follower does not read them."""
    _series: dict[str, SeriesByDevice] = field(default_factory=dict)
    _arrays: dict[str, dict[Device, SampleArrays]] = field(default_factory=dict)

    def __getitem__(self, table: tables.Table) -> pd.DataFrame:
        return self.frames[table.name]

    @property
    def last(self) -> Launch:
        return self.launches[max(self.launches)]

    def series(self, table: tables.Table) -> SeriesByDevice:
        """A table of samples, split by host and key. The key is None in a table without one."""
        if table.name not in self._series:
            by_device = self.arrays_by_device(table)
            self._series[table.name] = {device: samples.to_frame() for device, samples in by_device.items()}
        return self._series[table.name]

    def samples(self, table: tables.Table, host: str, key: object = None) -> pd.DataFrame:
        """The samples of one device or process. The frame is empty if there are none."""
        samples = self.series(table).get((host, key))
        return self[table].iloc[:0] if samples is None else samples

    def arrays_by_device(self, table: tables.Table) -> dict[Device, SampleArrays]:
        """The same as `series`, as arrays. These are much quicker where there are many devices."""
        if table.name not in self._arrays:
            whole = SampleArrays(self[table])
            rows = rows_by_device(self[table], table.key)
            self._arrays[table.name] = {device: whole.of_rows(rows[device]) for device in rows}
        return self._arrays[table.name]

    def arrays(self, table: tables.Table, host: str, key: object = None) -> SampleArrays:
        """The same as `samples`, as arrays."""
        samples = self.arrays_by_device(table).get((host, key))
        return SampleArrays(self[table]).of_rows(slice(0, 0)) if samples is None else samples


def read_run(
    path: Path,
    *,
    only: Collection[tables.Table] = tables.TABLES,
    leave_out: Collection[str] = (),
    read_file: FileReader | None = None,
) -> Run:
    """Reads a run directory. To save time and memory, read `only` some tables, or `leave_out` some columns.

    A follower of a growing run gives its own `read_file`, which then reads each file in place of `read_table_file`.
    """
    directory = RunDirectory(path)
    locked = is_locked(directory)
    launches = read_launches(directory)
    frames = read_frames(directory, launches, only=only, leave_out=leave_out, read_file=read_file)
    for number, launch in launches.items():
        if launch.ended_s is None:
            launch.ended_s = _last_record_s(frames, number, launch)
            if number != max(launches) or not _is_running(launch, launch.ended_s, locked):
                launch.status = "failed"
                launch.message = "The job was killed, or its host went down."
        _require_sound_steps(frames[tables.STEPS.name], number, launch, directory)
        _drop_redone_rows(frames, number, launch)
        if launch.program:
            _drop_samples_of_the_launcher(frames, number)
    for table in (tables.EVALUATIONS, tables.SAVES):
        frames[table.name] = longest_pauses(frames[table.name])
    steps = with_global_loss(frames[tables.STEPS.name])
    frames[tables.STEPS.name] = without_pauses(steps, frames[tables.EVALUATIONS.name], frames[tables.SAVES.name])

    last = launches[max(launches)]
    if not last.has_training_config:
        lines = {} if read_file else read_lines(directory.launch(max(launches)), last)
        return Run(path, launches, None, frames, lines)
    stored = read_stored(last.config)
    if stored.note:
        last.notes.append(stored.note)
    return Run(path, launches, stored.config, frames)


def _is_running(launch: Launch, last_record_s: float, locked: bool | None) -> bool:
    if locked:
        return True
    lock_would_show = locked is not None and launch.hosts[0].kernel_id == kernel_id()
    return not lock_would_show and time.time() - last_record_s < _FRESH_S


def _last_record_s(frames: dict[str, pd.DataFrame], number: int, launch: Launch) -> float:
    """When the last thing that a launch recorded ended."""
    latest_s = launch.started_s
    for frame in frames.values():
        lengths_s = frame.get("step_s", frame.get("duration_s", 0))
        ends_s = (frame["time_s"] + lengths_s)[frame["launch"] == number]
        if ends_s.notna().any():
            latest_s = max(latest_s, float(ends_s.max()))
    return latest_s


def _require_sound_steps(steps: pd.DataFrame, number: int, launch: Launch, directory: RunDirectory) -> None:
    rows = steps.loc[steps["launch"] == number, ["step", "rank"]]
    last_rank = max(1, len(launch.ranks)) - 1
    is_sound = rows["rank"].between(0, last_rank) & rows["step"].notna() & ~rows.duplicated()
    if not is_sound.all():
        step, rank = rows[~is_sound].iloc[0]
        raise UserError(
            f"The steps in {directory.launch(number)} are damaged or were edited: step {step:.0f} of rank {rank:.0f} "
            "is there twice, or cannot be."
        )


def _drop_samples_of_the_launcher(frames: dict[str, pd.DataFrame], number: int) -> None:
    """Until the ranks are known, the whole command is sampled as rank 0. Only a real rank has `allowed_cores`."""
    samples = frames[tables.PROCESSES.name]
    is_of_launcher = (samples["launch"] == number) & samples["allowed_cores"].isna()
    if is_of_launcher.any():
        frames[tables.PROCESSES.name] = samples[~is_of_launcher].reset_index(drop=True)


def _drop_redone_rows(frames: dict[str, pd.DataFrame], number: int, launch: Launch) -> None:
    """Takes out what earlier launches recorded after the checkpoint from which this launch went on."""
    # A step's row has the step's own number; an evaluation's or a save's has the count of steps done.
    first_redone = {
        tables.STEPS: launch.start_step,
        tables.EVALUATIONS: launch.start_step + 1,
        tables.SAVES: launch.start_step + 1,
    }
    for table, first_step in first_redone.items():
        frame = frames[table.name]
        is_redone = (frame["launch"] < number) & (frame["step"] >= first_step)
        if is_redone.any():
            frames[table.name] = frame[~is_redone]
