"""Finding the header and the finished lines of a CSV file that may still be growing."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_MAX_LINE_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 18


@dataclass(frozen=True)
class WholeLines:
    """A file's header, and the range of bytes that holds finished rows."""

    path: Path
    header: bytes
    """Empty while the first line is unfinished."""
    tail: bytes
    """The last bytes before `end_byte`. They may start within a line."""
    start_byte: int
    end_byte: int

    def blocks(self) -> Iterator[bytes]:
        """The rows in pieces, of which the last ends with a newline."""
        with self.path.open("rb", buffering=0) as file:
            position = file.seek(self.start_byte)
            last_block = b"\n"
            while block := file.read(max(0, min(_BLOCK_BYTES, self.end_byte - position))):
                position += len(block)
                last_block = block
                yield block
        if not last_block.endswith(b"\n"):
            yield b"\n"


def find_whole_lines(path: Path, *, start_byte: int, is_finished: bool) -> WholeLines:
    """The finished rows that start at `start_byte` or later. Raises ValueError if the file has no usable lines.

    `is_finished` says that nothing writes to the file any more, so that a last row needs no newline.
    """
    with path.open("rb") as file:
        first_line = file.readline(_MAX_LINE_BYTES)
        if b"\r" in first_line.rstrip():
            raise ValueError("its lines end with carriage returns alone")
        if len(first_line) == _MAX_LINE_BYTES:
            raise ValueError(f"its header is longer than {_MAX_LINE_BYTES:,} bytes")
        if not first_line.endswith(b"\n"):
            return WholeLines(path=path, header=b"", tail=b"", start_byte=0, end_byte=0)

        size_bytes = file.seek(0, io.SEEK_END)
        tail_start = file.seek(max(0, size_bytes - _MAX_LINE_BYTES))
        tail = file.read(size_bytes - tail_start)
        file.seek(max(len(first_line), start_byte) - 1)
        file.readline(_MAX_LINE_BYTES)
        first_row_byte = file.tell()

    # Editors and spreadsheets may leave out the last line's end. hvbench never writes a carriage return.
    is_at_rest = is_finished or first_line.endswith(b"\r\n")
    unended = tail.rpartition(b"\n")[2]
    if not (is_at_rest and _cell_count(unended) == _cell_count(first_line)):
        tail = tail.removesuffix(unended)
    end_byte = tail_start + len(tail)
    return WholeLines(path=path, header=first_line, tail=tail, start_byte=first_row_byte, end_byte=end_byte)


def _cell_count(line: bytes) -> int:
    try:
        return len(next(csv.reader([line.decode(errors="replace")], strict=True)))
    except csv.Error:
        return 0
