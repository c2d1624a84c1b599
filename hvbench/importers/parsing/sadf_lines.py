"""The readings in the lines of `sadf -d` and `sadf -p`, by host, device and field."""

import re
from array import array
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from hvbench.importers.parsing.local_time import SteadyClock
from hvbench.importers.parsing.values import epoch_s, number
from hvbench.importers.source import Line

HEADER = re.compile(r'^"?#? ?hostname"? *(?P<mark>[;,\t]) *"?interval"? *(?P=mark) *"?timestamp\b', re.MULTILINE)
_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?: [A-Z]{3,5}| [+-]\d{2,4})?|\d{9,10}"
ONE_READING = re.compile(
    rf"^(?P<host>[\w.-]+)[ \t]+(?P<interval>\d{{1,9}})[ \t]+(?P<time>{_TIME})[ \t]+"
    r"(?P<device>\S+)[ \t]+(?P<field>[%a-zA-Z]\S*)[ \t]+(?P<value>\d[\d.,]*)$",
    re.MULTILINE,
)
_RESTART = re.compile(r"(?P<host>[\w.-]+)\W+-1\W.*LINUX-RESTART\s+\((?P<cores>\d{1,5}) CPU\)")
_DEVICE_TITLES = ("CPU", "IFACE", "DEV")
_TWO_DECIMALS = re.compile(r"\d+[.,]\d\d")
WHOLE_HOST = "-"


class Interval(NamedTuple):
    start_s: float
    end_s: float
    readings: dict[str, float]


class _Moment(NamedTuple):
    time_s: float
    is_local: bool


class SadfHost:
    """One host's readings. sadf prints one activity after another, so they are kept until the file has ended."""

    def __init__(self) -> None:
        self.cores: int | None = None
        self._cells: dict[str, dict[str, array[float]]] = defaultdict(lambda: defaultdict(lambda: array("d")))
        """For each device and field: the end of an interval, its length and the value, again and again."""
        self._clocks: dict[tuple[str, str], SteadyClock] = defaultdict(SteadyClock)

    def add(self, device: str, field: str, moment: _Moment, length_s: int, value: float) -> None:
        end_s = self._clocks[device, field](moment.time_s) if moment.is_local else moment.time_s
        self._cells[device][field].extend((end_s, length_s, value))

    def devices_with(self, *fields: str) -> list[str]:
        return [device for device, by_field in self._cells.items() if by_field.keys() & fields]

    def intervals(self, *devices: str) -> list[Interval]:
        """The readings of these devices, in the order of time. Those of the same field are added up."""
        lengths_s: dict[float, float] = {}
        readings: dict[float, dict[str, float]] = defaultdict(dict)
        for device in devices:
            for field, cells in self._cells.get(device, {}).items():
                lengths_s.update(zip(cells[::3], cells[1::3], strict=True))
                for end_s, value in dict(zip(cells[::3], cells[2::3], strict=True)).items():
                    readings[end_s][field] = readings[end_s].get(field, 0.0) + value
        intervals: list[Interval] = []
        for end_s in sorted(readings):
            start_s = end_s - lengths_s[end_s]
            # Both the times and the lengths are rounded to seconds.
            if intervals and abs(start_s - intervals[-1].end_s) <= 1:
                start_s = intervals[-1].end_s
            intervals.append(Interval(start_s, end_s, readings[end_s]))
        return intervals

    @property
    def interval_count(self) -> int:
        return max((len(cells) // 3 for by_field in self._cells.values() for cells in by_field.values()), default=0)

    @property
    def clock_notes(self) -> list[str]:
        return list(dict.fromkeys(note for clock in self._clocks.values() for note in clock.notes))


class SadfLines:
    """Give it every line. A line that cannot be read raises ValueError."""

    def __init__(self, wanted_fields: frozenset[str]) -> None:
        self.hosts: dict[str, SadfHost] = defaultdict(SadfHost)
        self.uneven_lines = 0
        self._wanted_fields = wanted_fields
        self._titles: dict[str, list[str]] = {}
        self._mark = ";"

    def take(self, line: Line) -> None:
        if header := HEADER.match(line.text):
            self._mark = header["mark"]
            self._titles[line.writer] = self._cells(line.text)
        elif "LINUX-RESTART" in line.text:
            if restart := _RESTART.match(line.text):
                self.hosts[restart["host"]].cores = int(restart["cores"])
        elif reading := ONE_READING.match(line.text):
            if not line.may_be_cut or _TWO_DECIMALS.fullmatch(reading["value"]):
                cells = [reading["host"], reading["interval"], reading["time"]]
                self._add(cells, reading["device"], {reading["field"]: reading["value"]})
        elif line.writer in self._titles:
            self._take_row(line, self._titles[line.writer])

    def _take_row(self, line: Line, titles: list[str]) -> None:
        cells = self._cells(line.text)
        if len(cells) < 4 or not cells[1].isdecimal() or self._wanted_fields.isdisjoint(titles):
            return
        if len(cells) != len(titles):
            if not line.may_be_cut:
                self.uneven_lines += 1
            return
        values = dict(zip(titles, cells, strict=True))
        if line.may_be_cut and not _TWO_DECIMALS.fullmatch(cells[-1]):
            del values[titles[-1]]
        device = cells[3] if titles[3] in _DEVICE_TITLES else WHOLE_HOST
        if titles[3] == "CPU":
            device = "all" if device == "-1" else f"cpu{device}"
        self._add(cells, device, values)

    def _add(self, cells: list[str], device: str, values: dict[str, str]) -> None:
        host, length_s, time, *_ = cells
        for field, text in values.items():
            value = number(text) if field in self._wanted_fields else None
            if value is not None:
                self.hosts[host].add(device, field, moment_of(time), int(length_s[:9]), value)

    def _cells(self, text: str) -> list[str]:
        return [cell.strip(' "') for cell in text.rstrip(self._mark).split(self._mark)]


@lru_cache(maxsize=16)
def moment_of(text: str) -> _Moment:
    """sadf gives UTC, seconds since 1970 with -U, or local time with -t and -T."""
    if re.fullmatch(r"\d{9,10}", text):
        return _Moment(float(text), is_local=False)
    zone = re.search(r" [A-Z]{3,5}$", text)
    if zone:
        return _Moment(epoch_s(text[: zone.start()]), is_local=zone[0] not in (" UTC", " GMT"))
    return _Moment(epoch_s(text), is_local=True)
