"""hvbench with a fault in one rank: python faulty.py KIND RANK STEP ARGUMENTS..."""

import os
import sys
import time

if __name__ == "__main__":
    kind, rank, step = (sys.argv.pop(1) for _ in range(3))

    from hvbench.cli.main import main
    from hvbench.install.status import import_horovod

    import_horovod()
    if kind == "slow" and os.environ["HOROVOD_RANK"] == rank:
        time.sleep(8)
    from hvbench.training.step import StepFunctions

    compute = StepFunctions.compute

    def faulty_compute(self, inputs, measures=True):
        weight = self._workload.weights["output/bias"]
        time.sleep(0.2 * (kind == "slow" and self._rank == int(rank)))
        if kind == "slow" or (self._rank, self._state.counters.step) != (int(rank), int(step)):
            return compute(self, inputs, measures)
        if kind == "sleep":
            time.sleep(3600)
        elif kind == "raise":
            raise ZeroDivisionError("on purpose")
        before = weight.numpy()
        weight.assign(before + (1e-3 if kind == "drift" else float("inf")))
        loss = compute(self, inputs, measures)
        if kind == "overflow":
            weight.assign(before)
        return loss

    StepFunctions.compute = faulty_compute
    main()
