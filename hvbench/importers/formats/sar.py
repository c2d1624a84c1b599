"""`sar -n DEV`, alone or among sar's other reports. Its kB is 1,024 bytes."""

import re

from hvbench import units
from hvbench.importers.capture import Capture, Machine
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.link_speed import LinkSpeeds, described
from hvbench.importers.parsing.local_time import DayClock, SteadyClock
from hvbench.importers.parsing.values import CLOCK, GIB, KIB, MIB, epoch_s, is_ambiguous, number, scaled
from hvbench.importers.source import NothingUsable, Source
from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts

_BANNER = re.compile(r"^Linux \S+ \((?P<host>\S+)\)\s+(?P<date>.+?)\s+_\w+_\s+\((?P<cores>\d+) CPU\)", re.M)
# Some locales print a zone after the time.
_ZONE = re.compile(r"^ [A-Z]{3,4}(?=  +| IFACE)(?<!CPU)(?<!DEV)")
# The word before the averages depends on the language.
_AVERAGES = re.compile(r"[^\W\d]+[.:]+\s+\S+\s+\d+[.,]\d")
_HEADER = re.compile(r"\brxkB/s\s+txkB/s\b")
_HUMAN_UNITS = {"B": 1, "k": KIB, "M": MIB, "G": GIB}


class _Report:
    """What follows one banner."""

    def __init__(self, banner: re.Match[str] | None = None) -> None:
        self.machine = Machine(timing="relative")
        self.notes: list[str] = []
        self.intervals = 0
        self.speeds = LinkSpeeds()
        self.steady_clock = SteadyClock()
        self._day_clock = DayClock()
        self._header: list[str] = []
        self._start_s = 0.0
        self._end_s = 0.0
        if banner:
            self.machine.facts = HostFacts(name=banner["host"], cores=int(banner["cores"]))
            try:
                self._day_clock = DayClock(epoch_s(banner["date"], month_first=True))
                self.machine.timing = "dated"
            except ValueError as error:
                self.notes.append(f"Its day is not known: {error}.")
            if is_ambiguous(banner["date"]):
                self.notes.append(f"Its date, {banner['date']}, is read with the month first. No rate depends on that.")

    def take(self, clock: str, cells: list[str]) -> None:
        if {"IFACE", "rxkB/s", "txkB/s"}.issubset(cells):
            # A header has the time at which the next interval starts, unless it only repeats within a table.
            if not self._header:
                self._start_s = self._time_s(clock)
                self._end_s = self._start_s
            self._header = cells
        elif "RESTART" in cells or not any(cell[0].isdigit() for cell in cells):
            self._header = []
        elif len(cells) == len(self._header):
            now_s = self._time_s(clock)
            if now_s != self._end_s:
                self._start_s = self._end_s
                self._end_s = now_s
                self.intervals += 1
            self._add(dict(zip(self._header, cells, strict=True)))

    def _time_s(self, clock: str) -> float:
        return self.steady_clock(self._day_clock(clock))

    def end_table(self) -> None:
        self._header = []

    def _add(self, row: dict[str, str]) -> None:
        name = row["IFACE"]
        rates = {"sent_bytes": _rate(row["txkB/s"]), "received_bytes": _rate(row["rxkB/s"])}
        self.machine.series(tables.NICS, name, tuple(rates)).integrate(self._start_s, self._end_s, rates)
        self.speeds.take(name, rates, number(row.get("%ifutil", "").rstrip("%")))


def recognises(source: Source) -> bool:
    return bool(_HEADER.search(source.opening) or _BANNER.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    reports = [report for report in _reports(source) if report.machine.span]
    if not reports:
        raise NothingUsable(f"{source.path} is sar's output, but holds no interval of traffic. Use `sar -n DEV`.")
    notes = []
    for report in reports:
        report.machine.facts.links = report.speeds.links()
        notes += report.notes + report.steady_clock.notes
    return Capture(summary=_summary(reports), machines=[report.machine for report in reports], notes=notes)


def _summary(reports: list[_Report]) -> str:
    names = {device.key for report in reports for device in report.machine.samples}
    intervals = units.counted(sum(report.intervals for report in reports), "interval")
    parts = [f"{intervals} of {units.counted(len(names), 'interface')}"]
    for report in reports:
        parts += map(described, report.machine.facts.links)
    return ", ".join(dict.fromkeys(parts))


def _reports(source: Source) -> list[_Report]:
    """A report for each banner. The lines of several ranks or hosts may be interleaved."""
    reports = []
    by_writer: dict[str, _Report] = {}
    for line in source.lines():
        banner = _BANNER.match(line.text)
        if banner or line.writer not in by_writer:
            reports.append(_Report(banner))
            by_writer[line.writer] = reports[-1]
        report = by_writer[line.writer]
        clock = CLOCK.match(line.text)
        if clock:
            cells = _ZONE.sub("", line.text[clock.end() :]).split()
            try:
                if len(cells) > 1:
                    report.take(clock[0], cells)
            except ValueError as error:
                raise source.fault(line.number, error) from None
        elif _AVERAGES.match(line.text):
            report.end_table()
    return reports


def _rate(cell: str) -> float | None:
    """A rate in bytes per second. With --human, each cell has its own unit."""
    if cell[-1] in _HUMAN_UNITS:
        return scaled(number(cell[:-1]), _HUMAN_UNITS[cell[-1]])
    return scaled(number(cell), KIB)


FORMAT = Format(kind="sar", description="the text of `sar -n DEV`", recognises=recognises, read=read)
