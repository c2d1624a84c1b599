"""Standard output and error that may be lost: to `| head`, to a `tee` that got Ctrl-C, or with the terminal."""

import contextlib
import errno
import io
import os
import select
import sys
from collections.abc import Iterator
from typing import Any, TextIO

_READER_IS_GONE = (errno.EPIPE, errno.ECONNRESET)
_PATIENCE_S = 3.0


class _TolerantFile(io.FileIO):
    """A standard stream that drops what cannot be written."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._is_terminal = self.isatty()
        self.patience_s: float | None = None
        """How long a write may wait for the reader; None is for ever."""
        self.has_lost_reader = False
        self.failure: OSError | None = None
        """Why output that somebody still wants is incomplete, such as a full disk."""

    def write(self, data: Any) -> int:
        try:
            if self.patience_s is None:
                return super().write(data)
            _, writable, _ = select.select([], [self], [], self.patience_s)
            if writable:
                return super().write(data[: select.PIPE_BUF])  # More might block.
            self.patience_s = 0.0
        except OSError as error:
            if error.errno in _READER_IS_GONE or (error.errno == errno.EIO and self._is_terminal):
                self.has_lost_reader = True
            else:
                self.failure = error
        return len(data)


_files: dict[int, _TolerantFile] = {}


def _tolerant(original: TextIO | None, descriptor: int) -> TextIO:
    if original is None:  # It was closed, as by `>&-`, and the next file to be opened would take its place.
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    else:
        original.flush()
    _files[descriptor] = _TolerantFile(descriptor)
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(_files[descriptor]), encoding, "backslashreplace", line_buffering=True)


@contextlib.contextmanager
def lost_output_tolerated() -> Iterator[None]:
    """Keeps a failed write from interrupting the work. The failure of a file is raised when the work is done."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _tolerant(sys.stdout, 1)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _tolerant(sys.stderr, 2)
    try:
        yield
    except SystemExit as ending:
        if ending.code:
            raise
        _require_whole_output()
        raise
    _require_whole_output()


@contextlib.contextmanager
def never_held_up_by_output() -> Iterator[None]:
    """Drops what a full pipe does not take. horovodrun, for one, stops reading its ranks when it loses its output."""
    for file in _files.values():
        file.patience_s = _PATIENCE_S
    try:
        yield
    finally:
        for file in _files.values():
            is_stuck = file.patience_s == 0
            if not is_stuck:
                file.patience_s = None


def _require_whole_output() -> None:
    sys.stdout.flush()
    failure = _files[1].failure if 1 in _files else None
    if failure:
        raise OSError(failure.errno, failure.strerror, "Standard output")


def has_lost_reader() -> bool:
    """Whether nobody reads standard output any more. A command that only shows things can then end."""
    return 1 in _files and _files[1].has_lost_reader
