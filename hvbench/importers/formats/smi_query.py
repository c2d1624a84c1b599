"""`nvidia-smi --query-gpu=... --format=csv`, with or without units and the header."""

import csv
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from hvbench.errors import UserError
from hvbench.importers.capture import Capture, Gpu
from hvbench.importers.gpu_log import GpuLog
from hvbench.importers.options import Options
from hvbench.importers.source import Source
from hvbench.importers.values import MIB, coarse_number, epoch_s, is_not_taken, number, times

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
_DESCRIPTIONS = ("name", "gpu_name", *_IDENTITIES, *(field for _, *fields in _LIMITS.values() for field in fields))
# Users add such a column when they gather several hosts' rows. New drivers have a hostname, mostly [N/A].
_HOST_COLUMNS = ("hostname", "host", "node")
_FIELDS = {field for _, *fields in _READINGS.values() for field in fields}
_DELIMITERS = "\t;|,"
_DELIMITER = re.compile(f"[{_DELIMITERS}]")
_HEADER = re.compile(
    rf"(?:^|[,;\t|])[ \"]*(?:{'|'.join(map(re.escape, _FIELDS))}) ?(?:\[\S+\])?[ \"]*(?:[,;\t|]|$)", re.I | re.M
)
_BARE_ROW = re.compile(
    r"^\"?\d{4}/\d\d/\d\d [\d:.]+\"?(?=[,;\t]).*[,;\t][ \"]*\d[\d.]*(?: \S+)?\"?(?:[,;\t].*)?$"
    r"|^[^|\n]{0,200}?\d (?:%|MiB|W)\"?[,;\t][ \"]*\d[\d.,]* (?:%|MiB|W)\b.*",
    re.M,
)
_LONE_READING = re.compile(r'"?(?:\d[\d.,]* ?(?:%|MiB|W|MHz|C)?|\[[^]]*\]|N/A)"?')
_WORD = re.compile("[a-z]+")
_QUERY = re.compile(r"--query-gpu[= ]['\"]?([\w.,]+)")
_WITH_UNIT = re.compile(r"(.*\d)\s*(%|[A-Za-z]+)")

_Row = dict[str, str]


def recognises(source: Source) -> bool:
    return bool(_has_header(source) or _BARE_ROW.search(source.opening))


def _has_header(source: Source) -> bool:
    opening = source.opening.lower()
    if not any(field in opening for field in _FIELDS):
        return False
    for line, following in itertools.pairwise([*source.opening.split("\n"), ""]):
        # nvidia-smi's help, too, has a field's name alone on a line.
        if _is_header(line) and (_DELIMITER.search(line) or _LONE_READING.fullmatch(following)):
            return True
    return False


def _is_header(line: str) -> bool:
    return "query-gpu" not in line and bool(_HEADER.search(line))


def read(source: Source, options: Options) -> Capture:
    log = GpuLog(source, options)
    gpu_count = _gpu_count(source, options)
    rows_seen: Counter[tuple[str, str]] = Counter()
    indices: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for line_number, row in _rows(source, options, log):
        try:
            gpu = _gpu(tuple(row.get(field, "") for field in _DESCRIPTIONS))
            index = number(row.get("index", ""))
            if index is None:
                identity = next((row[field] for field in _IDENTITIES if field in row), None)
                if identity is None and gpu_count is None:
                    identity = gpu.name
                if identity is None:
                    index = rows_seen[log.origin] % (gpu_count or 1)
                else:
                    index = indices[log.origin].setdefault(identity, len(indices[log.origin]))
                rows_seen[log.origin] += 1
            log.add(int(index), _time_s(row), _quantities(row, _READINGS) | {"throttle_reasons": _mask(row)}, gpu)
        except ValueError as error:
            raise source.fault(line_number, error) from None
    capture = log.capture()
    if gpu_count is None:
        capture.notes.append("Its rows name no GPU, so they are read as one GPU's. Add index to --query-gpu.")
    elif gpu_count > 1:
        capture.notes.append(f"It has no index column. Its rows come in groups of {gpu_count}, read as that many GPUs.")
    return capture


def _rows(source: Source, options: Options, log: GpuLog) -> Iterator[tuple[int, _Row]]:
    has_header = _has_header(source)
    header, delimiter = ([], "") if has_header else _stated_header(source, options)
    last_cell = ""
    for line_number, line in source.lines():
        if log.take_prose(line) or line.startswith("#"):
            continue
        # Rows far outnumber headers, and only the first header can start with a digit.
        if has_header and not line[0].isdigit() and _is_header(line):
            delimiter = max(_DELIMITERS, key=line.count) if _DELIMITER.search(line) else ";"
            header = [_field(title) for title in _cells(line, delimiter)]
            log.take_heading()
            continue
        if len(header) == 1 and not _LONE_READING.fullmatch(line):
            # Any line would fit a single column, so prose ends it.
            if has_header:
                header = []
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
        row = dict(zip(header, cells, strict=False))
        for column in _HOST_COLUMNS:
            if not is_not_taken(row.get(column, "")):
                log.name_host(row[column])
        yield line_number, row


@lru_cache(maxsize=1024)
def _field(title: str) -> str:
    """The field that a column's title names, without its unit, and however its words are joined."""
    title = title.partition("[")[0].strip().lower()
    words = _WORD.findall(title)
    return next((field for field in (*_FIELDS, *_MASKS, *_DESCRIPTIONS) if _WORD.findall(field) == words), title)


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
    log = GpuLog(source, options)
    by_origin = defaultdict(list)
    for _, row in itertools.islice(_rows(source, options, log), 8 * _MAX_GPUS):
        by_origin[log.origin].append(row)
    rows: list[_Row] = max(by_origin.values(), key=len, default=[])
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


@lru_cache(maxsize=1024)
def _gpu(descriptions: tuple[str, ...]) -> Gpu:
    """From a row's cells for _DESCRIPTIONS, in which "[N/A]" and its like stand for what is not known."""
    cells = zip(_DESCRIPTIONS, descriptions, strict=True)
    row = {field: cell for field, cell in cells if cell and not cell.startswith("[") and "N/A" not in cell}
    limits = _quantities(row, _LIMITS)
    total_bytes = limits.get("memory_total_bytes")
    bus_id = row.get("pci.bus_id") or row.get("gpu_bus_id")
    return Gpu(
        name=row.get("name") or row.get("gpu_name"),
        bus_id=bus_id and bus_id.lower(),
        uuid=row.get("uuid") or row.get("gpu_uuid"),
        memory_total_bytes=None if total_bytes is None else round(total_bytes),
        power_limit_w=limits.get("power_limit_w"),
    )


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
    text = match[1] if match else cell
    value = coarse_number(text) if unit in ("MiB", "MHz") else number(text)
    if value is not None and (value < 0 or (unit == "%" and value > 100)):
        raise ValueError(f"{field} cannot be {cell[:40]}; check the columns' names")
    return value
