"""What the formats of nvidia-smi and dcgmi share: sorting the samples of GPUs by the hosts that they come from."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, Gpu, Machine
from hvbench.importers.options import Options
from hvbench.importers.parsing.gpu_hosts import Track, are_of_several_hosts, grouped_by_host
from hvbench.importers.parsing.local_time import SteadyClock
from hvbench.importers.parsing.notes import uneven_notes
from hvbench.importers.parsing.origins import Origin
from hvbench.importers.series import Readings, Series
from hvbench.importers.source import NothingUsable, Source
from hvbench.rundir import tables
from hvbench.rundir.manifest import GpuFacts, HostFacts

Columns = tuple[str, ...]
COLUMNS = (
    "utilization_pct",
    "memory_activity_pct",
    "memory_used_bytes",
    "power_w",
    "temperature_c",
    "sm_clock_mhz",
    "memory_clock_mhz",
    "throttle_reasons",
)
_MAX_SNAPSHOTS = 256
_MAX_TRACKS = 4096
# Below this many samples, looking for a way to add them at once costs more than it saves.
_FEWEST_AT_ONCE = 256


class SeenGpu(NamedTuple):
    """A GPU as a row shows it."""

    origin: Origin
    number: int
    """Its index on its host."""
    gpu: Gpu


@dataclass(frozen=True)
class Samples:
    """Many samples, in the order of the file. Each array has a row for each."""

    devices: list[SeenGpu]
    device_codes: np.ndarray
    """Places in `devices`."""
    local_s: np.ndarray
    """NaN for a sample without a time."""
    readings: np.ndarray
    """In the order of the log's columns."""
    follows_heading: np.ndarray
    """Whether the sample is its writer's first after a header."""

    def __len__(self) -> int:
        return len(self.device_codes)

    def __getitem__(self, rows: slice) -> "Samples":
        return Samples(
            devices=self.devices,
            device_codes=self.device_codes[rows],
            local_s=self.local_s[rows],
            readings=self.readings[rows],
            follows_heading=self.follows_heading[rows],
        )


@dataclass
class _Writer:
    """What is known of one rank or host that writes to the file."""

    tracks: list[Track] = field(default_factory=list)
    """The track that got the last sample comes first."""
    sampled_since_heading: set[int] = field(default_factory=set)

    def tracks_that_fit(self, device: SeenGpu) -> list[Track]:
        return [track for track in self.tracks if track.can_have(device.origin.host_name, device.number, device.gpu)]

    def move_to_front(self, track: Track) -> None:
        if track is not self.tracks[0]:
            self.tracks.remove(track)
            self.tracks.insert(0, track)


class _Continuation(NamedTuple):
    """The rows of some samples that go on with a GPU's series."""

    device: SeenGpu
    track: Track
    rows: np.ndarray


class GpuLog:
    def __init__(self, source: Source, options: Options, tool: str = "nvidia-smi", columns: Columns = COLUMNS) -> None:
        self.uneven_lines = 0
        self._tool = tool
        self._columns = columns
        self._source = source
        self._options = options
        self._writers: dict[str, _Writer] = defaultdict(_Writer)
        self._tracks: list[Track] = []
        self._snapshots: list[Machine] | None = []
        """The samples heading by heading. None once there are too many, or a heading has two samples of a GPU."""

    def take_heading(self, writer: str) -> None:
        """Marks a banner or a header. Only there can a file go on with another capture."""
        self._writers[writer].sampled_since_heading.clear()

    def add(self, device: SeenGpu, local_s: float | None, readings: Readings) -> None:
        writer = self._writers[device.origin.writer]
        track = self._track_for(writer, device, local_s)
        time_s = math.nan if local_s is None else track.clocks[device.number](local_s)
        _series_of(track.machine, device, self._columns).add(time_s, readings)
        self._add_to_snapshot(device, time_s, readings, is_first=not writer.sampled_since_heading)
        writer.sampled_since_heading.add(device.number)

    def add_many(self, samples: Samples) -> None:
        """Does what `take_heading` and `add` would do for each sample.

        Nearly all samples of a long log just go on with a known series, and those are added at once. The samples are
        halved until the few around a new GPU or a jump of the clock are found, which go through `add`.
        """
        if len(samples) < _FEWEST_AT_ONCE:
            self._add_one_by_one(samples)
            return
        continuations = self._continuations(samples)
        if continuations is None:
            middle = len(samples) // 2
            self.add_many(samples[:middle])
            self.add_many(samples[middle:])
        else:
            self._add_at_once(samples, continuations)

    def capture(self, dated: bool = True) -> Capture:
        notes = uneven_notes(self.uneven_lines)
        for track in self._tracks:
            _order_samples(track.machine, dated)
            notes += [note for clock in track.clocks.values() for note in clock.notes]
        if not any(series.has_readings for track in self._tracks for series in track.machine.samples.values()):
            cause = f"{self._source.path} looks like {self._tool}'s output, but holds no whole reading of a GPU."
            raise NothingUsable(" ".join([cause, *uneven_notes(self.uneven_lines)]))
        machines = grouped_by_host(self._tracks, self._options, notes)
        if len(self._tracks) == 1 and not machines[0].facts.name:
            machines[0].snapshots = self._finished_snapshots(dated)
            if self._options.hosts is None and are_of_several_hosts(machines[0].snapshots):
                machines = machines[0].snapshots
        return Capture(summary=_summary(machines), machines=machines, on_gpus=True, notes=notes)

    def _track_for(self, writer: _Writer, device: SeenGpu, local_s: float | None) -> Track:
        """The writer's latest track that can have this sample, or else a new one."""
        for track in writer.tracks:
            if not track.can_have(device.origin.host_name, device.number, device.gpu):
                continue
            follows_heading = device.number not in writer.sampled_since_heading
            if follows_heading and local_s is not None and track.clocks[device.number].starts_again_at(local_s):
                break
            writer.move_to_front(track)
            return track
        if len(self._tracks) == _MAX_TRACKS:
            raise UserError(f"{self._source.path} has the samples of over {_MAX_TRACKS:,} hosts or ranks. Split it.")
        machine = Machine(HostFacts(name=device.origin.host_name))
        track = Track(device.origin.writer, machine, defaultdict(SteadyClock))
        writer.tracks.insert(0, track)
        self._tracks.append(track)
        return track

    def _add_to_snapshot(self, device: SeenGpu, time_s: float, readings: Readings, is_first: bool) -> None:
        if self._snapshots is None:
            return
        if is_first:
            self._snapshots.append(Machine())
        series = _series_of(self._snapshots[-1], device, self._columns)
        series.add(time_s, readings)
        if len(self._snapshots) > _MAX_SNAPSHOTS or len(series) > 1:
            self._snapshots = None

    def _finished_snapshots(self, dated: bool) -> list[Machine]:
        if self._snapshots is None or len(self._snapshots) < 2:
            return []
        for number, snapshot in enumerate(self._snapshots):
            snapshot.host_number = number
            _order_samples(snapshot, dated)
        return self._snapshots

    def _add_one_by_one(self, samples: Samples) -> None:
        columns = (samples.device_codes, samples.local_s, samples.readings, samples.follows_heading)
        for code, local_s, readings, follows_heading in zip(*(column.tolist() for column in columns), strict=True):
            device = samples.devices[code]
            if follows_heading:
                self.take_heading(device.origin.writer)
            self.add(device, None if math.isnan(local_s) else local_s, dict(zip(self._columns, readings, strict=True)))

    def _continuations(self, samples: Samples) -> list[_Continuation] | None:
        """The samples by series, in the order of each series' last sample. None if one needs more than appending."""
        if self._snapshots is not None:
            return None
        continuations = []
        other_choices: set[Track] = set()
        for rows in rows_by_code(samples.device_codes):
            device = samples.devices[samples.device_codes[rows[0]]]
            fitting = self._writers[device.origin.writer].tracks_that_fit(device)
            if not fitting or device.number not in fitting[0].machine.gpus:
                return None
            local_s = samples.local_s[rows]
            if not np.isnan(local_s).all() and not fitting[0].clocks[device.number].runs_steadily(local_s):
                return None
            continuations.append(_Continuation(device, fitting[0], rows))
            other_choices.update(fitting[1:])
        # A track that gets a sample moves to the front, and would then take the samples of any device that fits it.
        if any(part.track in other_choices for part in continuations):
            return None
        if len({(part.track, part.device.number) for part in continuations}) < len(continuations):
            return None
        return sorted(continuations, key=lambda part: part.rows[-1])

    def _add_at_once(self, samples: Samples, continuations: list[_Continuation]) -> None:
        last_heading_row: dict[str, int] = {}
        for device, track, rows in continuations:
            times_s = samples.local_s[rows]
            if not np.isnan(times_s).all():
                times_s = track.clocks[device.number].run_through(times_s)
            _series_of(track.machine, device, self._columns).add_many(times_s, samples.readings[rows])
            writer = device.origin.writer
            self._writers[writer].move_to_front(track)
            heading_rows = rows[samples.follows_heading[rows]]
            if heading_rows.size:
                last_heading_row[writer] = max(heading_rows[-1], last_heading_row.get(writer, 0))
                self.take_heading(writer)
        for device, _, rows in continuations:
            if rows[-1] >= last_heading_row.get(device.origin.writer, 0):
                self._writers[device.origin.writer].sampled_since_heading.add(device.number)


def rows_by_code(codes: np.ndarray) -> list[np.ndarray]:
    """The rows that have each code that occurs, in order."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)


def _series_of(machine: Machine, device: SeenGpu, columns: Columns) -> Series:
    """The series of a GPU. A GPU that is new to the machine is added to its facts."""
    if device.number not in machine.gpus:
        gpu = device.gpu
        machine.gpus[device.number] = gpu
        machine.facts.gpus.append(
            GpuFacts(
                index=device.number,
                name=gpu.name,
                uuid=gpu.uuid,
                memory_total_bytes=gpu.memory_total_bytes,
                power_limit_w=gpu.power_limit_w,
                default_power_limit_w=gpu.default_power_limit_w,
                max_sm_clock_mhz=gpu.max_sm_clock_mhz,
                has_mig=gpu.has_mig,
            )
        )
    return machine.series(tables.GPUS, device.number, columns)


def _order_samples(machine: Machine, dated: bool) -> None:
    """Puts the samples in order of time or, if one lacks its time, numbers them."""
    if any(np.isnan(series.time_s).any() for series in machine.samples.values()):
        machine.timing = "ordered"
        for series in machine.samples.values():
            series.time_s[:] = np.arange(len(series))
        return
    machine.timing = "dated" if dated else "relative"
    for series in machine.samples.values():
        series.sort()


def _summary(machines: list[Machine]) -> str:
    samples_by_gpu: Counter[tuple[int, object]] = Counter()
    for machine in machines:
        for device, series in machine.samples.items():
            samples_by_gpu[machine.host_number, device.key] += len(series)
    summary = f"{units.counted(max(samples_by_gpu.values()), 'sample')} of {units.counted(len(samples_by_gpu), 'GPU')}"
    host_count = len({machine.host_number for machine in machines})
    if host_count > 1:
        summary += f" on {host_count} hosts"
    names = dict.fromkeys(gpu.name for machine in machines for gpu in machine.facts.gpus if gpu.name)
    if names:
        summary += f" ({', '.join(names)})"
    return summary
