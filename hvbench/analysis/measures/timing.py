"""How long the run and its steps took, and on what."""

from typing import Any

import numpy as np
import pandas as pd

from hvbench.analysis.measures.steps import TimedSteps, is_compiling, mean_of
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


def time_account(run: Run) -> dict[str, float | None]:
    """The parts of the wall time on rank 0.

    Steps in which XLA compiled are in `startup_s`, and those that a kill threw away in `other_s`.
    """
    steps = run[tables.STEPS]
    compiling = is_compiling(steps)
    chief = steps.loc[steps["rank"] == 0, ["launch", "time_s", "step_s", "span_steps"]]
    compiling_s = float(steps.loc[compiling & (steps["rank"] == 0), "step_s"].sum())
    if compiling.any():
        steps = steps[~compiling]
    trained = steps.loc[steps["rank"] == 0, ["step_s", "span_steps"]]
    training_s = float((trained["step_s"] * trained["span_steps"].fillna(1)).sum())
    wall_s = launch_wall_s(run)
    startup_s = evaluation_s = saving_s = None
    if run.last.source in ("train", "api"):
        evaluation_s = run[tables.EVALUATIONS]["duration_s"].sum()
        saving_s = run[tables.SAVES]["duration_s"].sum()
        first_step_s = chief.groupby("launch")["time_s"].min()
        startup_s = sum(start_s - run.launches[number].started_s for number, start_s in first_step_s.items())
        startup_s += compiling_s
        if chief.empty:
            startup_s = wall_s[max(wall_s)] - evaluation_s - saving_s
    accounted_s = training_s + sum(filter(None, (startup_s, evaluation_s, saving_s)))
    return {
        "startup_s": startup_s,
        **_parts_of_training(steps, training_s),
        "evaluation_s": evaluation_s,
        "saving_s": saving_s,
        "other_s": max(0.0, sum(wall_s.values()) - accounted_s),
    }


def _parts_of_training(steps: pd.DataFrame, training_s: float) -> dict[str, float]:
    """As a mean rank spent it, warm-up included. `unsplit_s` is training whose phases were not recorded."""
    columns = steps[["step_s", "user_code_s", *tables.PHASES]].assign(busy_s=steps["step_s"] - steps["wait_s"])
    by_step = columns.groupby(steps["step"])
    means = by_step.mean()
    communication_s = (means["step_s"] - by_step["busy_s"].max()).clip(0, means["wait_s"])
    user_code_s = means["user_code_s"].fillna(0).where(means["other_s"].notna())
    parts = pd.DataFrame(
        {
            "input_s": means["input_s"],
            "compute_s": means["compute_s"],
            "straggler_wait_s": means["wait_s"] - communication_s,
            "communication_s": communication_s,
            "update_s": means["update_s"],
            "user_code_s": user_code_s,
            "recording_s": means["other_s"] - user_code_s,
        }
    ).sum(min_count=1)
    # The ranks' steps end a little apart, and the wall time is rank 0's.
    parts *= training_s / (means["step_s"].sum() or np.nan)
    unsplit_s = training_s - parts.sum()
    return {**parts.to_dict(), "unsplit_s": unsplit_s if unsplit_s > 1e-4 * training_s else 0.0}
