"""Holds back the frames between pairs of interfaces. Many kernels lack netem, and this needs nothing but sockets.

Frames keep their segmentation offload, so one of them holds up to 64 kB, and Python carries gigabits a second.
"""

import contextlib
import os
import select
import socket
import sys
import time
from collections import deque
from typing import NamedTuple

READY = "ready"
_ALL_PROTOCOLS = 3  # ETH_P_ALL
_SOL_PACKET = 263
_PACKET_VNET_HDR = 15
_SO_SNDBUFFORCE = 32
_SO_RCVBUFFORCE = 33
# Far more than TCP has in flight, so that the line itself loses nothing while it waits for a core.
_BUFFER_BYTES = 128 << 20
_LARGEST_FRAME_BYTES = 1 << 17


class _HeldFrame(NamedTuple):
    due_s: float
    exit: socket.socket
    content: bytes


def _opened(interface: str) -> socket.socket:
    end = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    end.setsockopt(_SOL_PACKET, _PACKET_VNET_HDR, 1)
    for option in (_SO_SNDBUFFORCE, _SO_RCVBUFFORCE):
        end.setsockopt(socket.SOL_SOCKET, option, _BUFFER_BYTES)
    end.bind((interface, _ALL_PROTOCOLS))
    end.setblocking(False)
    return end


def _carry(other_end: dict[socket.socket, socket.socket], delay_s: float) -> None:
    held: deque[_HeldFrame] = deque()
    buffer = memoryview(bytearray(_LARGEST_FRAME_BYTES))
    while True:
        timeout_s = max(0.0, held[0].due_s - time.monotonic()) if held else None
        readable, _, _ = select.select(other_end, [], [], timeout_s)
        for end in readable:
            with contextlib.suppress(OSError):  # The interface was taken down.
                size_bytes = end.recv_into(buffer)
                held.append(_HeldFrame(time.monotonic() + delay_s, other_end[end], bytes(buffer[:size_bytes])))
        while held and held[0].due_s <= time.monotonic():
            frame = held.popleft()
            with contextlib.suppress(OSError):  # A capped link's queue is full, and drops the frame.
                frame.exit.send(frame.content)


def main(delay_s: float, pairs: list[str]) -> None:
    """Delays both directions between the two interfaces of each pair, which is written as ONE,OTHER."""
    other_end = {}
    for pair in pairs:
        one, other = map(_opened, pair.split(","))
        other_end[one] = other
        other_end[other] = one
    # Behind busy ranks, the wait for a core would add to the delay.
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    print(READY, flush=True)
    _carry(other_end, delay_s)


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
