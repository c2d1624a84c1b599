"""The table that plain `nvidia-smi` prints, once or many times, anywhere in a text."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from hvbench.importers.capture import Capture, Gpu
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.gpu_log import GpuLog, SeenGpu
from hvbench.importers.parsing.origins import Origin, Origins
from hvbench.importers.parsing.values import MIB, epoch_s, scaled
from hvbench.importers.series import Readings
from hvbench.importers.source import Line, Source

_BANNER = re.compile(r"\| *NVIDIA-SMI \d")
# Each GPU has two rows. The first says which GPU it is, and the second has its readings.
_FIRST_ROW = re.compile(
    r"\|\s*(?P<index>\d+)\s+(?P<name>[^|]{1,60}?)\s+(?:On|Off|N/A|WDDM|TCC|MCDM)\s*\|\s*"
    r"(?P<bus_id>[0-9A-Fa-f]+:\w\w:[\w.]*)"
)
_SECOND_ROW = re.compile(r"\|\s*(?:\d+%|N/A|ERR!)(?P<state>[^|]*)\|(?P<memory>[^|]*)\|(?P<load>[^|]*)\|")
# A card that MIG splits has this word in place of its count of ECC errors, and no utilisation.
_MIG_IS_ON = re.compile(r"\|\s*On\s*\|\s*$")
_DATE = re.compile(
    r"[A-Z][a-z]{2} [A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d (?:[A-Z]+ )?\d{4}$|^\d{4}-\d\d-\d\d[ T][\d:]{8}$"
)


@dataclass
class _Table:
    """How far one writer has come in its table. Several ranks' lines may be interleaved."""

    time_s: float | None = None
    next_time_s: float | None = None
    """The last date that was printed, which belongs to the next table."""
    indices: set[int] = field(default_factory=set)
    first_row: re.Match[str] | None = None
    """The first row of the GPU whose second row is still to come."""


def recognises(source: Source) -> bool:
    return bool(_BANNER.search(source.opening) or _FIRST_ROW.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    log = GpuLog(source, options)
    origins = Origins()
    tables: dict[str, _Table] = defaultdict(_Table)
    for line in source.lines():
        try:
            _take(line, tables[line.writer], origins, log)
        except ValueError as error:
            raise source.fault(line.number, error) from None
    return log.capture()


def _take(line: Line, table: _Table, origins: Origins, log: GpuLog) -> None:
    first_row = _FIRST_ROW.search(line.text)
    if first_row:
        table.first_row = first_row
        return
    second_row = _SECOND_ROW.search(line.text)
    if table.first_row and second_row:
        _add_gpu(table.first_row, second_row, table, origins[line.writer], log)
        table.first_row = None
    elif _BANNER.search(line.text):
        table.indices.clear()
        table.first_row = None
    elif not line.text.startswith(("|", "+")):
        origins.take_prose(line)
        date = _DATE.search(line.text)
        if date:
            table.next_time_s = epoch_s(date[0])


def _add_gpu(first_row: re.Match[str], second_row: re.Match[str], table: _Table, origin: Origin, log: GpuLog) -> None:
    index = int(first_row["index"])
    if index in table.indices:  # A new table whose banner was not pasted.
        table.indices.clear()
    if not table.indices:
        log.take_heading(origin.writer)
        table.time_s = table.next_time_s
        table.next_time_s = None
    table.indices.add(index)
    log.add(SeenGpu(origin, index, _gpu(first_row, second_row)), table.time_s, _readings(second_row))


def _readings(second_row: re.Match[str]) -> Readings:
    state, memory, load = second_row.groups()
    return {
        "temperature_c": _found(r"(\d+)C", state),
        "power_w": _found(r"(\d+)W\s*/", state),
        "memory_used_bytes": scaled(_found(r"(\d+)Mi?B\s*/", memory), MIB),
        "utilization_pct": _found(r"(\d+)%", load),
    }


def _gpu(first_row: re.Match[str], second_row: re.Match[str]) -> Gpu:
    total_mib = _found(r"/\s*(\d{1,9})Mi?B", second_row["memory"])
    has_mig = _MIG_IS_ON.search(first_row.string) and "%" not in second_row["load"]
    return Gpu(
        name=first_row["name"],
        bus_id=first_row["bus_id"].lower(),
        memory_total_bytes=None if total_mib is None else round(total_mib * MIB),
        power_limit_w=_found(r"/\s*(\d+)W", second_row["state"]),
        has_mig=True if has_mig else None,
    )


def _found(pattern: str, cell: str) -> float | None:
    """The number that the pattern finds in a cell, if it finds one."""
    match = re.search(pattern, cell)
    return float(match[1]) if match else None


FORMAT = Format(kind="nvidia-smi-table", description="nvidia-smi's table", recognises=recognises, read=read)
