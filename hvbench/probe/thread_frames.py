"""Looking at the stacks of other threads without hanging or crashing the process.

Python 3.11 makes a frame's object only when it is asked for, and may collect garbage just then. Inside
`sys._current_frames` that deadlocks, because freeing a `threading.local` takes a lock that the call holds (CPython's
gh-106883). Inside `f_back` it lets the other thread run on and free the very frame that is being read.
"""

from __future__ import annotations

import gc
import sys
import threading
from types import FrameType
from typing import Callable, Iterator

_COLLECTS_AT_ANY_ALLOCATION = sys.version_info[:2] == (3, 11)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame of the calling thread, its caller, and so on."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def stack_of_thread(thread_id: int) -> list[FrameType]:
    """A thread's frames, the innermost first. The list is empty if there is no such thread."""
    if thread_id == threading.get_ident():
        return list(outwards(sys._getframe(1)))
    stacks = _stacks(lambda other_id: other_id == thread_id)
    return stacks[0] if stacks else []


def stacks_beside(thread_id: int) -> list[list[FrameType]]:
    """The stacks of all threads but that one and the calling one."""
    return _stacks(lambda other_id: other_id != thread_id)


def _stacks(is_wanted: Callable[[int], bool]) -> list[list[FrameType]]:
    holds_collector_off = _COLLECTS_AT_ANY_ALLOCATION and gc.isenabled()
    if holds_collector_off:
        gc.disable()
    try:
        frames = sys._current_frames()
        del frames[threading.get_ident()]  # A frame that holds itself would keep the job's frames and tensors alive.
        return [list(outwards(frame)) for thread_id, frame in frames.items() if is_wanted(thread_id)]
    finally:
        if holds_collector_off:
            gc.enable()
