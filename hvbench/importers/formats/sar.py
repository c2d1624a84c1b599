"""`sar -n DEV`, alone or among sar's other reports. Its kB is 1,024 bytes."""

import re

from hvbench import units
from hvbench.importers.capture import Capture, Machine
from hvbench.importers.local_time import DayClock, SteadyClock
from hvbench.importers.options import Options
from hvbench.importers.source import NothingUsable, Source
from hvbench.importers.values import CLOCK, GIB, KIB, MIB, epoch_s, is_ambiguous, number, times
from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts, LinkFacts

_BANNER = re.compile(r"^Linux \S+ \((\S+)\)\s+(.+?)\s+_\w+_\s+\((\d+) CPU\)", re.M)
_HEADER = re.compile(r"\brxkB/s\s+txkB/s\b")
_HUMAN_UNITS = {"B": 1, "k": KIB, "M": MIB, "G": GIB}
_USUAL_BITS_PER_S = [gbit * 1e9 for gbit in (0.01, 0.1, 1, 2, 2.5, 5, 10, 20, 25, 40, 50, 56, 100, 200, 400, 800)]


class _Report:
    """What follows one banner."""

    def __init__(self, banner: re.Match[str] | None = None) -> None:
        self.machine = Machine(timing="relative")
        self.notes: list[str] = []
        self.intervals = 0
        self.steady_clock = SteadyClock()
        self._day_clock = DayClock()
        self._header: list[str] = []
        self._start_s = self._end_s = 0.0
        self._peaks: dict[str, tuple[float, float]] = {}
        if banner:
            self.machine.facts = HostFacts(name=banner[1], cores=int(banner[3]))
            try:
                self._day_clock = DayClock(epoch_s(banner[2], month_first=True))
                self.machine.timing = "dated"
            except ValueError as error:
                self.notes.append(f"Its day is not known: {error}.")
            if is_ambiguous(banner[2]):
                self.notes.append(f"Its date, {banner[2]}, is read with the month first. No rate depends on that.")

    def take(self, clock: str, cells: list[str]) -> None:
        if {"IFACE", "rxkB/s", "txkB/s"}.issubset(cells):
            # A header has the time at which the next interval starts, unless it only repeats within a table.
            if not self._header:
                self._start_s = self._end_s = self._time_s(clock)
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
        name, rates = row["IFACE"], {"sent_bytes": _rate(row["txkB/s"]), "received_bytes": _rate(row["rxkB/s"])}
        self.machine.series(tables.NICS, name, tuple(rates)).integrate(self._start_s, self._end_s, rates)
        if used_pct := number(row.get("%ifutil", "").rstrip("%")):
            peak = used_pct, max(rate or 0 for rate in rates.values())
            self._peaks[name] = max(peak, self._peaks.get(name, peak))

    def links(self) -> list[LinkFacts]:
        """%ifutil is the busier direction's share of the advertised speed. Under 1% it has too few digits."""
        return [
            LinkFacts(name=name, advertised_bits_per_s=usual)
            for name, (used_pct, bytes_per_s) in self._peaks.items()
            for usual in _USUAL_BITS_PER_S
            if used_pct >= 1 and abs(bytes_per_s * 800 / used_pct / usual - 1) < 0.02
        ]


def recognises(source: Source) -> bool:
    return bool(_HEADER.search(source.opening) or _BANNER.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    reports = [report for report in _reports(source) if report.machine.span]
    if not reports:
        raise NothingUsable(f"{source.path} is sar's output, but holds no interval of traffic. Use `sar -n DEV`.")
    notes = []
    for report in reports:
        report.machine.facts.links = report.links()
        notes += report.notes + report.steady_clock.notes
    names = {name for report in reports for _, name in report.machine.samples}
    intervals = units.counted(sum(report.intervals for report in reports), "interval")
    speeds = {
        f", {link.name} at {units.bit_rate(times(link.advertised_bits_per_s, 1 / 8))}": None
        for report in reports
        for link in report.machine.facts.links
    }
    summary = f"{intervals} of {units.counted(len(names), 'interface')}{''.join(speeds)}"
    return Capture(summary, [report.machine for report in reports], notes=notes)


def _reports(source: Source) -> list[_Report]:
    """One for each banner. The lines of several ranks or hosts may be interleaved."""
    reports = []
    by_writer: dict[str, _Report] = {}
    for line_number, line in source.lines():
        banner = _BANNER.match(line)
        if banner or source.writer not in by_writer:
            reports.append(_Report(banner))
            by_writer[source.writer] = reports[-1]
        report = by_writer[source.writer]
        if clock := CLOCK.match(line):
            # Some locales print a zone after the time.
            cells = re.sub(r"^ [A-Z]{3,4}(?=  +| IFACE)(?<!CPU)(?<!DEV)", "", line[clock.end() :]).split()
            try:
                if len(cells) > 1:
                    report.take(clock[0], cells)
            except ValueError as error:
                raise source.fault(line_number, error) from None
        elif re.match(r"[^\W\d]+[.:]+\s+\S+\s+\d+[.,]\d", line):  # The averages, in any language.
            report.end_table()
    return reports


def _rate(cell: str) -> float | None:
    """In bytes per second. With --human, each cell has its own unit."""
    if cell[-1] in _HUMAN_UNITS:
        return times(number(cell[:-1]), _HUMAN_UNITS[cell[-1]])
    return times(number(cell), KIB)
