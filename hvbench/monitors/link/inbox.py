"""The collector's copy of one host's spool, in the run directory."""

import os
import re
import threading
from pathlib import Path

from hvbench.monitors.link.channel import Channel, LinkError, Message, field
from hvbench.monitors.link.handshake import ANSWER_S
from hvbench.monitors.sampler import Guard

RECORD_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}\.(csv|jsonl|log)")
CONTENT_ENCODING = "latin-1"
"""Turns any bytes into text for JSON, and back."""


class Inbox:
    """A folder whose files only grow. A piece is taken only at a file's end, so a repeated one is written once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._guard = Guard("written")
        # A connection that broke may still be writing when the host has called again.
        self._lock = threading.Lock()

    def receive_until_complete(self, channel: Channel) -> None:
        """Stores what an uploader sends, until that says that it has sent all. It then awaits an empty answer."""
        message = channel.receive(within_s=None)
        while "is_complete" not in message:
            sizes = self.append(field(message, "pieces", dict))
            channel.send({"sizes": sizes}, ANSWER_S)
            message = channel.receive(within_s=None)

    def append(self, pieces: Message) -> dict[str, int | None]:
        """Takes a piece for each named file, and gives the files' sizes. A file that cannot be written has None."""
        sizes = {}
        for name in pieces:
            if not RECORD_NAME.fullmatch(name):
                raise LinkError("a file's name is not a record's")
            piece = field(pieces, name, dict)
            offset = field(piece, "offset", int)
            content = _as_bytes(field(piece, "content", str))
            with self._lock:
                sizes[name] = self._guard(self._folder.name, self._append_at, name, offset, content)
        return sizes

    def _append_at(self, name: str, offset: int, content: bytes) -> int:
        self._folder.mkdir(exist_ok=True)
        descriptor = os.open(self._folder / name, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            size_bytes = os.fstat(descriptor).st_size
            if offset == size_bytes:
                size_bytes += os.write(descriptor, content)
        finally:
            os.close(descriptor)
        return size_bytes


def _as_bytes(content: str) -> bytes:
    try:
        return content.encode(CONTENT_ENCODING)
    except UnicodeEncodeError:
        raise LinkError("a file's content is not bytes") from None
