"""Speaks for a rank whose heartbeat cannot run, because one long call holds Python's interpreter lock.

It says that the rank works only while the rank visibly does. Run as a module, this is the stand-in's process.
"""

import contextlib
import os
import select
import socket
import subprocess
import sys
import time

import psutil

from hvbench.host.activity import LONGEST_WORK_S, WINDOW_S, ActivityMeter, with_workers
from hvbench.launch.commands import python_module
from hvbench.launch.signals import stop_signals_blocked
from hvbench.monitors.link.channel import Channel

_MISSED_BEAT_S = 1.5


class StandIn:
    """The rank's handle on its stand-in, which shares the rank's `channels` and ends when the rank does."""

    def __init__(self, channels: list[Channel]) -> None:
        descriptors = [channel.connection.fileno() for channel in channels]
        with stop_signals_blocked():
            self._process = subprocess.Popen(
                python_module(__name__, os.getpid(), *descriptors),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                pass_fds=descriptors,
                start_new_session=True,
            )

    def note_beat(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # It has ended.
            self._process.stdin.write(b".")

    def stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._process.kill()
        self._process.wait()


def _hears_rank(within_s: float) -> bool:
    return bool(select.select([sys.stdin], [], [], within_s)[0])


def _speak_until_it_beats(rank: psutil.Process, channels: list[Channel]) -> None:
    meter = ActivityMeter(lambda: with_workers(rank), first_answer=False)
    deadline_s = time.monotonic() + LONGEST_WORK_S
    while True:
        if meter.has_worked() and time.monotonic() < deadline_s:
            for channel in channels:
                channel.offer({"works": True})
        if _hears_rank(WINDOW_S):
            return


def _stand_in(rank: psutil.Process, channels: list[Channel]) -> None:
    while True:
        if not _hears_rank(_MISSED_BEAT_S):
            _speak_until_it_beats(rank, channels)
        if not os.read(sys.stdin.fileno(), 4096):
            return


if __name__ == "__main__":
    rank_pid, *descriptors = map(int, sys.argv[1:])
    _stand_in(psutil.Process(rank_pid), [Channel(socket.socket(fileno=descriptor)) for descriptor in descriptors])
