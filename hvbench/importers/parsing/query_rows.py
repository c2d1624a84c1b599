"""Telling the rows of `nvidia-smi --query-gpu` from its headers and from the text around it."""

import csv
import enum
import itertools
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

from hvbench.importers.parsing.origins import Origin, Origins, is_prose
from hvbench.importers.parsing.query_fields import HOST_FIELDS, READING_FIELDS, field_of
from hvbench.importers.parsing.values import is_not_taken
from hvbench.importers.source import Line, LineBlock, Source

DELIMITERS = "\t;|,"
DELIMITER = re.compile(f"[{DELIMITERS}]")
LONE_READING = re.compile(r'"?(?:\d[\d.,]* ?(?:%|MiB|W|MHz|C)?|\[[^]]*\]|N/A)"?')

_MAX_ROW_CHARACTERS = 100_000
_HEADER = re.compile(
    rf"(?:^|[,;\t|])[ \"]*(?:{'|'.join(map(re.escape, READING_FIELDS))}) ?(?:\[\S+\])?[ \"]*(?:[,;\t|]|$)", re.I | re.M
)
_SIGN_OF_A_ROW = re.compile(r"\d|N/A")
DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


class Layout(NamedTuple):
    """The columns of the rows under one header."""

    fields: tuple[str, ...]
    delimiter: str


NO_LAYOUT = Layout((), ",")


@dataclass
class RowBatch:
    """Rows that have one layout, in the order of the file. The lists have an entry for each row."""

    layout: Layout
    texts: list[str] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    rows_after_headers: list[int] = field(default_factory=list)
    """The rows that are their writer's first after a header."""


class _Kind(enum.Enum):
    ROW = enum.auto()
    UNEVEN_ROW = enum.auto()
    HEADER = enum.auto()
    PROSE = enum.auto()
    END_OF_ROWS = enum.auto()
    OTHER = enum.auto()


_is_row = partial(operator.is_, _Kind.ROW)


class _KindOfShape(dict[bytes, _Kind]):
    """What lines are, by their shape: the line with every digit as 0. Millions of rows have few shapes."""

    def __init__(self, layout: Layout, has_headers: bool) -> None:
        self._layout = layout
        self._has_headers = has_headers

    def __missing__(self, shape: bytes) -> _Kind:
        self[shape] = self._kind_of(shape.decode())
        return self[shape]

    def _kind_of(self, text: str) -> _Kind:
        column_count = len(self._layout.fields)
        if is_prose(text):
            return _Kind.PROSE
        if not text or text.startswith("#"):
            return _Kind.OTHER
        if self._has_headers and not text[0].isdigit() and is_header(text):
            return _Kind.HEADER
        if column_count == 1 and not LONE_READING.fullmatch(text):
            # Any line would fit a single column, so any other text ends its rows.
            return _Kind.END_OF_ROWS if self._has_headers else _Kind.OTHER
        if column_count == 0 or not _SIGN_OF_A_ROW.search(text):
            return _Kind.OTHER
        cells = cells_of(text, self._layout.delimiter)
        if len(cells) >= column_count and not any(cells[column_count:]):
            return _Kind.ROW
        return _Kind.UNEVEN_ROW if len(cells) > 1 else _Kind.OTHER


class RowReader:
    """Gives a file's rows in batches. Without `stated_layout`, the file's headers give the layouts."""

    def __init__(self, source: Source, stated_layout: Layout | None) -> None:
        self.uneven_lines = 0
        self._source = source
        self._has_headers = stated_layout is None
        self._batch = RowBatch(stated_layout or NO_LAYOUT)
        self._host_places = _host_places(self._batch.layout)
        self._origins = Origins()
        self._writers_after_header: set[str] = set()
        self._last_cell = ""

    def batches(self) -> Iterator[RowBatch]:
        for block in self._source.line_blocks():
            yield from self._take_block(block)
            yield from self._start_batch(self._batch.layout)

    def _take_block(self, block: LineBlock) -> Iterator[RowBatch]:
        """Takes each stretch of rows at once, and then the line that ends it."""
        shapes = "\n".join(block.texts).encode().translate(DIGITS_TO_ZERO).split(b"\n")
        # A line that may be cut off never belongs to a stretch, because it needs a closer look.
        unread = iter(shapes[:-1] if block.last_may_be_cut else shapes)
        kinds = _KindOfShape(self._batch.layout, self._has_headers)
        start = 0
        while start < len(shapes):
            stretch = list(itertools.takewhile(_is_row, map(kinds.__getitem__, unread)))
            end = start + len(stretch)
            self._take_rows(block, start, end)
            if end == len(shapes):
                return
            line = block.line(end)
            kind = kinds[shapes[end]]
            if line.may_be_cut and kind in (_Kind.ROW, _Kind.UNEVEN_ROW) and self._is_cut(line.text):
                return
            if kind is _Kind.ROW:
                self._take_rows(block, end, end + 1)
            layout = self._take_other(line, kind)
            if layout != self._batch.layout:
                yield from self._start_batch(layout)
                kinds = _KindOfShape(layout, self._has_headers)
            start = end + 1

    def _take_rows(self, block: LineBlock, start: int, end: int) -> None:
        batch = self._batch
        texts = block.texts[start:end]
        writers = block.writers[start:end]
        for writer in self._writers_after_header.intersection(writers):
            self._writers_after_header.remove(writer)
            batch.rows_after_headers.append(len(batch.texts) + writers.index(writer))
        batch.texts += texts
        batch.line_numbers += range(block.first_number + start, block.first_number + end)
        if self._host_places:
            batch.origins += map(self._origin_by_host_cells, texts, writers)
        else:
            batch.origins += map(self._origins.__getitem__, writers)

    def _origin_by_host_cells(self, text: str, writer: str) -> Origin:
        cells = cells_of(text, self._batch.layout.delimiter)
        for place in self._host_places:
            if not is_not_taken(cells[place]):
                self._origins.name_host(writer, cells[place])
        return self._origins[writer]

    def _take_other(self, line: Line, kind: _Kind) -> Layout:
        """Takes what a line tells besides readings. Returns the layout of the rows that follow it."""
        if kind is _Kind.HEADER:
            self._writers_after_header.add(line.writer)
            return _layout_of(line.text)
        if kind is _Kind.END_OF_ROWS:
            return NO_LAYOUT
        if kind is _Kind.PROSE:
            self._origins.take_prose(line)
        if kind is _Kind.UNEVEN_ROW:
            self.uneven_lines += 1
        return self._batch.layout

    def _start_batch(self, layout: Layout) -> Iterator[RowBatch]:
        """Gives the batch so far, if it has rows, and starts another."""
        if self._batch.texts:
            self._last_cell = self._cell_above()
            yield self._batch
        self._batch = RowBatch(layout)
        self._host_places = _host_places(layout)

    def _cell_above(self) -> str:
        """The last cell of the last row that was taken."""
        if not self._batch.texts:
            return self._last_cell
        return cells_of(self._batch.texts[-1], self._batch.layout.delimiter)[-1]

    def _is_cut(self, text: str) -> bool:
        """Whether a last row was cut off. A whole one ends with the unit of the row above, or with as many decimals."""
        cells = cells_of(text, self._batch.layout.delimiter)
        if len(cells) < len(self._batch.layout.fields):
            return True
        ending = _ending_of(cells[-1])
        ending_above = _ending_of(self._cell_above())
        return ending != ending_above and ending_above.startswith(ending)


def is_header(text: str) -> bool:
    return "query-gpu" not in text and bool(_HEADER.search(text))


def cells_of(text: str, delimiter: str) -> list[str]:
    text = text[:_MAX_ROW_CHARACTERS]
    if '"' in text:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    return list(map(str.strip, text.split(delimiter)))


@lru_cache(maxsize=64)
def _layout_of(header: str) -> Layout:
    # A single column has no delimiter to go by, and its cells may have decimal commas.
    delimiter = max(DELIMITERS, key=header.count) if DELIMITER.search(header) else ";"
    return Layout(tuple(map(field_of, cells_of(header, delimiter))), delimiter)


def _host_places(layout: Layout) -> list[int]:
    return [layout.fields.index(name) for name in HOST_FIELDS if name in layout.fields]


def _ending_of(cell: str) -> str:
    """What follows a cell's whole number, with every digit as 0: ".00 W" for "60.25 W"."""
    return re.sub(r"\d", "0", cell.lstrip("0123456789"))
