"""The table that plain `nvidia-smi` prints, once or many times, anywhere in a text."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from hvbench.importers.capture import Capture, Gpu
from hvbench.importers.gpu_log import GpuLog
from hvbench.importers.options import Options
from hvbench.importers.series import Readings
from hvbench.importers.source import Source
from hvbench.importers.values import MIB, epoch_s, times

_BANNER = re.compile(r"\| *NVIDIA-SMI \d")
_FIRST_ROW = re.compile(r"\|\s*(\d+)\s+([^|]{1,60}?)\s+(?:On|Off|N/A|WDDM|TCC|MCDM)\s*\|\s*([0-9A-Fa-f]+:\w\w:[\w.]*)")
_SECOND_ROW = re.compile(r"\|\s*(?:\d+%|N/A|ERR!)([^|]*)\|([^|]*)\|([^|]*)\|")
_DATE = re.compile(
    r"[A-Z][a-z]{2} [A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d (?:[A-Z]+ )?\d{4}$|^\d{4}-\d\d-\d\d[ T][\d:]{8}$"
)


@dataclass
class _Table:
    """How far one writer has come in its table. Several ranks' lines may be interleaved."""

    time_s: float | None = None
    next_time_s: float | None = None
    indices: set[int] = field(default_factory=set)
    first_row: re.Match[str] | None = None
    """Of the GPU whose second row is still to come."""


def recognises(source: Source) -> bool:
    return bool(_BANNER.search(source.opening) or _FIRST_ROW.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    log = GpuLog(source, options)
    tables: dict[str, _Table] = defaultdict(_Table)
    for line_number, line in source.lines():
        try:
            _take(line, tables[source.writer], log)
        except ValueError as error:
            raise source.fault(line_number, error) from None
    return log.capture()


def _take(line: str, table: _Table, log: GpuLog) -> None:
    if first_row := _FIRST_ROW.search(line):
        table.first_row = first_row
    elif table.first_row and (second_row := _SECOND_ROW.search(line)):
        index = int(table.first_row[1])
        if index in table.indices:  # A new table whose banner was not pasted.
            table.indices.clear()
        if not table.indices:
            log.take_heading()
            table.time_s = table.next_time_s
            table.next_time_s = None
        table.indices.add(index)
        log.add(index, table.time_s, _readings(second_row), _gpu(table.first_row, second_row))
        table.first_row = None
    elif _BANNER.search(line):
        table.indices.clear()
        table.first_row = None
    elif not line.startswith(("|", "+")):
        log.take_prose(line)
        if date := _DATE.search(line):
            table.next_time_s = epoch_s(date[0])


def _readings(second_row: re.Match[str]) -> Readings:
    state, memory, load = second_row.groups()
    return {
        "temperature_c": _found(r"(\d+)C", state),
        "power_w": _found(r"(\d+)W\s*/", state),
        "memory_used_bytes": times(_found(r"(\d+)Mi?B\s*/", memory), MIB),
        "utilization_pct": _found(r"(\d+)%", load),
    }


def _gpu(first_row: re.Match[str], second_row: re.Match[str]) -> Gpu:
    total_mib = _found(r"/\s*(\d{1,9})Mi?B", second_row[2])
    return Gpu(
        name=first_row[2],
        bus_id=first_row[3].lower(),
        memory_total_bytes=None if total_mib is None else round(total_mib * MIB),
        power_limit_w=_found(r"/\s*(\d+)W", second_row[1]),
    )


def _found(pattern: str, cell: str) -> float | None:
    return float(match[1]) if (match := re.search(pattern, cell)) else None
