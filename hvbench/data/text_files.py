"""Sentence pairs from two parallel files or one tab-separated file, streamed."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from hvbench.data.splits import open_data
from hvbench.errors import UserError

Pair = tuple[str, str]

MAX_LINE_BYTES = 1_000_000
_TITLE_SPELLINGS = {"src": "source", "tgt": "target", "trg": "target", "english": "en", "german": "de", "deutsch": "de"}
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
_SNIFFED_ROWS = 50


def decode_lines(file: IO[bytes], name: str) -> Iterator[str]:
    """Only a newline ends a line: real corpora have carriage returns and U+2028 inside sentences."""
    for number in itertools.count(1):
        raw = file.readline(MAX_LINE_BYTES + 1)
        if not raw:
            return
        if number == 1 and b"\n" not in raw and b"\r" in raw.rstrip():
            raise UserError(f"{name} ends its lines with carriage returns alone. Save it with Unix or Windows endings.")
        if len(raw) > MAX_LINE_BYTES:
            raise UserError(
                f"{name}, line {number:,}, is longer than {MAX_LINE_BYTES:,} bytes. Give one example a line."
            )
        try:
            line = raw.decode("utf-8-sig" if number == 1 else "utf-8")
        except UnicodeDecodeError:
            line = None
        if line is None or "\0" in line:
            raise UserError(f"{name}, line {number:,}, is not UTF-8 text. Save the file as UTF-8.")
        yield line.rstrip("\r\n")


def read_lines(path: Path) -> Iterator[str]:
    with open_data(path) as file:
        yield from decode_lines(file, str(path))


def read_parallel(source: Path, target: Path) -> Iterator[Pair]:
    """Every line, empty ones too, so that the two sides stay aligned. Blank lines at the very end do not count."""
    rows = itertools.zip_longest(read_lines(source), read_lines(target))
    for number, (left, right) in enumerate(rows):
        if left is not None and right is not None:
            yield left, right
            continue
        surplus = itertools.chain([left or right], (a or b for a, b in rows))
        longer = max((at for at, line in enumerate(surplus, number + 1) if line and line.strip()), default=0)
        if longer:
            counts = (number, longer) if left is None else (longer, number)
            raise UserError(
                f"{source} has {counts[0]:,} lines but {target} has {counts[1]:,}. "
                "Line N of one must be the translation of line N of the other."
            )


def read_tab_separated(path: Path, source_language: str, target_language: str) -> Iterator[Pair]:
    """The source is the first column, unless a header row says otherwise."""
    rows = _rows(path)
    head = list(itertools.islice(rows, _SNIFFED_ROWS))
    all_quoted = all(_QUOTED_CELL.fullmatch(cell) for row in head for cell in row)
    pairs = ((_unquoted(left, all_quoted), _unquoted(right, all_quoted)) for left, right in itertools.chain(head, rows))
    first = next(pairs, None)
    if first is None:
        return
    roles = {
        source_language.lower(): "source",
        target_language.lower(): "target",
        "source": "source",
        "target": "target",
    }
    titles = [_TITLE_SPELLINGS.get(cell.lower(), cell.lower()) for cell in first]
    match [roles.get(title) for title in titles]:
        case ["source", "target"]:
            yield from pairs
        case ["target", "source"]:
            yield from ((source, target) for target, source in pairs)
        case _:
            yield from itertools.chain([first], pairs)


def _rows(path: Path) -> Iterator[Pair]:
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        cells = [cell.strip() for cell in line.split("\t")]
        # Tatoeba's exports credit the authors in a third column.
        if len(cells) < 2 or any(cell and not cell.lstrip('"').startswith("CC-BY") for cell in cells[2:]):
            found = "no tab" if len(cells) == 1 else f"{len(cells)} columns"
            raise UserError(f"{path}, line {number:,}, has {found}. Each line must be a source, one tab and a target.")
        yield cells[0], cells[1]


def _unquoted(cell: str, all_quoted: bool) -> str:
    """A spreadsheet quotes every cell, or those with quotes inside, which it doubles. Other quotes are speech."""
    match = _QUOTED_CELL.fullmatch(cell) if all_quoted or '""' in cell else None
    return match[1].replace('""', '"') if match else cell
