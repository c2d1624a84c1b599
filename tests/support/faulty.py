"""hvbench with a fault in one rank: python faulty.py KIND RANK STEP ARGUMENTS..."""

import os
import sys
import time
from unittest import mock


def injected(kind, rank, step):
    """A context in which `rank` is slow at every step, or sleeps, raises, drifts or overflows at `step`."""
    from hvbench.training.step import StepFunctions

    if kind == "slow" and int(os.environ["HOROVOD_RANK"]) == rank:
        time.sleep(8)
    compute = StepFunctions.compute

    def faulty_compute(self, inputs, measures=True):
        if self._rank != rank:
            return compute(self, inputs, measures)
        if kind == "slow":
            time.sleep(0.2)
            return compute(self, inputs, measures)
        if self._state.counters.step != step:
            return compute(self, inputs, measures)
        if kind == "sleep":
            time.sleep(3600)
        if kind == "raise":
            raise ZeroDivisionError("on purpose")
        weight = self._workload.weights["output/bias"]
        before = weight.numpy()
        weight.assign(before + (1e-3 if kind == "drift" else float("inf")))
        loss = compute(self, inputs, measures)
        if kind == "overflow":
            weight.assign(before)
        return loss

    return mock.patch.object(StepFunctions, "compute", faulty_compute)


if __name__ == "__main__":
    from hvbench.cli.main import main
    from hvbench.install.status import import_horovod

    kind, rank, step = sys.argv[1:4]
    del sys.argv[1:4]
    import_horovod()
    with injected(kind, int(rank), int(step)):
        main()
