"""One file to import, streamed as bytes, text or lines, with progress."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

from hvbench import units
from hvbench.errors import UserError
from hvbench.terminal import Progress

MAX_FILE_BYTES = 2_000_000_000
_OPENING_CHARACTERS = 1_000_000
_CHUNK_CHARACTERS = 1 << 20
_LINES_PER_UPDATE = 4096
_INVISIBLE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*\x07|[()][0-9A-Z])|[\ufeff\u200b\0]")
# A rank, as horovodrun and mpirun ("[1,0]<stdout>:", with or without a time), torchrun and srun ("0: ") give it.
_RANK_PREFIX = re.compile(
    r"(?:\w{3} \w{3} [ \d:]+)?\[(?:\d+,)?(\d{1,9})\]<std(?:out|err)>:|\[(?:rank|default)(\d{1,9})\]:|(\d{1,9}):(?: |$)"
)
# A host, as pdsh and clush give it. Capitals alone are a logger's level.
_HOST_PREFIX = re.compile(r"(?![A-Z]+:)([A-Za-z][\w.-]*):(?: |$)")
_FEWEST_NUMBERED_LINES = 4


class NothingUsable(UserError):
    """An error for a file that was named, and a reason to pass over one that only lies in a folder."""


class Source:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            fault = "is not a regular file. Save the output to a file first" if path.exists() else "does not exist"
            raise UserError(f"{path} {fault}.")
        self.path, self.size_bytes = path, path.stat().st_size
        if self.size_bytes > MAX_FILE_BYTES:
            raise UserError(
                f"{path} has {units.size(self.size_bytes)}; the limit is {units.size(MAX_FILE_BYTES)} a file. "
                "Import its beginning: cut it with `head -c`."
            )
        with path.open("rb") as file:
            self.head = file.read(4096)
        self.unterminated = False
        """Whether the line just read has no newline, so that it may be cut off."""
        self.writer = ""
        """The rank or host that a launcher put before the line just read, if any."""

    @cached_property
    def opening(self) -> str:
        """The first lines, by which a text format is recognised."""
        return "\n".join(filter(None, (self._without_prefix(line)[1] for line in self._first_lines)))

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered from 1, without blank ones, colour codes, launchers' prefixes and surrounding space."""
        with self._text() as (text, report):
            for number, line in enumerate(iter(lambda: text.readline(_CHUNK_CHARACTERS), ""), 1):
                if number % _LINES_PER_UPDATE == 0:
                    report()
                self.unterminated = not line.endswith("\n")
                writer, line = self._without_prefix(_visible(line))
                self.writer = "" if self._has_line_numbers else writer
                if line:
                    yield number, line

    @cached_property
    def _first_lines(self) -> list[str]:
        with self._text(shown=False) as (text, _):
            return list(filter(None, map(_visible, text.read(_OPENING_CHARACTERS).split("\n"))))

    @cached_property
    def _has_host_prefixes(self) -> bool:
        """Any sentence may start with a word and a colon, so that is a host only if most lines have one."""
        prefixed = sum(bool(_HOST_PREFIX.match(line)) for line in self._first_lines)
        return prefixed > len(self._first_lines) / 2

    @cached_property
    def _has_line_numbers(self) -> bool:
        """Whether the prefixes count the lines, and so are no ranks."""
        writers = (self._without_prefix(line)[0] for line in self._first_lines)
        numbers = [int(writer) for writer in writers if writer.isdecimal()]
        return len(numbers) >= _FEWEST_NUMBERED_LINES and numbers[0] > 0 and numbers == sorted(set(numbers))

    def _without_prefix(self, line: str) -> tuple[str, str]:
        """The rank or host that wrote a line, and what it wrote."""
        prefix = _RANK_PREFIX.match(line)
        if prefix is None and self._has_host_prefixes:
            prefix = _HOST_PREFIX.match(line)
        if prefix is None:
            return "", line
        return next(filter(None, prefix.groups())), line[prefix.end() :].lstrip()

    def chunks(self) -> Iterator[str]:
        with self._text() as (text, report):
            while chunk := text.read(_CHUNK_CHARACTERS):
                report()
                yield chunk

    @contextmanager
    def binary(self, shown: bool = True) -> Iterator[tuple[IO[bytes], Progress]]:
        progress = Progress(f"Reading {self.path.name}", self.size_bytes, every_s=5, shown=shown, unit="bytes")
        with self.path.open("rb") as file, progress:
            yield file, progress

    def fault(self, line_number: int, cause: object) -> UserError:
        return UserError(f"{self.path}, line {line_number:,}: {cause}. Correct or delete that line.")

    @contextmanager
    def _text(self, shown: bool = True) -> Iterator[tuple[IO[str], Callable[[], None]]]:
        """The text, and a function that shows how far it has been read."""
        with (
            self.binary(shown) as (file, progress),
            closing(io.TextIOWrapper(file, json.detect_encoding(self.head), errors="replace")) as text,
        ):
            yield text, lambda: progress.update(file.tell())


def _visible(line: str) -> str:
    """The line without colour codes, a mail's quotation marks and surrounding space."""
    if not (line.isascii() and "\x1b" not in line and "\0" not in line):
        line = _INVISIBLE.sub("", line).replace("\xa0", " ")
    line = line.strip()
    if line.startswith(">"):
        return line.lstrip("> ")
    return line
