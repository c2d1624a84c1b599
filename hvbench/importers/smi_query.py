"""`nvidia-smi --query-gpu=... --format=csv`, with or without units and the header."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from hvbench.errors import UserError
from hvbench.importers.capture import Capture
from hvbench.importers.gpu_log import GpuLog
from hvbench.importers.options import Options
from hvbench.importers.source import Source
from hvbench.importers.values import MIB, epoch_s, number, times

_MAX_GPUS = 16
# Each reading's unit, and the fields that give it, best first.
_READINGS = {
    "utilization_pct": ("%", "utilization.gpu"),
    "memory_activity_pct": ("%", "utilization.memory"),
    "memory_used_bytes": ("MiB", "memory.used"),
    "power_w": ("W", "power.draw", "power.draw.average", "power.draw.instant"),
    "temperature_c": ("C", "temperature.gpu"),
    "sm_clock_mhz": ("MHz", "clocks.current.sm", "clocks.sm", "clocks.current.graphics", "clocks.gr"),
    "memory_clock_mhz": ("MHz", "clocks.current.memory", "clocks.mem"),
}
_LIMITS = {
    "memory_total_bytes": ("MiB", "memory.total"),
    "power_limit_w": ("W", "enforced.power.limit", "power.limit"),
}
_MASKS = ("clocks_event_reasons.active", "clocks_throttle_reasons.active")
_IDENTITIES = ("pci.bus_id", "gpu_bus_id", "uuid", "gpu_uuid", "serial", "gpu_serial")
_FIELDS = {field for _, *fields in _READINGS.values() for field in fields}
_DELIMITERS = "\t;|,"
_HEADER = re.compile(
    rf"(?:^|[,;\t|])[ \"]*(?:{'|'.join(map(re.escape, _FIELDS))}) ?(?:\[\S+\])?[ \"]*(?:[,;\t|]|$)", re.I | re.M
)
_BARE_ROW = re.compile(
    r"^\"?\d{4}/\d\d/\d\d [\d:.]+\"?[,;\t].*|^[^|\n]{0,200}?\d (?:%|MiB|W)\"?[,;\t][ \"]*\d[\d.,]* (?:%|MiB|W)\b.*",
    re.M,
)
_QUERY = re.compile(r"--query-gpu[= ]['\"]?([\w.,]+)")
_WITH_UNIT = re.compile(r"(.*\d)\s*(%|[A-Za-z]+)")

_Row = dict[str, str]


def recognises(source: Source) -> bool:
    return bool(_has_header(source) or _BARE_ROW.search(source.opening))


def _has_header(source: Source) -> bool:
    opening = source.opening.lower()
    return any(field in opening for field in _FIELDS) and any(map(_is_header, opening.split("\n")))


def _is_header(line: str) -> bool:
    return "query-gpu" not in line and bool(_HEADER.search(line))


def read(source: Source, options: Options) -> Capture:
    log = GpuLog()
    gpu_count, numbers, seen = _gpu_count(source, options), dict[tuple[str, str], int](), set()
    for position, (line_number, row) in enumerate(_rows(source, options, log)):
        try:
            if identity := next((row[field] for field in _IDENTITIES if field in row), None):
                index = numbers.setdefault((log.host, identity), sum(host == log.host for host, _ in numbers))
            else:
                index = position % (gpu_count or 1)
            if (own := number(row.get("index", ""))) is not None:
                index = int(own)
            facts = {} if (log.host, index) in seen else _facts(row)
            seen.add((log.host, index))
            log.add(index, _time_s(row), _quantities(row, _READINGS) | {"throttle_reasons": _mask(row)}, facts)
        except ValueError as error:
            raise source.fault(line_number, error) from None
    capture = log.capture(source)
    if gpu_count is None:
        capture.notes.append("Its rows name no GPU, so they are read as one GPU's. Add index to --query-gpu.")
    elif gpu_count > 1:
        capture.notes.append(f"It has no index column. Its rows come in groups of {gpu_count}, read as that many GPUs.")
    return capture


def _rows(source: Source, options: Options, log: GpuLog) -> Iterator[tuple[int, _Row]]:
    header, delimiter = ([], "") if _has_header(source) else _stated_header(source, options)
    last_cell = ""
    for line_number, line in source.lines():
        if log.is_command(line) or line.startswith("#"):
            continue
        # Rows far outnumber headers, and only the first header can start with a digit.
        if not line[0].isdigit() and _is_header(line):
            delimiter = max(_DELIMITERS, key=line.count) if re.search("[,;\t|]", line) else ";"
            header = [re.sub(r" ?\[.*", "", cell).lower() for cell in _cells(line, delimiter)]
            continue
        if not header or not re.search(r"\d|N/A", line):
            continue
        cells = _cells(line, delimiter)
        if source.unterminated and (len(cells) < len(header) or _is_cut(cells[-1], last_cell)):
            break
        if len(cells) < len(header) or any(cells[len(header) :]):
            log.uneven += len(cells) > 1
            continue
        last_cell = cells[-1]
        yield line_number, dict(zip(header, cells, strict=False))


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _is_cut(cell: str, cell_above: str) -> bool:
    """A whole cell has the unit of the one above it, and as many decimals if it has none."""
    ending, ending_above = (re.sub(r"\d", "0", text.lstrip("0123456789")) for text in (cell, cell_above))
    return ending != ending_above and ending_above.startswith(ending)


def _stated_header(source: Source, options: Options) -> tuple[list[str], str]:
    """From --columns, or from the command if it was pasted too."""
    query = _QUERY.search(source.opening)
    header = list(options.columns or (query[1].split(",") if query else ()))
    bare = _BARE_ROW.search(source.opening)
    line = bare[0] if bare else source.opening.strip().partition("\n")[0]
    delimiter = next((mark for mark in _DELIMITERS if mark in line), ",")
    count = len(_cells(line, delimiter))
    if not header:
        raise UserError(
            f"{source.path} is nvidia-smi's CSV without a header, and units do not tell its {count} columns apart "
            f"({line[:120]}). Name them as you did for --query-gpu, such as --columns timestamp,utilization.gpu,..."
        )
    if count != len(header):
        raise UserError(f"{source.path} has {count} columns ({line[:120]}), but --columns names {len(header)}.")
    if not _FIELDS.intersection(header):
        raise UserError(f"--columns names none of the fields that hvbench reads: {', '.join(sorted(_FIELDS))}.")
    return header, delimiter


def _gpu_count(source: Source, options: Options) -> int | None:
    """How many GPUs take turns in rows that do not name theirs; None if nothing shows it."""
    rows = [row for _, row in itertools.islice(_rows(source, options, GpuLog()), 8 * _MAX_GPUS)]
    if len(rows) < 2 or rows[0].keys() & {"index", *_IDENTITIES}:
        return 1
    try:
        times_s = [time_s for time_s in map(_time_s, rows) if time_s is not None]
    except ValueError:
        return None  # Reading the rows reports the line.
    if len(times_s) < len(rows):
        return None
    # One query's rows are milliseconds apart, and queries much more.
    gaps_s = np.diff(times_s)
    if len(rows) <= _MAX_GPUS and abs(gaps_s).max() < 0.05:
        return len(rows)
    for count in range(2, min(_MAX_GPUS, len(gaps_s)) + 1):
        between = np.arange(1, len(rows)) % count == 0
        if gaps_s[between].min() > 3 * gaps_s[~between].max() >= 0:
            return count
    return 1


def _time_s(row: _Row) -> float | None:
    return epoch_s(row["timestamp"]) if row.get("timestamp") else None


def _facts(row: _Row) -> dict[str, Any]:
    texts = {fact: row.get(fact) or row.get(f"gpu_{fact}") or "" for fact in ("name", "uuid")}
    limits = {fact: value for fact, value in _quantities(row, _LIMITS).items() if value is not None}
    if "memory_total_bytes" in limits:
        limits["memory_total_bytes"] = round(limits["memory_total_bytes"])
    return {fact: text for fact, text in texts.items() if text and "N/A" not in text} | limits


def _mask(row: _Row) -> int | None:
    return next((int(row[field], 16) for field in _MASKS if row.get(field, "").lower().startswith("0x")), None)


def _quantities(row: _Row, wanted: dict[str, tuple[str, ...]]) -> dict[str, float | None]:
    found: dict[str, float | None] = {}
    for column, (unit, *fields) in wanted.items():
        for field in fields:
            if field in row and found.get(column) is None:
                found[column] = times(_quantity(row[field], field, unit), MIB if unit == "MiB" else 1)
    return found


def _quantity(cell: str, field: str, unit: str) -> float | None:
    match = _WITH_UNIT.fullmatch(cell)
    if match and match[2].lower() != unit.lower():
        raise ValueError(f"{field} is in {unit}, but its cell is {cell[:40]!r}; check the columns' names")
    value = number(match[1] if match else cell)
    if value is not None and (value < 0 or (unit == "%" and value > 100)):
        raise ValueError(f"{field} cannot be {cell[:40]}; check the columns' names")
    return value
