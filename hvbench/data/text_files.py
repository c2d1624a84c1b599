"""Lines of text, and sentence pairs from two parallel files, streamed."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from hvbench.data.splits import open_data
from hvbench.errors import UserError

Pair = tuple[str, str]

MAX_LINE_BYTES = 1_000_000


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
