"""`nvidia-smi dmon`, with any choice of columns, with or without `-o DT`."""

import re
from collections import defaultdict

from hvbench.importers.capture import Capture, Gpu
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.gpu_log import GpuLog, SeenGpu
from hvbench.importers.parsing.local_time import DayClock
from hvbench.importers.parsing.origins import Origin, Origins, is_prose
from hvbench.importers.parsing.values import MIB, epoch_s, number, scaled
from hvbench.importers.series import Readings
from hvbench.importers.source import Source

# The header of `nvidia-smi pmon`, which has a row for each process, goes on with "pid".
_HEADER = re.compile(r"^#?\s*(?:date[ ,\t]+)?(?:time[ ,\t]+)?gpu[ ,\t]+(?:pwr|sm|fb|mclk)\b", re.I | re.M)
_ROW = re.compile(r"\d[\d\s,:./-]*(?:N/A[\d\s,.-]*)*")
# For each title, the column of the gpus table and the factor to that column's unit.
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
    origins = Origins()
    clocks: dict[Origin, DayClock] = defaultdict(DayClock)
    header: list[str] = []
    last_title_width = 0
    for line in source.lines():
        if _HEADER.match(line.text):
            header = _cells(line.text.lstrip("#").lower())
            last_title_width = _last_width(line.text)
            log.take_heading(line.writer)
        elif is_prose(line.text):
            origins.take_prose(line)
        elif header and _ROW.fullmatch(line.text):
            cells = _cells(line.text)
            # Columns are aligned to the right, so a last cell that ends before its title does was cut off.
            if line.may_be_cut and (len(cells) < len(header) or _last_width(line.text) < last_title_width):
                break
            if len(cells) != len(header):
                log.uneven_lines += 1
                continue
            row = dict(zip(header, cells, strict=True))
            origin = origins[line.writer]
            try:
                readings = _readings(row)
                log.add(SeenGpu(origin, int(row["gpu"]), Gpu()), _time_s(row, clocks[origin]), readings)
            except ValueError as error:
                raise source.fault(line.number, error) from None
    return log.capture(dated="date" in header)


def _readings(row: dict[str, str]) -> Readings:
    return {column: scaled(number(row[title]), factor) for title, (column, factor) in _COLUMNS.items() if title in row}


def _cells(line: str) -> list[str]:
    return line.replace(",", " ").split()


def _last_width(line: str) -> int:
    """The width of the last column, with the space before it."""
    return len(line) - len(line.rpartition(" ")[0].rstrip())


def _time_s(row: dict[str, str], clock: DayClock) -> float | None:
    if "time" not in row:
        return None
    if "date" not in row:
        return clock(row["time"])
    date = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", row["date"])
    return epoch_s(f"{date} {row['time']}")


FORMAT = Format(kind="nvidia-smi-dmon", description="nvidia-smi's dmon output", recognises=recognises, read=read)
