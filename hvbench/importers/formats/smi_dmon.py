"""`nvidia-smi dmon`, with any choice of columns, with or without `-o DT`."""

import re
from collections import defaultdict

from hvbench.importers.capture import Capture, Gpu
from hvbench.importers.gpu_log import GpuLog
from hvbench.importers.local_time import DayClock
from hvbench.importers.options import Options
from hvbench.importers.source import Source
from hvbench.importers.values import MIB, epoch_s, number, times

# The header of `nvidia-smi pmon`, which has a row for each process, goes on with "pid".
_HEADER = re.compile(r"^#?\s*(?:date[ ,\t]+)?(?:time[ ,\t]+)?gpu[ ,\t]+(?:pwr|sm|fb|mclk)\b", re.I | re.M)
_ROW = re.compile(r"\d[\d\s,:./-]*(?:N/A[\d\s,.-]*)*")
_COLUMNS = {
    "pwr": ("power_w", 1),
    "gtemp": ("temperature_c", 1),
    "temp": ("temperature_c", 1),
    "sm": ("utilization_pct", 1),
    "mem": ("memory_activity_pct", 1),
    "mclk": ("memory_clock_mhz", 1),
    "pclk": ("sm_clock_mhz", 1),
    "fb": ("memory_used_bytes", MIB),
}


def recognises(source: Source) -> bool:
    return bool(_HEADER.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    log = GpuLog(source, options)
    clocks: dict[tuple[str, str], DayClock] = defaultdict(DayClock)
    header: list[str] = []
    last_width = 0
    for line_number, line in source.lines():
        if _HEADER.match(line):
            header = _cells(line.lstrip("#").lower())
            last_width = _last_width(line)
            log.take_heading()
        elif not log.take_prose(line) and header and _ROW.fullmatch(line):
            cells = _cells(line)
            # Columns are aligned to the right, so a last cell that ends before its title does was cut off.
            if source.unterminated and (len(cells) < len(header) or _last_width(line) < last_width):
                break
            if len(cells) != len(header):
                log.uneven += 1
                continue
            row = dict(zip(header, cells, strict=True))
            try:
                readings = {to: times(number(row[name]), by) for name, (to, by) in _COLUMNS.items() if name in row}
                log.add(int(row["gpu"]), _time_s(row, clocks[log.origin]), readings, Gpu())
            except ValueError as error:
                raise source.fault(line_number, error) from None
    return log.capture(dated="date" in header)


def _cells(line: str) -> list[str]:
    return line.replace(",", " ").split()


def _last_width(line: str) -> int:
    return len(line) - len(line.rpartition(" ")[0].rstrip())


def _time_s(row: dict[str, str], clock: DayClock) -> float | None:
    if "time" not in row:
        return None
    if "date" not in row:
        return clock(row["time"])
    return epoch_s(re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", row["date"]) + " " + row["time"])
