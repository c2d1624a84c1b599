"""`dcgmi dmon`, with any choice of fields. It prints no times, unless a pipe puts one before each line."""

import re
from collections import Counter

from hvbench.importers.capture import Capture, Gpu
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.gpu_log import COLUMNS, GpuLog, SeenGpu
from hvbench.importers.parsing.origins import Origin, Origins, is_prose
from hvbench.importers.parsing.values import MIB, epoch_s, number, scaled
from hvbench.importers.series import Readings
from hvbench.importers.source import Line, NothingUsable, Source

_DATE = r"\d{4}[/-]\d\d[/-]\d\d[ T]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_STAMP = rf"(?:\[?(?P<stamp>{_DATE}|\d{{10}}(?:\.\d+)?)\]?,?\s+)?"
# Release 1 calls the first column GPU. Capitals tell its titles from those of `nvidia-smi dmon`.
_HEADER = re.compile(rf"^{_STAMP}#? ?(?:Entity|GPU)(?P<titles>(?:[ \t]+[A-Z][A-Z\d#_]{{2,9}})+)[ \t]*$", re.MULTILINE)
_ROW = re.compile(rf"{_STAMP}(?:(?P<kind>GPU|GPU-C?I)\s+)?(?P<index>\d{{1,4}})\s+(?P<cells>\S.*)")
_DELAY = re.compile(r"dcgmi dmon\b.* (?:-d|--delay)[ =]?([1-9]\d{0,8})\b")
_WHOLE_CELL = re.compile(r"N/A|\d+[.,]\d{3}")
# For each title, the column of the gpus table and the factor to its unit. Of two titles for a column, the later counts.
_COLUMNS = {
    "GRACT": ("utilization_pct", 100),
    "GPUTL": ("utilization_pct", 1),
    "DRAMA": ("memory_activity_pct", 100),
    "MCUTL": ("memory_activity_pct", 1),
    "SMACT": ("sm_activity_pct", 100),
    "SMOCC": ("sm_occupancy_pct", 100),
    "TENSO": ("tensor_activity_pct", 100),
    "POWINST": ("power_w", 1),
    "POWER": ("power_w", 1),
    "TOTEC": ("energy_j", 0.001),
    "TMPTR": ("temperature_c", 1),
    "SMCLK": ("sm_clock_mhz", 1),
    "MMCLK": ("memory_clock_mhz", 1),
    "FBUSD": ("memory_used_bytes", MIB),
    "DVCCTR": ("throttle_reasons", 1),
}
_ALL_COLUMNS = tuple(dict.fromkeys([*COLUMNS, *(column for column, _ in _COLUMNS.values())]))
_ADVICE = "Record `dcgmi dmon -e 203,1002,155,164,252`."


class _Dmon:
    def __init__(self, source: Source, options: Options) -> None:
        self.log = GpuLog(source, options, "dcgmi", _ALL_COLUMNS)
        self.titles: list[str] = []
        self.has_slices = False
        self.is_dated = False
        self._options = options
        self._origins = Origins()
        self._delay_s: float | None = None
        self._samples: Counter[tuple[Origin, int]] = Counter()

    def take(self, line: Line) -> None:
        if header := _HEADER.match(line.text):
            self.titles = header["titles"].split()
            self.log.take_heading(line.writer)
        elif is_prose(line.text):
            self._origins.take_prose(line)
            delay = _DELAY.search(line.text)
            if delay and not self._options.interval_s:
                self._delay_s = int(delay[1]) / 1000
        elif self.titles and (row := _ROW.fullmatch(line.text)):
            if row["kind"] in ("GPU-I", "GPU-CI"):
                self.has_slices = True
            else:
                self._take_row(row, line)

    def _take_row(self, row: re.Match[str], line: Line) -> None:
        cells = row["cells"].split()
        if len(cells) > len(self.titles):  # A GPU's name has spaces.
            cells = re.split(r"\s{2,}|\t", row["cells"])
        if len(cells) != len(self.titles):
            if row["kind"] and not line.may_be_cut:
                self.log.uneven_lines += 1
            return
        if line.may_be_cut and not _WHOLE_CELL.fullmatch(cells[-1]):
            cells[-1] = "N/A"
        by_title = {title: cell for title, cell in zip(self.titles, cells, strict=True) if cell != "N/A"}
        device = SeenGpu(self._origins[line.writer], int(row["index"]), _gpu(by_title))
        self.log.add(device, self._time_s(row["stamp"], device), _readings(by_title))

    def _time_s(self, stamp: str | None, device: SeenGpu) -> float | None:
        if stamp:
            self.is_dated = True
            return epoch_s(stamp) if ":" in stamp else float(stamp)
        self._samples[device.origin, device.number] += 1
        return scaled(self._delay_s, self._samples[device.origin, device.number])


def recognises(source: Source) -> bool:
    for header in _HEADER.finditer(source.opening):
        if "Entity" in header[0] or _COLUMNS.keys() & header["titles"].split():
            return True
    return False


def read(source: Source, options: Options) -> Capture:
    dmon = _Dmon(source, options)
    for line in source.lines():
        try:
            dmon.take(line)
        except ValueError as error:
            raise source.fault(line.number, error) from None
    try:
        capture = dmon.log.capture(dated=dmon.is_dated)
    except NothingUsable as refusal:
        advice = "Rows of MIG slices are not read." if dmon.has_slices else _ADVICE
        raise NothingUsable(f"{refusal} {advice}") from None
    if dmon.has_slices:
        capture.notes.append("Its rows of MIG slices are left out, and those of the whole cards are read.")
    return capture


def _readings(by_title: dict[str, str]) -> Readings:
    taken = (title for title in _COLUMNS if title in by_title)
    return {_COLUMNS[title][0]: scaled(number(by_title[title]), _COLUMNS[title][1]) for title in taken}


def _gpu(by_title: dict[str, str]) -> Gpu:
    total_mib = number(by_title.get("FBTTL", ""))
    return Gpu(
        name=by_title.get("DVNAM"),
        memory_total_bytes=round(total_mib * MIB) if total_mib else None,
        power_limit_w=number(by_title.get("EPLMT") or by_title.get("PMLMT", "")),
        default_power_limit_w=number(by_title.get("PMDEF", "")),
        max_sm_clock_mhz=number(by_title.get("SMMAX", "")),
    )


FORMAT = Format(kind="dcgmi-dmon", description="the output of `dcgmi dmon`", recognises=recognises, read=read)
