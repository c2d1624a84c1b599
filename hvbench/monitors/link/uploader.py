"""The sending end of the link, in the agent of a host that cannot see the run directory."""

import logging
import shutil
import threading
import time
from pathlib import Path

from hvbench.monitors.link.channel import MAX_MESSAGE_BYTES, Channel, LinkError, Message, field
from hvbench.monitors.link.handshake import ANSWER_S, Caller, Invitation, call
from hvbench.monitors.link.inbox import CONTENT_ENCODING, RECORD_NAME
from hvbench.monitors.link.spool import has_writers
from hvbench.monitors.sampler import Guard

_SEND_EVERY_S = 1.0
_SEND_AT_THE_END_EVERY_S = 0.1
_FAILURES_AT_THE_END = 3
# JSON can take six bytes for one, and the files' names need room too.
_BATCH_BYTES = MAX_MESSAGE_BYTES // 8
_BATCH_FILES = 500


class Uploader:
    """Sends what the spool's files have gained, from a thread, so that a slow link delays no sample."""

    def __init__(self, spool: Path, host: int, invitation: Invitation) -> None:
        self._spool = spool
        self._caller = Caller("records", host)
        self._invitation = invitation
        self._channel: Channel | None = None
        self._stored_bytes: dict[str, int] = {}
        """The size of each file's copy, as the collector last gave it."""
        self._guard = Guard("sent")
        self._is_ending = False
        self._wake_up = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def send_now(self) -> None:
        self._wake_up.set()

    def finish(self, within_s: float) -> None:
        """Sends the rest once the host's ranks have stopped writing. Only if all has arrived is the spool removed."""
        self._is_ending = True
        self._wake_up.set()
        self._thread.join(within_s)

    def _run(self) -> None:
        while not self._is_ending:
            self._guard("A record", self._send_all)
            self._wake_up.wait(_SEND_EVERY_S)
            self._wake_up.clear()
        self._drain()
        self._hang_up()

    def _drain(self) -> None:
        failures = 0
        while failures < _FAILURES_AT_THE_END:
            is_written_to = has_writers(self._spool)
            try:
                self._send_all()
                if not is_written_to:
                    self._ask({"is_complete": True})
                    if is_written_to is not None:
                        shutil.rmtree(self._spool, ignore_errors=True)
                    return
            except OSError as error:
                failures += 1
                logging.info("The last records were not sent: %s", error)
            time.sleep(_SEND_AT_THE_END_EVERY_S)

    def _send_all(self) -> None:
        """Sends the files as far as they are written now. Raises `OSError` if some of that was not stored."""
        self._connect()  # Even with nothing to send, because the collector waits for hosts that are connected.
        sizes = {path.name: path.stat().st_size for path in self._spool.iterdir() if RECORD_NAME.fullmatch(path.name)}
        unwritten = []
        while pieces := self._next_pieces(sizes):
            stored = field(self._ask({"pieces": pieces}), "sizes", dict)
            for name in pieces:
                if stored.get(name) is None:
                    unwritten.append(name)
                    del sizes[name]
                else:
                    self._stored_bytes[name] = stored[name]
        if unwritten:
            raise LinkError(f"rank 0's host could not write {', '.join(unwritten)}")

    def _next_pieces(self, sizes: dict[str, int]) -> Message:
        """One message's worth of what the collector lacks. A new file goes even if it is empty."""
        pieces: Message = {}
        room_bytes = _BATCH_BYTES
        for name, size_bytes in sizes.items():
            offset = self._stored_bytes.get(name, 0)
            is_new = name not in self._stored_bytes
            if offset >= size_bytes and not is_new:
                continue
            with (self._spool / name).open("rb") as file:
                file.seek(offset)
                content = file.read(room_bytes)
            if content or is_new:
                pieces[name] = {"offset": offset, "content": content.decode(CONTENT_ENCODING)}
            room_bytes -= len(content)
            if not room_bytes or len(pieces) == _BATCH_FILES:
                break
        return pieces

    def _connect(self) -> Channel:
        if self._channel is None:
            self._channel = call(self._invitation, self._caller)
        return self._channel

    def _ask(self, message: Message) -> Message:
        try:
            return self._connect().ask(message, ANSWER_S)
        except OSError:
            self._hang_up()
            raise

    def _hang_up(self) -> None:
        if self._channel:
            self._channel.connection.close()
            self._channel = None
