"""Where the wall time of a whole run went."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hvbench.analysis.measures.missing import known, sum_of_known
from hvbench.analysis.measures.steps import is_compiling, shares_clock, steps_per_row
from hvbench.analysis.measures.waiting import exchange_seconds, straggler_seconds
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

# A smaller share of the training time that no phase holds is rounding.
_ROUNDING_SHARE = 1e-4


@dataclass(frozen=True)
class TimeAccount:
    """The parts of the wall time. The parts of training are as a mean rank spent them, warm-up included."""

    startup_s: float | None = None
    """Until the first step, and the steps in which XLA compiled."""
    input_s: float | None = None
    compute_s: float | None = None
    straggler_wait_s: float | None = None
    communication_s: float | None = None
    update_s: float | None = None
    user_code_s: float | None = None
    gc_s: float | None = None
    compile_s: float | None = None
    recording_s: float | None = None
    unsplit_s: float | None = None
    """Training whose phases were not recorded."""
    evaluation_s: float | None = None
    saving_s: float | None = None
    other_s: float | None = None
    """All the rest, such as the steps that a kill threw away."""

    def parts(self) -> dict[str, float | None]:
        """The seconds of each part, by its key in report.json."""
        return dict(vars(self))


def launch_wall_s(run: Run) -> dict[int, float]:
    """How long each launch lasted, by its number."""
    return {number: (launch.ended_s or launch.started_s) - launch.started_s for number, launch in run.launches.items()}


def time_account(run: Run) -> TimeAccount:
    """The parts of the wall time of all launches. Start-up and pauses are known only on the launch's own clock."""
    steps = run[tables.STEPS]
    is_chief = steps["rank"] == 0
    compiled = is_compiling(steps)
    trained = steps.loc[is_chief & ~compiled, ["step", "step_s", "span_steps", "sampled_from"]]
    training_s = float((trained["step_s"] * steps_per_row(trained)).sum())
    account = _parts_of_training(steps[~compiled] if compiled.any() else steps, trained, training_s)

    wall_s = launch_wall_s(run)
    if shares_clock(run.last):
        evaluation_s = float(run[tables.EVALUATIONS]["duration_s"].sum())
        saving_s = float(run[tables.SAVES]["duration_s"].sum())
        if is_chief.any():
            compiling_s = steps.loc[is_chief & compiled, "step_s"].sum()
            startup_s = _until_first_steps_s(run, steps.loc[is_chief, ["launch", "time_s"]]) + compiling_s
        else:
            startup_s = wall_s[max(wall_s)] - evaluation_s - saving_s
        account = dataclasses.replace(
            account, startup_s=known(startup_s), evaluation_s=known(evaluation_s), saving_s=known(saving_s)
        )
    accounted_s = training_s + sum_of_known([account.startup_s, account.evaluation_s, account.saving_s])
    return dataclasses.replace(account, other_s=max(0.0, sum(wall_s.values()) - accounted_s))


def _until_first_steps_s(run: Run, chief: pd.DataFrame) -> float:
    first_steps_s = chief.groupby("launch")["time_s"].min()
    return sum(first_s - run.launches[number].started_s for number, first_s in first_steps_s.items())


def _parts_of_training(steps: pd.DataFrame, chief: pd.DataFrame, training_s: float) -> TimeAccount:
    """An account of only the time within steps, which is `training_s` in all."""
    columns = steps[["step_s", *tables.PHASES, *tables.PARTS_OF_OTHER]].assign(work_s=steps["step_s"] - steps["wait_s"])
    by_step = columns.groupby(steps["step"])
    means = by_step.mean().reindex(chief["step"])
    slowest_work_s = by_step["work_s"].max().reindex(chief["step"])
    # The ranks' steps end a little apart, and the wall time is rank 0's.
    weights = steps_per_row(chief).to_numpy()
    scale = training_s / ((means["step_s"] * weights).sum() or np.nan)

    def total_s(seconds: pd.Series) -> float:
        return scale * (seconds * weights).sum(min_count=1)

    wait_s = total_s(means["wait_s"])
    exchange_s = total_s(pd.Series(exchange_seconds(chief["step_s"].to_numpy(), slowest_work_s.to_numpy())))
    straggler_wait_s = straggler_seconds(wait_s, exchange_s)
    # The user's code is timed as a part of `other_s`.
    user_code_s = total_s(means["user_code_s"].fillna(0).where(means["other_s"].notna()))
    gc_s = known(total_s(means["gc_s"]))
    compile_s = known(total_s(means["compile_s"]))
    account = TimeAccount(
        input_s=known(total_s(means["input_s"])),
        compute_s=known(total_s(means["compute_s"])),
        straggler_wait_s=known(straggler_wait_s),
        communication_s=known(wait_s - straggler_wait_s),
        update_s=known(total_s(means["update_s"])),
        user_code_s=known(user_code_s),
        gc_s=gc_s,
        compile_s=compile_s,
        recording_s=known(np.maximum(0.0, total_s(means["other_s"]) - user_code_s - sum_of_known([gc_s, compile_s]))),
    )
    unsplit_s = training_s - sum_of_known(account.parts().values())
    return dataclasses.replace(account, unsplit_s=unsplit_s if unsplit_s > _ROUNDING_SHARE * training_s else 0.0)
