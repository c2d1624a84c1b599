"""How long the run and its steps took, and on what."""

from typing import Any

import numpy as np
import pandas as pd

from hvbench.analysis.steps import TimedSteps, mean_of
from hvbench.rundir import tables
from hvbench.rundir.reader import Run


def step_time(timed: TimedSteps) -> dict[str, Any]:
    step_s = timed.chief["step_s"]
    # A log that gives the mean of every hundred steps says nothing about the spread of single ones.
    single_s = step_s[timed.chief["span_steps"].fillna(1) == 1]
    return {
        "mean_s": timed.mean_s,
        "stated": timed.launch.stated.step_s is not None,
        "median_s": single_s.median(),
        "p95_s": single_s.quantile(0.95),
        "timed_steps": int(timed.chief["span_steps"].fillna(1).sum()),
        "phases": {phase: timed.by_rank[phase].mean() for phase in tables.PHASES},
        "straggler_wait_s": timed.by_rank["wait_s"].mean()
        - min(mean_of(timed.exchange_s), timed.by_rank["wait_s"].mean()),
    }


def throughput(timed: TimedSteps) -> dict[str, float | None]:
    """Over the steps whose work is known."""
    rows, speeds = timed.by_rank, {}
    for column in ("examples", "target_tokens", "flops"):
        seconds = rows["step_s"][(rows["rank"] == 0) & rows[column].notna()].sum()
        speeds[f"{column}_per_s"] = rows[column].sum() / seconds if seconds else None
    return speeds


def phases_by_rank(timed: TimedSteps) -> list[dict[str, Any]]:
    means = timed.by_rank.groupby("rank")[list(tables.PHASES)].mean().to_dict("index")
    return [
        {"rank": rank.rank, "host": timed.launch.hosts[rank.host].name, "device": rank.device, "threads": rank.threads}
        | means.get(rank.rank, dict.fromkeys(tables.PHASES))
        for rank in timed.launch.ranks
    ]


def launch_wall_s(run: Run) -> dict[int, float]:
    return {number: (launch.ended_s or launch.started_s) - launch.started_s for number, launch in run.launches.items()}


def wall_clock(run: Run) -> dict[str, float | None]:
    """On rank 0. The parts add up to the run's wall time; steps that a kill threw away are in `other_s`."""
    steps, wall_s = run[tables.STEPS], launch_wall_s(run)
    chief = steps.loc[steps["rank"] == 0, ["launch", "time_s", "step_s", "span_steps"]]
    first_step_s = chief.groupby("launch")["time_s"].min()
    parts = {
        "startup_s": sum(start_s - run.launches[number].started_s for number, start_s in first_step_s.items()),
        "training_s": (chief["step_s"] * chief["span_steps"].fillna(1)).sum(),
        "evaluation_s": run[tables.EVALUATIONS]["duration_s"].sum(),
        "saving_s": run[tables.SAVES]["duration_s"].sum(),
    }
    if run.last.source in ("monitor", "import"):
        parts = dict.fromkeys(parts) | {"training_s": parts["training_s"] or None}
    elif chief.empty:
        parts["startup_s"] = wall_s[max(wall_s)] - parts["evaluation_s"] - parts["saving_s"]
    return parts | {"other_s": max(0.0, sum(wall_s.values()) - sum(filter(None, parts.values())))}


def time_account(run: Run, clock: dict[str, float | None]) -> dict[str, float | None]:
    """The wall clock again, with training divided as a mean rank spent it, warm-up included.

    `unsplit_s` is training whose phases were not recorded.
    """
    steps = run[tables.STEPS]
    columns = steps[["step_s", *tables.PHASES]].assign(busy_s=steps["step_s"] - steps["wait_s"]).groupby(steps["step"])
    means = columns.mean()
    communication_s = (means["step_s"] - columns["busy_s"].max()).clip(0, means["wait_s"])
    parts = pd.DataFrame(
        {
            "input_s": means["input_s"],
            "compute_s": means["compute_s"],
            "straggler_wait_s": means["wait_s"] - communication_s,
            "communication_s": communication_s,
            "update_s": means["update_s"],
            "recording_s": means["other_s"],
        }
    ).sum(min_count=1)
    training_s = clock["training_s"] or 0.0
    # The ranks' steps end a little apart, and the wall clock is rank 0's.
    parts *= training_s / (means["step_s"].sum() or np.nan)
    unsplit_s = training_s - parts.sum()
    return {
        "startup_s": clock["startup_s"],
        **parts.to_dict(),
        "unsplit_s": unsplit_s if unsplit_s > 1e-4 * training_s else 0.0,
        **{key: clock[key] for key in ("evaluation_s", "saving_s", "other_s")},
    }
