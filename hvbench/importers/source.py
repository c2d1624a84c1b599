"""One file to import, streamed as bytes, text or lines, with progress."""

import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from hvbench import units
from hvbench.errors import UserError
from hvbench.terminal import Progress

MAX_FILE_BYTES = 2_000_000_000
_HEAD_BYTES = 4096
_GZIP_START = b"\x1f\x8b"
_OPENING_CHARACTERS = 1_000_000
_CHUNK_CHARACTERS = 1 << 23
_INVISIBLE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07|[()][0-9A-Z])|[\ufeff\u200b\0\x1a\x1f]")
# A rank, as horovodrun and mpirun ("[1,0]<stdout>:", with or without a time), torchrun and srun ("0: ") give it.
_RANK_PREFIX = re.compile(
    r"(?:\w{3} \w{3} [ \d:]+)?\[(?:\d+,)?(\d{1,9})\]<std(?:out|err)>:|\[(?:rank|default)(\d{1,9})\]:|(\d{1,9}):(?: |$)"
)
# A host, as pdsh and clush give it. Capitals alone are a logger's level, and training loops print the other words.
_HOST_PREFIX = re.compile(r"(?!(?:[A-Z]+|Epoch|Test):)([A-Za-z][\w.-]*):(?: |$)")
_FEWEST_NUMBERED_LINES = 4


class NothingUsable(UserError):
    """An error for a file that was named, and a reason to pass over one that only lies in a folder."""


class DamagedPart(NothingUsable):
    """The same for one rank's file that is damaged, so that the others of its folder are still of use."""


class _Unpacking(io.RawIOBase):
    """The content of a gzip file, as far as it goes."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._packed = gzip.GzipFile(fileobj=file)
        self._path = path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._packed.tell() > MAX_FILE_BYTES:
            raise UserError(f"{self._path} unpacks to over {units.size(MAX_FILE_BYTES)}, the limit for a file.")
        try:
            return self._packed.readinto1(buffer)
        except EOFError:
            return 0
        except (gzip.BadGzipFile, zlib.error) as error:
            raise DamagedPart(f"{self._path} is a damaged gzip file: {error}.") from None


class Line(NamedTuple):
    number: int
    """Counted from 1."""
    text: str
    """The line without colour codes, a launcher's prefix and surrounding space."""
    writer: str
    """The rank or host that a launcher put before the line. Empty if there was none."""
    may_be_cut: bool
    """Whether this is the file's last line and has no newline."""


class LineBlock(NamedTuple):
    """Consecutive lines as two lists, for a reader that cannot afford an object for each. Blank lines are kept."""

    first_number: int
    texts: list[str]
    writers: list[str]
    last_may_be_cut: bool

    def line(self, place: int) -> Line:
        may_be_cut = self.last_may_be_cut and place == len(self.texts) - 1
        return Line(self.first_number + place, self.texts[place], self.writers[place], may_be_cut)


class Source:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            fault = "is not a regular file. Save the output to a file first" if path.exists() else "does not exist"
            raise UserError(f"{path} {fault}.")
        self.path = path
        self.size_bytes = path.stat().st_size
        if self.size_bytes > MAX_FILE_BYTES:
            raise UserError(
                f"{path} has {units.size(self.size_bytes)}; the limit is {units.size(MAX_FILE_BYTES)} a file. "
                "Import its beginning: cut it with `head -c`."
            )
        with path.open("rb") as file:
            self.head = file.read(_HEAD_BYTES)

    @cached_property
    def opening(self) -> str:
        """The texts of the first lines, by which a text format is recognised."""
        return "\n".join(text for _, text in map(self._without_prefix, self._first_lines) if text)

    def lines(self, keeps_tabs: bool = False) -> Iterator[Line]:
        """Every line that is not blank. In a table, a tab at a line's start or end stands for an empty cell."""
        for block in self.line_blocks(keeps_tabs):
            for place, text in enumerate(block.texts):
                if text:
                    yield block.line(place)

    def line_blocks(self, keeps_tabs: bool = False) -> Iterator[LineBlock]:
        first_number = 1
        for chunk in self.chunks():
            texts = _visible_lines(chunk.removesuffix("\n"), keeps_tabs)
            writers = [""] * len(texts)
            if _may_have_prefixes(chunk):
                for place, text in enumerate(texts):
                    writer, texts[place] = self._without_prefix(text)
                    if not self._has_line_numbers:
                        writers[place] = writer
            yield LineBlock(first_number, texts, writers, last_may_be_cut=not chunk.endswith("\n"))
            first_number += len(texts)

    def chunks(self) -> Iterator[str]:
        """The text in large pieces. Each ends with a line, unless that line is itself longer than a piece."""
        with self.binary() as (file, progress), self._as_text(file) as text:
            while chunk := text.read(_CHUNK_CHARACTERS):
                progress.update(file.tell())
                yield chunk + text.readline(_CHUNK_CHARACTERS)

    @contextmanager
    def binary(self) -> Iterator[tuple[IO[bytes], Progress]]:
        """The open file, and a display of progress that counts its bytes."""
        progress = Progress(f"Reading {self.path.name}", self.size_bytes, every_s=5, unit="bytes")
        with self.path.open("rb") as file, progress:
            yield file, progress

    def fault(self, line_number: int, cause: object) -> UserError:
        """The error to raise for a line that cannot be read."""
        return UserError(f"{self.path}, line {line_number:,}: {cause}. Correct or delete that line.")

    def _as_text(self, file: IO[bytes]) -> IO[str]:
        head = self.head
        if head.startswith(_GZIP_START):
            file = unpacked = io.BufferedReader(_Unpacking(file, self.path), _CHUNK_CHARACTERS)
            head = unpacked.peek(_HEAD_BYTES)
        return io.TextIOWrapper(file, json.detect_encoding(head), errors="replace")

    @cached_property
    def _first_lines(self) -> list[str]:
        with self.path.open("rb") as file, self._as_text(file) as text:
            return [line for line in _visible_lines(text.read(_OPENING_CHARACTERS)) if line]

    @cached_property
    def _has_host_prefixes(self) -> bool:
        """Whether lines start with a host. Any sentence may start with a word and a colon, so most lines must."""
        prefixed = [line for line in self._first_lines if _HOST_PREFIX.match(line)]
        return len(prefixed) > len(self._first_lines) / 2

    @cached_property
    def _has_line_numbers(self) -> bool:
        """Whether the prefixes count the lines, and so are no ranks."""
        numbers = [int(writer) for writer, _ in map(self._without_prefix, self._first_lines) if writer.isdecimal()]
        return len(numbers) >= _FEWEST_NUMBERED_LINES and numbers[0] > 0 and numbers == sorted(set(numbers))

    def _without_prefix(self, line: str) -> tuple[str, str]:
        """The rank or host that wrote a line, and what it wrote."""
        prefix = _RANK_PREFIX.match(line)
        if prefix is None and self._has_host_prefixes:
            prefix = _HOST_PREFIX.match(line)
        if prefix is None:
            return "", line
        return prefix[prefix.lastindex or 0], line[prefix.end() :].lstrip()


def _may_have_prefixes(chunk: str) -> bool:
    """Whether any colon is not between two digits, as a clock's are. This is much cheaper than a look at each line."""
    characters = np.frombuffer(f" {chunk} ".encode(), np.uint8)
    colons = np.flatnonzero(characters == ord(":"))
    neighbours = characters[np.concatenate([colons - 1, colons + 1])]
    return not ((neighbours >= ord("0")) & (neighbours <= ord("9"))).all()


def _visible_lines(text: str, keeps_tabs: bool = False) -> list[str]:
    """The lines of a text without colour codes, a mail's quotation marks and surrounding space."""
    if not text.isascii() or any(character in text for character in "\x1b\0\x1a\x1f"):
        text = _INVISIBLE.sub("", text).replace("\xa0", " ")
    lines = map(str.strip, text.split("\n"), itertools.repeat(" " if keeps_tabs else None))
    if ">" in text:
        return list(map(str.lstrip, lines, itertools.repeat("> ")))
    return list(lines)
