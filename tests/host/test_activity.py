import contextlib
import signal
import sys
import time

from hvbench.host.activity import WINDOW_S, ActivityMeter, with_workers
from tests.support.launch import started

READY = "print(flush=True)\n"
SPIN = "while True: pass"
PROGRAMS = {
    "computes": READY + SPIN,
    "waits for a compiler": f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {READY + SPIN!r}])",
    "writes slowly": f"import os, time\n{READY}while True: os.write(2, bytes(1 << 20)); time.sleep(0.2)",
    "sleeps": f"import time\n{READY}time.sleep(600)",
    "frozen": READY + SPIN,
    "spins in Horovod": f"from hvbench.host.activity import *\nwith thread_named(HOROVOD_THREAD):\n {READY} {SPIN}",
}


def test_only_computing_reading_and_writing_are_work():
    with contextlib.ExitStack() as held:
        meters = {}
        for name, program in PROGRAMS.items():
            process = held.enter_context(
                started("sh", "-c", 'exec "$@" 2>/dev/null', "sh", sys.executable, "-c", program)
            )
            process.stdout.readline()
            if name == "frozen":
                process.send_signal(signal.SIGSTOP)
            meters[name] = ActivityMeter(lambda process=process: with_workers(process))
        for meter in meters.values():
            meter.has_worked()
        time.sleep(WINDOW_S)
        working = [name for name, meter in meters.items() if meter.has_worked()]
    assert working == ["computes", "waits for a compiler", "writes slowly"]
