"""The steps, time and energy that went into a run after its best validation."""

from dataclasses import dataclass

import numpy as np

from hvbench.analysis.measures.energy import energy
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import shares_clock
from hvbench.rundir import tables
from hvbench.rundir.reader import Run


@dataclass(frozen=True)
class AfterBest:
    """What was spent after the lowest validation loss. All of it is None for a run without a validation."""

    steps: int | None = None
    time_s: float | None = None
    energy_j: float | None = None


def after_best(run: Run, best_step: int | None, steps_done: int) -> AfterBest:
    """What was spent after the validation at `best_step` ended."""
    evaluations = run[tables.EVALUATIONS]
    at_best = evaluations[(evaluations["split"] == "validation") & (evaluations["step"] == best_step)]
    if best_step is None or at_best.empty:
        return AfterBest()
    best = at_best.iloc[-1]
    since_s = float(best["time_s"] + np.nan_to_num(best["duration_s"]))

    is_on_samples_clock = shares_clock(run.last)
    if not is_on_samples_clock and evaluations["step"].max() == steps_done - 1:
        steps_done -= 1  # This log gives an evaluation the number of its step, and not the count of steps done.

    time_s = 0.0
    for launch in run.launches.values():
        time_s += max(0.0, (launch.ended_s or 0.0) - max(since_s, launch.started_s))
    return AfterBest(
        steps=max(0, steps_done - best_step),
        time_s=known(time_s) if len(run[tables.STEPS]) else None,
        energy_j=energy(run, since_s).measured_j if is_on_samples_clock else None,
    )
