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
    """Yields a file's lines. Only a newline ends one: real corpora have carriage returns and U+2028 in sentences."""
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
    """Yields each pair of lines, empty ones too, so that the sides stay aligned. Trailing blank lines do not count."""
    rows = itertools.zip_longest(read_lines(source), read_lines(target))
    for number, (left, right) in enumerate(rows):
        if left is not None and right is not None:
            yield left, right
            continue
        # One file has ended, after `number` lines. The other may only have blank ones left.
        longer = 0
        for line_number, lines in enumerate(itertools.chain([(left, right)], rows), number + 1):
            if any(line and line.strip() for line in lines):
                longer = line_number
        if longer:
            source_lines = number if left is None else longer
            target_lines = longer if left is None else number
            raise UserError(
                f"{source} has {source_lines:,} lines but {target} has {target_lines:,}. "
                "Line N of one must be the translation of line N of the other."
            )
