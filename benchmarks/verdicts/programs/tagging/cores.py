"""Binds a process to a core. As a program, it is somebody else's work on that core: python cores.py NUMBER"""

import os
import sys
import zlib


def bind_to_core(number):
    """Threads that start later are bound too."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[number]])


if __name__ == "__main__":
    bind_to_core(int(sys.argv[1]))
    archive = os.urandom(1_000_000)
    while True:
        zlib.compress(archive)
