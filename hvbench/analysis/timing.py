"""How long the run and its steps took, and on what."""

from typing import Any

from hvbench.analysis.steps import TimedSteps
from hvbench.rundir import tables
from hvbench.rundir.reader import Run


def step_time(timed: TimedSteps) -> dict[str, Any]:
    step_s = timed.chief["step_s"]
    return {
        "mean_s": step_s.mean(),
        "median_s": step_s.median(),
        "p95_s": step_s.quantile(0.95),
        "timed_steps": len(step_s),
        "phases": {phase: timed.by_rank[phase].mean() for phase in tables.PHASES},
    }


def throughput(timed: TimedSteps) -> dict[str, float | None]:
    seconds = timed.by_rank.loc[timed.by_rank["rank"] == 0, "step_s"].sum()
    return {
        f"{column}_per_s": timed.by_rank[column].sum(min_count=1) / seconds if seconds else None
        for column in ("examples", "target_tokens", "flops")
    }


def phases_by_rank(timed: TimedSteps) -> list[dict[str, Any]]:
    means = timed.by_rank.groupby("rank")[list(tables.PHASES)].mean()
    return [
        {"rank": rank.rank, "host": timed.launch.hosts[rank.host].name, "device": rank.device, "threads": rank.threads}
        | (means.loc[rank.rank].to_dict() if rank.rank in means.index else dict.fromkeys(tables.PHASES))
        for rank in timed.launch.ranks
    ]


def launch_wall_s(run: Run) -> dict[int, float]:
    return {number: (launch.ended_s or launch.started_s) - launch.started_s for number, launch in run.launches.items()}


def wall_clock(run: Run) -> dict[str, float]:
    """On rank 0. The parts add up to the run's wall time; steps that a kill threw away are in `other_s`."""
    steps, wall_s = run[tables.STEPS], launch_wall_s(run)
    chief = steps[steps["rank"] == 0]
    first_step_s = chief.groupby("launch")["time_s"].min()
    parts = {
        "startup_s": sum(start_s - run.launches[number].started_s for number, start_s in first_step_s.items()),
        "training_s": chief["step_s"].sum(),
        "evaluation_s": run[tables.EVALUATIONS]["duration_s"].sum(),
        "saving_s": run[tables.SAVES]["duration_s"].sum(),
    }
    if chief.empty:
        parts["startup_s"] = wall_s[max(wall_s)] - parts["evaluation_s"] - parts["saving_s"]
    return parts | {"other_s": max(0.0, sum(wall_s.values()) - sum(parts.values()))}
