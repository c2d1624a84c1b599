"""What `nmon -f` records, as written or sorted. Its KB and MB are 1,024 and 1,048,576 bytes."""

import csv
import math
import re
from array import array
from collections.abc import Iterator
from functools import lru_cache

from hvbench import units
from hvbench.importers.capture import Capture, Device, Machine, Span
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.disks import whole_disks
from hvbench.importers.parsing.local_time import SteadyClock
from hvbench.importers.parsing.notes import uneven_notes
from hvbench.importers.parsing.values import CLOCK, KIB, MIB, coarse_number, epoch_s, number, scaled, seconds_of_day
from hvbench.importers.series import Readings
from hvbench.importers.source import NothingUsable, Source
from hvbench.rundir import tables

_SIGN = re.compile(r'^"?(?:AAA"?([,;\t])\s*"?(?:progname|host|interval)|ZZZZ"?([,;\t])\s*"?T\d)', re.M)
_WANTED = re.compile(r'"?(?:AAA|ZZZZ|CPU_ALL|MEM|NET|DISK(?:READ|WRITE)\d*)\b|"?BBBP.*model name')
_SNAPSHOT = re.compile(r"T\d{1,9}")
_MAX_LINE_CHARACTERS = 100_000
_AIX_TOTAL = "Real total(MB)"
_AIX_FREE = "Real free(MB)"
_CPU_COLUMNS = ("busy_s", "idle_s", "iowait_s", "steal_s", "memory_used_bytes", "memory_available_bytes")

_midnight_s = lru_cache(maxsize=4)(epoch_s)


class _Section:
    """The rows of one kind, such as NET. They are kept until the end, because a sorted file has their times last."""

    def __init__(self, titles: list[str]) -> None:
        self.titles = titles
        self._cells = array("d")
        self._offsets: dict[int, int] = {}

    def add(self, snapshot: int, cells: list[str]) -> None:
        values = [math.nan if value is None else value for value in map(coarse_number, cells)]
        self._offsets[snapshot] = len(self._cells)
        self._cells.extend(values)

    def at(self, snapshot: int) -> dict[str, float]:
        """A snapshot's readings by title, without those not taken, which nmon writes as -1."""
        offset = self._offsets.get(snapshot)
        if offset is None:
            return {}
        cells = self._cells[offset : offset + len(self.titles)]
        return {title: cell for title, cell in zip(self.titles, cells, strict=True) if cell >= 0}


class _Recording:
    """What one run of nmon wrote."""

    def __init__(self) -> None:
        self.about: dict[str, str] = {}
        self.sections: dict[str, _Section] = {}
        self.times_s: dict[int, float] = {}
        self.uneven = 0
        self.clock = SteadyClock()

    def take(self, cells: list[str]) -> None:
        name, label, *rest = cells
        if name == "AAA":
            self.about[label] = rest[-1] if label == "cpus" else rest[0]
        elif name == "BBBP":
            self.about["cpu_name"] = rest[-1].partition(":")[2].strip()
        elif not _SNAPSHOT.fullmatch(label):
            self.sections.setdefault(name, _Section(rest))
        elif name == "ZZZZ" and len(rest) >= 2:
            self.times_s[int(label[1:])] = _midnight_s(rest[1]) + seconds_of_day(rest[0])
        elif name in self.sections and len(rest) == len(self.sections[name].titles):
            self.sections[name].add(int(label[1:]), rest)
        else:
            self.uneven += 1

    def at(self, name: str, snapshot: int) -> dict[str, float]:
        return self.sections[name].at(snapshot) if name in self.sections else {}

    def intervals(self) -> Iterator[tuple[int, Span]]:
        """Each snapshot with the time that its rates cover: since the snapshot before, or since nmon started."""
        local_s = dict(self.times_s)
        if CLOCK.fullmatch(self.about.get("time", "")) and "date" in self.about:
            local_s.setdefault(0, _midnight_s(self.about["date"]) + seconds_of_day(self.about["time"]))
        times_s = {snapshot: self.clock(local_s[snapshot]) for snapshot in sorted(local_s)}
        for snapshot, end_s in times_s.items():
            if snapshot - 1 in times_s:
                yield snapshot, Span(times_s[snapshot - 1], end_s)


def recognises(source: Source) -> bool:
    return bool(_SIGN.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    machines = []
    notes = []
    snapshots = 0
    uneven = 0
    for recording in _recordings(source):
        try:
            machine = _machine(recording)
        except ValueError as error:
            raise NothingUsable(f"{source.path} has a damaged AAA line: {error}.") from None
        if machine.span:
            machines.append(machine)
        notes += recording.clock.notes
        snapshots += len(recording.times_s)
        uneven += recording.uneven
    if not machines:
        raise NothingUsable(f"{source.path} is an nmon file, but holds no interval of CPU, network or disk readings.")
    notes += uneven_notes(uneven)
    return Capture(summary=_summary(snapshots, machines), machines=machines, notes=notes)


def _summary(snapshot_count: int, machines: list[Machine]) -> str:
    sampled = []
    for machine in machines:
        sampled += [device for device, series in machine.samples.items() if len(series)]
    parts = []
    if Device(tables.CPU, None) in sampled:
        parts.append("CPU")
    if Device(tables.DISK, None) in sampled:
        parts.append("disks")
    interfaces = [device for device in sampled if device.table is tables.NICS]
    if interfaces:
        parts.append(units.counted(len(interfaces), "interface"))
    return f"{units.counted(snapshot_count, 'snapshot')} of {', '.join(parts)}"


def _recordings(source: Source) -> Iterator[_Recording]:
    """The recordings in a file. There are several where files were joined."""
    sign = _SIGN.search(source.opening)
    assert sign
    delimiter = sign[1] or sign[2]
    recording = _Recording()
    for line in source.lines():
        if not _WANTED.match(line.text):
            continue
        cells = _cells(line.text, delimiter)
        if len(cells) < 3:
            continue
        if line.may_be_cut and not _is_whole(cells, recording):
            break
        if cells[:2] == ["AAA", "progname"] and recording.times_s:
            yield recording
            recording = _Recording()
        try:
            recording.take(cells)
        except ValueError as error:
            raise source.fault(line.number, error) from None
    yield recording


def _cells(text: str, delimiter: str) -> list[str]:
    """A line's cells, without the empty ones at its end."""
    row = next(csv.reader([text[:_MAX_LINE_CHARACTERS]], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_whole(cells: list[str], recording: _Recording) -> bool:
    """Whether a last line was not cut off. A date ends with its year, and every reading has one decimal."""
    if cells[0] == "ZZZZ":
        return cells[-1][-4:].isdecimal()
    section = recording.sections.get(cells[0])
    if section is None or len(cells) != 2 + len(section.titles):
        return False
    return bool(re.fullmatch(r"-?\d+[.,]\d", cells[-1]))


def _machine(recording: _Recording) -> Machine:
    machine = Machine()
    facts = machine.facts
    facts.name = recording.about.get("host", "")
    facts.cpu_name = recording.about.get("cpu_name")
    cores = number(recording.about.get("cpus", ""))
    if cores is not None and cores >= 1:
        facts.cores = int(cores)
    titles = recording.sections["NET"].titles if "NET" in recording.sections else []
    interfaces = [title.removesuffix("-read-KB/s") for title in titles if title.endswith("-read-KB/s")]
    disks = {name: whole_disks(section.titles) for name, section in recording.sections.items() if "DISK" in name}
    for snapshot, (start_s, end_s) in recording.intervals():
        memory = recording.at("MEM", snapshot)
        network = recording.at("NET", snapshot)
        total_mib = memory.get("memtotal", memory.get(_AIX_TOTAL))
        if total_mib is not None:
            facts.memory_bytes = round(total_mib * MIB)
        cpu = _cpu_rates(recording.at("CPU_ALL", snapshot), facts.cores)
        machine.series(tables.CPU, None, _CPU_COLUMNS).integrate(start_s, end_s, cpu, _memory_levels(memory))
        for name in interfaces:
            rates = {
                "sent_bytes": scaled(network.get(f"{name}-write-KB/s"), KIB),
                "received_bytes": scaled(network.get(f"{name}-read-KB/s"), KIB),
            }
            machine.series(tables.NICS, name, tuple(rates)).integrate(start_s, end_s, rates)
        rates = {
            "read_bytes": _disk_rate(recording, disks, "DISKREAD", snapshot),
            "written_bytes": _disk_rate(recording, disks, "DISKWRITE", snapshot),
        }
        machine.series(tables.DISK, None, tuple(rates)).integrate(start_s, end_s, rates)
    return machine


def _cpu_rates(shares_pct: dict[str, float], cores: int | None) -> Readings:
    busy_pct = shares_pct["User%"] + shares_pct["Sys%"] if {"User%", "Sys%"} <= shares_pct.keys() else None
    others = {"idle_s": "Idle%", "iowait_s": "Wait%", "steal_s": "Steal%"}
    every_pct = {"busy_s": busy_pct} | {column: shares_pct.get(title) for column, title in others.items()}
    cores_per_pct = scaled(shares_pct.get("CPUs", cores), 0.01)
    return {column: scaled(share_pct, cores_per_pct) for column, share_pct in every_pct.items()}


def _memory_levels(memory_mib: dict[str, float]) -> Readings:
    if {"memtotal", "memfree", "cached", "buffers"} <= memory_mib.keys():
        total_mib = memory_mib["memtotal"]
        available_mib = memory_mib["memfree"] + memory_mib["cached"] + memory_mib["buffers"]
    elif {_AIX_TOTAL, _AIX_FREE} <= memory_mib.keys():
        total_mib = memory_mib[_AIX_TOTAL]
        available_mib = memory_mib[_AIX_FREE]
    else:
        return {}
    return {"memory_used_bytes": (total_mib - available_mib) * MIB, "memory_available_bytes": available_mib * MIB}


def _disk_rate(recording: _Recording, disks: dict[str, list[str]], prefix: str, snapshot: int) -> float | None:
    rates_kib: list[float] = []
    for section, names in disks.items():
        if section.startswith(prefix):
            readings = recording.at(section, snapshot)
            rates_kib += [readings.get(name, math.nan) for name in names]
    return sum(rates_kib) * KIB if rates_kib else None


FORMAT = Format(kind="nmon", description="an nmon file", recognises=recognises, read=read, is_whole_file=True)
