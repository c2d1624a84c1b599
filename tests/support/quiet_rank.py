"""A rank without TensorFlow that prints one step, and then behaves as its argument says."""

import os
import signal
import subprocess
import sys
import time

from hvbench.host.activity import HOROVOD_THREAD, thread_named

LONG_STEP_S = 12


def compute(seconds):
    """On a fifth of a core, which spares the other tests."""
    end_s = time.monotonic() + seconds
    while time.monotonic() < end_s:
        until_s = time.thread_time() + 0.02
        while time.thread_time() < until_s:
            pass
        time.sleep(0.08)


def freeze_or_spin():
    if os.environ["HOROVOD_RANK"] == "1":
        os.kill(os.getpid(), signal.SIGSTOP)
    with thread_named(HOROVOD_THREAD):
        compute(600)


def sleep_beside_a_sidecar():
    subprocess.run([sys.executable, __file__, "sidecar"], start_new_session=True)


def print_secret_in_two_writes():
    secret = os.environ["KEY"]
    print(secret[:5], end="", flush=True)
    time.sleep(0.5)
    print(secret[5:])
    raise ValueError(f"{secret} was refused")


BEHAVIOURS = {
    "computes": lambda: compute(LONG_STEP_S),
    "frozen": freeze_or_spin,
    "sleeps": sleep_beside_a_sidecar,
    "sidecar": lambda: compute(600),
    "tells": print_secret_in_two_writes,
}

if __name__ == "__main__":
    print("step 1/2", flush=True)
    BEHAVIOURS[sys.argv[1]]()
