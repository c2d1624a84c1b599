"""A rank without TensorFlow that records one step into $RUN, and then behaves as its argument says."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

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


def wait_between_steps():
    for step in range(1, LONG_STEP_S):
        time.sleep(1)
        record_step(step)


def wait_between_lines(stream):
    for _ in range(LONG_STEP_S if stream is sys.stdout else 600):
        time.sleep(1)
        print("Still waiting", file=stream, flush=True)


def record_step(step):
    with Path(os.environ["RUN"], "launch-0/host-0/steps-rank-0.csv").open("a") as table:
        if step == 0:
            table.write("time_s,step,rank\n")
        table.write(f"{time.time():.6f},{step},0\n")


BEHAVIOURS = {
    "records": wait_between_steps,
    "prints": lambda: wait_between_lines(sys.stdout),
    "warns": lambda: wait_between_lines(sys.stderr),
    "computes": lambda: compute(LONG_STEP_S),
    "frozen": freeze_or_spin,
    "sleeps": sleep_beside_a_sidecar,
    "sidecar": lambda: compute(600),
    "tells": print_secret_in_two_writes,
}

if __name__ == "__main__":
    if os.environ["HOROVOD_RANK"] == "0" and sys.argv[1] != "sidecar":
        record_step(0)
    BEHAVIOURS[sys.argv[1]]()
