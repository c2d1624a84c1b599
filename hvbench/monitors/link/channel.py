"""The link's framing: each message is one line of JSON."""

import contextlib
import json
import socket
import time
from typing import Any, Self

Message = dict[str, Any]

MAX_MESSAGE_BYTES = 1 << 20
_READ_BYTES = 1 << 16


class LinkError(OSError):
    """The other end has gone, is too slow, or does not follow the protocol."""


class Channel:
    """Messages over one connected socket. Every failure is an `OSError`."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._unread = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.connection.close()

    def send(self, message: Message, within_s: float) -> None:
        self.connection.settimeout(within_s)
        try:
            self.connection.sendall(_encoded(message), socket.MSG_NOSIGNAL)
        finally:
            self.connection.settimeout(None)

    def offer(self, message: Message) -> None:
        """Sends without waiting. The message is dropped if the other end has gone or does not read."""
        with contextlib.suppress(OSError):
            self.connection.send(_encoded(message), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def receive(self, within_s: float | None, max_bytes: int = MAX_MESSAGE_BYTES) -> Message:
        """Waits for the next message. `within_s` is for all of it, however slowly it trickles in."""
        deadline_s = None if within_s is None else time.monotonic() + within_s
        while b"\n" not in self._unread:
            room_bytes = max_bytes - len(self._unread)
            if room_bytes <= 0:
                raise LinkError("a message is too long")
            self._unread += self._read(min(room_bytes, _READ_BYTES), deadline_s)
        line, _, self._unread = self._unread.partition(b"\n")
        return _decoded(line)

    def ask(self, message: Message, within_s: float) -> Message:
        self.send(message, within_s)
        return self.receive(within_s)

    def receive_ready(self) -> list[Message] | None:
        """The messages that have come to a socket that is readable, or None if it has closed."""
        try:
            received = self.connection.recv(_READ_BYTES)
        except OSError:
            return None
        if not received:
            return None
        *lines, self._unread = (self._unread + received).split(b"\n")
        messages = []
        for line in lines:
            with contextlib.suppress(LinkError):  # `offer` cuts a message short when the buffer is full.
                messages.append(_decoded(line))
        return messages

    def stop_sending(self) -> None:
        """The other end reads the end of the stream, even if a forked child still holds this socket."""
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)

    def _read(self, size_bytes: int, deadline_s: float | None) -> bytes:
        if deadline_s is not None:
            left_s = deadline_s - time.monotonic()
            if left_s <= 0:
                raise LinkError("timed out")
            self.connection.settimeout(left_s)
        try:
            received = self.connection.recv(size_bytes)
        finally:
            self.connection.settimeout(None)
        if not received:
            raise LinkError("the connection was closed")
        return received


def field(message: Message, name: str, kind: type) -> Any:
    """The value that the other end gave for `name`, which must be of this kind."""
    value = message.get(name)
    if type(value) is not kind:
        raise LinkError(f"a message lacks its {name}")
    return value


def _encoded(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _decoded(line: bytes) -> Message:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        raise LinkError("a message is not JSON") from None
    if not isinstance(message, dict):
        raise LinkError("a message is not a JSON object")
    return message
