"""What nvidia-smi's three formats share: sorting the samples of GPUs by the hosts that they come from."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, Gpu, Machine, uneven_notes
from hvbench.importers.gpu_hosts import Track, are_of_several_hosts, grouped_by_host
from hvbench.importers.local_time import SteadyClock
from hvbench.importers.options import Options
from hvbench.importers.series import Readings
from hvbench.importers.source import NothingUsable, Source
from hvbench.rundir import tables
from hvbench.rundir.manifest import GpuFacts, HostFacts

_MAX_SNAPSHOTS = 256
_MAX_TRACKS = 4096
_COLUMNS = (
    "utilization_pct",
    "memory_activity_pct",
    "memory_used_bytes",
    "power_w",
    "temperature_c",
    "sm_clock_mhz",
    "memory_clock_mhz",
    "throttle_reasons",
)
_COMMANDS = (
    re.compile(r"\bssh (?:-t )?(?:[\w.-]+@)?(\w[\w.-]*) ['\"]?(?:watch .*)?nvidia-smi"),
    re.compile(r"\w@([\w.-]+)[^#$%]*[#$%] *(?:sudo )?(?:watch .*)?nvidia-smi"),
    re.compile(r"^Every [\d.,]+s: .*nvidia-smi.*\s([\w.-]+): \w{3} "),
)
# What job scripts echo: "starting on alder", "Running on host alder", "hostname: alder".
_ANNOUNCEMENT = re.compile(
    r"(?:(?:starting|started|running) on:? (?:host:? |node:? )?|(?:host(?:name)?|node) ?[:=] ?)"
    r"(?![cgt]pus?\b|cuda\b|\w+day\b)((?-i:[a-z])[\w.-]*\w)\.?",
    re.IGNORECASE,
)


@dataclass
class _Writer:
    """What is known of one rank or host that writes to the file."""

    host_name: str = ""
    tracks: list[Track] = field(default_factory=list)
    """The one that got the last sample comes first."""
    sampled_since_heading: set[int] = field(default_factory=set)


class GpuLog:
    def __init__(self, source: Source, options: Options) -> None:
        self.uneven = 0
        self._source = source
        self._options = options
        self._writers: dict[str, _Writer] = defaultdict(_Writer)
        self._tracks: list[Track] = []
        self._snapshots: list[Machine] = []

    @property
    def origin(self) -> tuple[str, str]:
        """The writer of the current line, and the host that it last named."""
        return self._source.writer, self._writers[self._source.writer].host_name

    def name_host(self, name: str) -> None:
        self._writers[self._source.writer].host_name = name

    def take_prose(self, line: str) -> bool:
        """Whether the line is a command or an announcement. Either may tell whose GPUs follow."""
        if "nvidia-smi" in line:
            matches = (command.search(line[:300]) for command in _COMMANDS)
            match = next(filter(None, matches), None)
            if match:
                self.name_host(match[1])
            return True
        announcement = _ANNOUNCEMENT.fullmatch(line)
        if announcement:
            self.name_host(announcement[1])
        return bool(announcement)

    def take_heading(self) -> None:
        """Marks a banner or a header. Only there can a file go on with another capture."""
        self._writers[self._source.writer].sampled_since_heading.clear()

    def add(self, index: int, local_s: float | None, readings: Readings, gpu: Gpu) -> None:
        writer = self._writers[self._source.writer]
        track = self._track_for(writer, index, local_s, gpu)
        time_s = math.nan if local_s is None else track.clocks[index](local_s)
        _add_sample(track.machine, index, time_s, readings, gpu)
        if len(self._snapshots) <= _MAX_SNAPSHOTS:
            if not writer.sampled_since_heading:
                self._snapshots.append(Machine())
            _add_sample(self._snapshots[-1], index, time_s, readings, gpu)
        writer.sampled_since_heading.add(index)

    def _track_for(self, writer: _Writer, index: int, local_s: float | None, gpu: Gpu) -> Track:
        """The writer's latest track that can have this sample, or else a new one."""
        for track in writer.tracks:
            known = track.machine.gpus.get(index, gpu)
            if track.machine.facts.name != writer.host_name or known.differs_from(gpu):
                continue
            follows_heading = index not in writer.sampled_since_heading
            if follows_heading and local_s is not None and track.clocks[index].starts_again_at(local_s):
                break
            if track is not writer.tracks[0]:
                writer.tracks.remove(track)
                writer.tracks.insert(0, track)
            return track
        if len(self._tracks) == _MAX_TRACKS:
            raise UserError(f"{self._source.path} has the samples of over {_MAX_TRACKS:,} hosts or ranks. Split it.")
        track = Track(self._source.writer, Machine(HostFacts(name=writer.host_name)), defaultdict(SteadyClock))
        writer.tracks.insert(0, track)
        self._tracks.append(track)
        return track

    def capture(self, dated: bool = True) -> Capture:
        notes = uneven_notes(self.uneven)
        for track in self._tracks:
            _settle_times(track.machine, dated)
            notes += [note for clock in track.clocks.values() for note in clock.notes]
        every = [series for track in self._tracks for series in track.machine.samples.values()]
        if not any(row.keys() - {"time_s"} for series in every for row in series.rows()):
            cause = f"{self._source.path} looks like nvidia-smi's output, but holds no whole reading of a GPU."
            raise NothingUsable(" ".join([cause, *uneven_notes(self.uneven)]))
        machines = grouped_by_host(self._tracks, self._options, notes)
        if len(self._tracks) == 1 and not machines[0].facts.name:
            machines[0].snapshots = self._single_snapshots(dated)
            if self._options.hosts is None and are_of_several_hosts(machines[0].snapshots):
                machines = machines[0].snapshots
        return Capture(_summary(machines), machines, on_gpus=True, notes=notes)

    def _single_snapshots(self, dated: bool) -> list[Machine]:
        """The samples heading by heading, if there are few and each heading has one sample of each GPU."""
        if not 1 < len(self._snapshots) <= _MAX_SNAPSHOTS:
            return []
        if any(len(series) > 1 for snapshot in self._snapshots for series in snapshot.samples.values()):
            return []
        for number, snapshot in enumerate(self._snapshots):
            snapshot.host_number = number
            _settle_times(snapshot, dated)
        return self._snapshots


def _add_sample(machine: Machine, index: int, time_s: float, readings: Readings, gpu: Gpu) -> None:
    if index not in machine.gpus:
        machine.gpus[index] = gpu
        machine.facts.gpus.append(
            GpuFacts(
                index=index,
                name=gpu.name,
                uuid=gpu.uuid,
                memory_total_bytes=gpu.memory_total_bytes,
                power_limit_w=gpu.power_limit_w,
            )
        )
    machine.series(tables.GPUS, index, _COLUMNS).add(time_s, readings)


def _settle_times(machine: Machine, dated: bool) -> None:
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
        for (_, index), series in machine.samples.items():
            samples_by_gpu[machine.host_number, index] += len(series)
    summary = f"{units.counted(max(samples_by_gpu.values()), 'sample')} of {units.counted(len(samples_by_gpu), 'GPU')}"
    host_count = len({machine.host_number for machine in machines})
    if host_count > 1:
        summary += f" on {host_count} hosts"
    names = dict.fromkeys(gpu.name for machine in machines for gpu in machine.facts.gpus if gpu.name)
    if names:
        summary += f" ({', '.join(names)})"
    return summary
