"""A table with a header, as people write it and as spreadsheets save it: its header, its delimiter and its rows."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from hvbench.importers.source import Line, Source

_MAX_TITLE_LINES = 50
_MAX_HEADER_LETTERS = 50_000
_DELIMITERS = ",;\t| "
# What fills a row that holds nothing, such as Markdown's rule under the header or the fence around a paste.
_FILLERS = "-:=`"
_SHOWN_LETTERS = 40


class Header(NamedTuple):
    place: int
    """The number of lines before it."""
    delimiter: str


class Row(NamedTuple):
    line: int
    """The number of its first line."""
    cells: list[str]
    may_be_cut: bool


def find_header(lines: Iterable[str], known: Collection[str], fits: Callable[[set[str]], bool]) -> Header | None:
    """Of the first lines whose names fit, the one that names the most known columns. A title may name some too."""
    known_by_header = {}
    for place, line in enumerate(itertools.islice(lines, _MAX_TITLE_LINES)):
        if len(line) > _MAX_HEADER_LETTERS:
            continue
        for delimiter in _DELIMITERS:
            names = [name for name in map(_column_name, line.split(delimiter)) if name]
            known_names = set(names).intersection(known)
            is_a_sentence = delimiter == " " and (2 * len(known_names) <= len(names) or _has_a_number(names))
            if fits(known_names) and not is_a_sentence:
                known_by_header[Header(place, delimiter)] = len(known_names)
    return max(known_by_header, key=lambda header: known_by_header[header], default=None)


def _has_a_number(names: list[str]) -> bool:
    return any(name[0].isdecimal() for name in names)


def _column_name(cell: str) -> str:
    return "_".join(cell.lower().strip("#'\" \t\n").replace("-", " ").split())


class PlainTable:
    """The rows below a header. They are streamed, and can be read once."""

    def __init__(self, source: Source, header: Header, known: Collection[str]) -> None:
        self.delimiter = header.delimiter
        self._source = source
        self._rows = self._filled_rows(itertools.islice(source.lines(keeps_tabs=True), header.place, None))
        first = next(self._rows, Row(0, [""], may_be_cut=False))
        self.names = [_column_name(cell) for cell in first.cells]
        self.unknown_names = [name[:_SHOWN_LETTERS] for name in self.names if name and name not in known]
        for name in known:
            if self.names.count(name) > 1:
                raise source.fault(first.line, f"the column {name} is there twice")

    @classmethod
    def of(cls, source: Source, known: Collection[str], fits: Callable[[set[str]], bool]) -> "PlainTable | None":
        header = find_header((line.text for line in source.lines(keeps_tabs=True)), known, fits)
        return None if header is None else cls(source, header, known)

    def rows(self) -> Iterator[Row]:
        """Every row that holds something. Files that were joined have the header again, which is left out."""
        for row in self._rows:
            is_header = _column_name(row.cells[0]) == self.names[0] and list(map(_column_name, row.cells)) == self.names
            if not is_header:
                yield row

    def _filled_rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        of_this_row: list[Line] = []

        def texts() -> Iterator[str]:
            for place, line in enumerate(lines):
                if place == 0 or not self._is_comment(line.text):
                    of_this_row.append(line)
                    yield line.text.removeprefix("# ") + "\n"

        try:
            for cells in csv.reader(texts(), delimiter=self.delimiter, skipinitialspace=True):
                if len(of_this_row) > 1:
                    self._refuse_swallowed_rows(cells)
                cells = [" ".join(cell.split()) for cell in cells]
                if "".join(cells).strip(_FILLERS):
                    yield Row(of_this_row[0].number, cells, of_this_row[-1].may_be_cut)
                of_this_row.clear()
        except csv.Error as error:
            raise self._source.fault(of_this_row[0].number, error) from None

    def _is_comment(self, text: str) -> bool:
        """A row whose first cell is a name such as #2 is none."""
        return text.startswith("#") and (text.startswith("# ") or self.delimiter not in text)

    def _refuse_swallowed_rows(self, cells: list[str]) -> None:
        for cell in cells:
            if re.search(rf"\n.*\d *{re.escape(self.delimiter)} *\d", cell):
                raise csv.Error("a quotation mark is not closed")
