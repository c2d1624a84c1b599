"""The table that plain `nvidia-smi` prints, once or many times, anywhere in a text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from hvbench.importers.capture import Capture
from hvbench.importers.gpu_log import GpuLog
from hvbench.importers.options import Options
from hvbench.importers.series import Readings
from hvbench.importers.source import Source
from hvbench.importers.values import MIB, epoch_s, times

_MAX_SNAPSHOTS = 256
_BANNER = re.compile(r"\| *NVIDIA-SMI \d")
_FIRST_ROW = re.compile(r"\|\s*(\d+)\s+([^|]{1,60}?)\s+(?:On|Off|N/A|WDDM|TCC|MCDM)\s*\|\s*[0-9A-Fa-f]+:\w\w:")
_SECOND_ROW = re.compile(r"\|\s*(?:\d+%|N/A|ERR!)([^|]*)\|([^|]*)\|([^|]*)\|")
_DATE = re.compile(
    r"[A-Z][a-z]{2} [A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d (?:[A-Z]+ )?\d{4}$|^\d{4}-\d\d-\d\d[ T][\d:]{8}$"
)


@dataclass
class _Table:
    host: str = ""
    time_s: float | None = None
    gpus: dict[int, tuple[Readings, dict[str, Any]]] = field(default_factory=dict)

    def add_to(self, log: GpuLog) -> GpuLog:
        log.host = self.host
        for index, (readings, facts) in self.gpus.items():
            log.add(index, self.time_s, readings, facts)
        return log


def recognises(source: Source) -> bool:
    return bool(_BANNER.search(source.opening) or _FIRST_ROW.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    log, first_tables = GpuLog(), list[_Table]()
    for table in _tables(source):
        table.add_to(log)
        if len(first_tables) <= _MAX_SNAPSHOTS:
            first_tables.append(table)
    capture = log.capture(source)
    if 1 < len(first_tables) <= _MAX_SNAPSHOTS and not any(table.host for table in first_tables):
        capture.machines[0].snapshots = [table.add_to(GpuLog()).machines()[0] for table in first_tables]
    return capture


def _tables(source: Source) -> Iterator[_Table]:
    prompts, table, time_s, gpu = GpuLog(), _Table(), None, None
    for number, line in source.lines():
        if first := _FIRST_ROW.search(line):
            gpu = int(first[1]), first[2]
        elif gpu and (second := _SECOND_ROW.search(line)):
            if gpu[0] in table.gpus:
                yield table
                table = _Table()
            if not table.gpus:
                table.host, table.time_s, time_s = prompts.host, time_s, None
            table.gpus[gpu[0]] = _readings(gpu[1], *second.groups())
            gpu = None
        elif _BANNER.search(line):
            if table.gpus:
                yield table
            table, gpu = _Table(), None
        elif not line.startswith(("|", "+")):
            prompts.is_command(line)
            if date := _DATE.search(line):
                try:
                    time_s = epoch_s(date[0])
                except ValueError as error:
                    raise source.fault(number, error) from None
    if table.gpus:
        yield table


def _readings(name: str, state: str, memory: str, load: str) -> tuple[Readings, dict[str, Any]]:
    readings = {
        "temperature_c": _found(r"(\d+)C", state),
        "power_w": _found(r"(\d+)W\s*/", state),
        "memory_used_bytes": times(_found(r"(\d+)Mi?B\s*/", memory), MIB),
        "utilization_pct": _found(r"(\d+)%", load),
    }
    total_bytes = times(_found(r"/\s*(\d{1,9})Mi?B", memory), MIB)
    return readings, {"name": name, "power_limit_w": _found(r"/\s*(\d+)W", state), "memory_total_bytes": total_bytes}


def _found(pattern: str, cell: str) -> float | None:
    return float(match[1]) if (match := re.search(pattern, cell)) else None
