"""Looking at the stacks of other threads without deadlocking the process."""

from __future__ import annotations

import gc
import sys
from types import FrameType

# These Pythons may collect garbage inside `sys._current_frames`, while it holds the lock on the list of threads.
# Freeing a `threading.local` takes that lock again, and so does any thread that ends meanwhile (CPython's gh-106883).
_COLLECTS_UNDER_THE_LOCK = (3, 11) <= sys.version_info < (3, 11, 9)


def frames_by_thread() -> dict[int, FrameType]:
    """The innermost frame of each thread, by the thread's id."""
    if not _COLLECTS_UNDER_THE_LOCK or not gc.isenabled():
        return sys._current_frames()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        gc.enable()
