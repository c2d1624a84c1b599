"""How long a run took to its target, on the clock of its training steps."""

import math
from typing import Any

from hvbench.analysis.learning.progress import timed_evaluations
from hvbench.rundir import tables
from hvbench.rundir.reader import Run


def training_s(run: Run, steps: float = math.inf) -> float:
    own = run[tables.STEPS]
    return float(own.loc[(own["rank"] == 0) & (own["step"] < steps), "step_s"].sum())


def time_to_target(run: Run, steps: float = math.inf) -> dict[str, Any] | None:
    """None for a run without a target. A score from after the budget, or beside a loss of NaN, does not count."""
    if run.config is None or not (target := run.config.target).is_set:
        return None
    evaluations = timed_evaluations(run)
    in_time = evaluations[(evaluations["training_s"] <= (target.budget_s or math.inf)) & (evaluations["step"] <= steps)]
    in_time = in_time[in_time["loss"] < math.inf]
    found: dict[str, Any] = {"metric": target.metric, "budget_s": target.budget_s, "training_s": training_s(run, steps)}
    for split in ("validation", "test"):
        own, wanted = in_time[in_time["split"] == split].dropna(subset=target.metric), getattr(target, split)
        met = own.loc[[target.is_met(score, wanted) for score in own[target.metric]]]
        found[split] = {
            "target": wanted,
            "time_s": float(met["training_s"].iloc[0]) if len(met) else None,
            "step": int(met["step"].iloc[0]) if len(met) else None,
            "best": float(target.sign * (target.sign * own[target.metric]).max()) if len(own) else None,
        }
    return found
