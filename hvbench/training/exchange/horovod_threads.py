"""The CPU time of Horovod's own threads, which under wait-free exchange is spent in the middle of compute."""

import contextlib
import time
from collections.abc import Iterator

import psutil

from hvbench.host.activity import HOROVOD_THREAD, thread_named

_thread_ids: set[int] = set()


@contextlib.contextmanager
def noting_new_threads() -> Iterator[None]:
    """Takes the threads that start inside the block, which holds `hvd.init`, for Horovod's.

    They are also named, so that other processes can tell their spinning from work.
    """
    before = {thread.id for thread in psutil.Process().threads()}
    with thread_named(HOROVOD_THREAD):
        yield
    _thread_ids.update({thread.id for thread in psutil.Process().threads()} - before)


def horovod_cpu_s() -> float:
    total_s = 0.0
    for thread_id in _thread_ids:
        with contextlib.suppress(OSError):  # It has ended.
            total_s += time.clock_gettime(~thread_id << 3 | 6)  # Linux's number for a thread's CPU clock.
    return total_s
