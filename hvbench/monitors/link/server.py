"""Accepting the link's connections. Each is served on a thread, by the purpose that its caller names."""

import contextlib
import resource
import socket
import threading
import time
from collections.abc import Callable, Mapping

from hvbench.monitors.link.channel import Channel
from hvbench.monitors.link.handshake import ANSWER_S, admit

MAX_STRANGERS = 64
"""Callers that have yet to prove the secret. More wait in the kernel's queue, and cost nothing."""
_AFTER_FAILED_ACCEPT_S = 0.5

Service = Callable[[Channel, int], None]
"""Serves one connection, given the caller's number. An `OSError` ends that connection alone."""


class Server:
    def __init__(self, listener: socket.socket, secret: str, services: Mapping[str, Service]) -> None:
        self._listener = listener
        self._secret = secret
        self._services = services
        self._room_for_strangers = threading.Semaphore(MAX_STRANGERS)
        self._is_closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        """Stops listening. The connections that are being served go on."""
        self._is_closed = True
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while not self._is_closed:
            self._room_for_strangers.acquire()
            try:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(Channel(connection),), daemon=True).start()
            except (OSError, RuntimeError):  # Out of descriptors or threads, for now.
                self._room_for_strangers.release()
                time.sleep(_AFTER_FAILED_ACCEPT_S)

    def _serve(self, channel: Channel) -> None:
        with channel, contextlib.suppress(OSError):
            try:
                caller = admit(channel, self._secret)
            finally:
                self._room_for_strangers.release()
            if caller.purpose in self._services:
                self._services[caller.purpose](channel, caller.number)


def clock_service(clock_anchor_s: float) -> Service:
    """Answers each message with the time: the monotonic clock plus an anchor."""

    def tell_time(channel: Channel, host: int) -> None:
        while True:
            channel.receive(ANSWER_S)
            channel.send({"time_s": time.monotonic() + clock_anchor_s}, ANSWER_S)

    return tell_time


def allow_many_connections() -> None:
    """Every rank or host of the job calls at once, and the usual limit is 1,024 descriptors."""
    with contextlib.suppress(OSError, ValueError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
