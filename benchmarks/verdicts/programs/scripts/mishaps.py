"""Ways in which a rank stops for good. Each says when it begins."""

import argparse
import ctypes
import os
import signal
import threading
import time

from pace import announce

AT_STEP = 30


def option_parser(description, own_mishaps):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("mishap", choices=[*BETWEEN_STEPS, *own_mishaps])
    parser.add_argument("--rank", type=int, default=1, help="the rank to which it happens")
    return parser


def begin():
    announce("MISHAP", time_s=time.time())


def sleep():
    time.sleep(3600)


def deadlock():
    cache_lock = threading.Lock()
    with cache_lock:
        cache_lock.acquire()


def spin():
    # Calls through PyDLL keep the GIL, and this one never looks at Python's signals.
    libc = ctypes.PyDLL(None)
    held = ctypes.c_int()
    libc.pthread_spin_init(ctypes.byref(held), 0)
    libc.pthread_spin_trylock(ctypes.byref(held))
    libc.pthread_spin_lock(ctypes.byref(held))


def stop():
    os.kill(os.getpid(), signal.SIGSTOP)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


BETWEEN_STEPS = {mishap.__name__: mishap for mishap in (sleep, deadlock, spin, stop, die)}
