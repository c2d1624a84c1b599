"""hvbench whose rank 1 computes for long, then does so holding the interpreter's lock, then sleeps."""

import sys
import time

from hvbench.cli.main import main
from hvbench.install.status import import_horovod

LONG_S = 9


def compute_for(seconds):
    deadline_s = time.monotonic() + seconds
    while time.monotonic() < deadline_s:
        pass


def with_long_steps(compute):
    def long_compute(self, *arguments, **options):
        step = self._state.counters.step if self._rank == 1 else None
        if step == 0:
            compute_for(LONG_S)
            interval_s = sys.getswitchinterval()
            sys.setswitchinterval(1000)
            time.sleep(0.1)  # A thread that already waits for the lock has the old interval.
            compute_for(LONG_S)
            sys.setswitchinterval(interval_s)
            print("Rank 1 goes to sleep", flush=True)
            time.sleep(3600)
        return compute(self, *arguments, **options)

    return long_compute


if __name__ == "__main__":
    import_horovod()
    from hvbench.training.step import StepFunctions

    StepFunctions.compute = with_long_steps(StepFunctions.compute)
    main()
