"""`nvidia-smi --query-gpu=... --format=csv`, with or without units and the header."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from hvbench.errors import UserError
from hvbench.importers.capture import Capture
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing.gpu_log import GpuLog
from hvbench.importers.parsing.origins import Origin
from hvbench.importers.parsing.query_fields import IDENTITY_FIELDS, READING_FIELDS
from hvbench.importers.parsing.query_rows import (
    DELIMITER,
    DELIMITERS,
    LONE_READING,
    Layout,
    RowReader,
    cells_of,
    is_header,
)
from hvbench.importers.parsing.query_samples import SampleParser
from hvbench.importers.parsing.values import epoch_s
from hvbench.importers.source import Source

_MAX_GPUS = 16
_ROWS_TO_COUNT_GPUS = 8 * _MAX_GPUS
# One query's rows are milliseconds apart, and queries much more.
_WITHIN_A_QUERY_S = 0.05
_BETWEEN_QUERIES_FACTOR = 3
# A row that starts with nvidia-smi's timestamp, or has two readings with their units.
_BARE_ROW = re.compile(
    r"^\"?\d{4}/\d\d/\d\d [\d:.]+\"?(?=[,;\t]).*[,;\t][ \"]*\d[\d.]*(?: \S+)?\"?(?:[,;\t].*)?$"
    r"|^[^|\n]{0,200}?\d (?:%|MiB|W)\"?[,;\t][ \"]*\d[\d.,]* (?:%|MiB|W)\b.*",
    re.M,
)
_QUERY = re.compile(r"--query-gpu[= ]['\"]?([\w.,]+)")

_Row = dict[str, str]


def recognises(source: Source) -> bool:
    return _has_header(source) or bool(_BARE_ROW.search(source.opening))


def is_meant_by_options(source: Source, options: Options) -> bool:
    """Whether --columns names the columns of bare numbers, which is all that is left without header, units or times."""
    return bool(options.columns) and source.opening.strip()[:1].isdigit()


def read(source: Source, options: Options) -> Capture:
    stated_layout = None if _has_header(source) else _stated_layout(source, options)
    gpu_count = _gpu_count(RowReader(source, stated_layout))
    rows = RowReader(source, stated_layout)
    parser = SampleParser(source, gpu_count)
    log = GpuLog(source, options)
    for batch in rows.batches():
        log.add_many(parser.parse(batch))
    log.uneven_lines = rows.uneven_lines
    capture = log.capture()
    if gpu_count is None:
        capture.notes.append("Its rows name no GPU, so they are read as one GPU's. Add index to --query-gpu.")
    elif gpu_count > 1:
        capture.notes.append(f"It has no index column. Its rows come in groups of {gpu_count}, read as that many GPUs.")
    return capture


def _has_header(source: Source) -> bool:
    opening = source.opening.lower()
    if not any(field in opening for field in READING_FIELDS):
        return False
    for line, following in itertools.pairwise([*source.opening.split("\n"), ""]):
        # nvidia-smi's help, too, has a field's name alone on a line.
        if is_header(line) and (DELIMITER.search(line) or LONE_READING.fullmatch(following)):
            return True
    return False


def _stated_layout(source: Source, options: Options) -> Layout:
    """The layout of a file without a header, from --columns, or from the command if it was pasted too."""
    fields = options.columns
    query = _QUERY.search(source.opening)
    if query and not fields:
        fields = tuple(query[1].split(","))
    bare_row = _BARE_ROW.search(source.opening)
    row = bare_row[0] if bare_row else source.opening.strip().partition("\n")[0]
    delimiters = [mark for mark in DELIMITERS if mark in row]
    delimiter = delimiters[0] if delimiters else ","
    count = len(cells_of(row, delimiter))
    if not fields:
        raise UserError(
            f"{source.path} is nvidia-smi's CSV without a header, and units do not tell its {count} columns apart "
            f"({row[:120]}). Name them as you did for --query-gpu, such as --columns timestamp,utilization.gpu,..."
        )
    if count != len(fields):
        raise UserError(f"{source.path} has {count} columns ({row[:120]}), but --columns names {len(fields)}.")
    if READING_FIELDS.isdisjoint(fields):
        raise UserError(f"--columns names none of the fields that hvbench reads: {', '.join(sorted(READING_FIELDS))}.")
    return Layout(fields, delimiter)


def _gpu_count(reader: RowReader) -> int | None:
    """How many GPUs take turns in rows that do not name theirs, by the first rows' times. None if nothing shows it."""
    by_origin = defaultdict(list)
    for origin, row in itertools.islice(_single_rows(reader), _ROWS_TO_COUNT_GPUS):
        by_origin[origin].append(row)
    rows: list[_Row] = max(by_origin.values(), key=len, default=[])
    if len(rows) < 2 or rows[0].keys() & {"index", *IDENTITY_FIELDS}:
        return 1
    try:
        gaps_s = np.diff([epoch_s(row.get("timestamp", "")) for row in rows])
    except ValueError:
        return None  # A time is missing, or is damaged and will be reported with its line.
    if len(rows) <= _MAX_GPUS and abs(gaps_s).max() < _WITHIN_A_QUERY_S:
        return len(rows)
    for count in range(2, min(_MAX_GPUS, len(gaps_s)) + 1):
        is_between_queries = np.arange(1, len(rows)) % count == 0
        longest_within_s = gaps_s[~is_between_queries].max()
        if longest_within_s >= 0 and gaps_s[is_between_queries].min() > _BETWEEN_QUERIES_FACTOR * longest_within_s:
            return count
    return 1


def _single_rows(reader: RowReader) -> Iterator[tuple[Origin, _Row]]:
    for batch in reader.batches():
        fields, delimiter = batch.layout
        for origin, text in zip(batch.origins, batch.texts, strict=True):
            yield origin, dict(zip(fields, cells_of(text, delimiter), strict=False))


FORMAT = Format(
    kind="nvidia-smi-csv",
    description="nvidia-smi's CSV",
    recognises=recognises,
    read=read,
    is_meant_by_options=is_meant_by_options,
)
