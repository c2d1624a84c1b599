"""What no single rank could know when it wrote its rows, filled in from the rows of all ranks."""

import numpy as np
import pandas as pd

# Ranks that pause together do not go on at quite the same instant.
_END_OF_PAUSE_SHARE = 0.1


def with_global_loss(steps: pd.DataFrame) -> pd.DataFrame:
    """The steps with the mean of the ranks' losses as `global_loss`, if no rank recorded one."""
    if steps["global_loss"].notna().any():
        return steps
    return steps.assign(global_loss=steps.groupby("step")["loss"].transform("mean"))


def longest_pauses(pauses: pd.DataFrame) -> pd.DataFrame:
    """One row for each evaluation or save that several ranks recorded: the longest, for which all others waited.

    It keeps its `rank` only if no other rank paused half as long.
    """
    of_ranks = pauses[pauses["rank"].notna() & pauses["duration_s"].notna()]
    if of_ranks.empty:
        return pauses
    pause = [of_ranks["launch"], of_ranks["step"]]
    by_pause = of_ranks["duration_s"].groupby(pause)
    long_ones = (of_ranks["duration_s"] >= by_pause.transform("max") / 2).groupby(pause).transform("sum")
    longest = of_ranks.assign(rank=of_ranks["rank"].where(long_ones == 1)).loc[by_pause.idxmax()]
    return pd.concat([pauses.drop(of_ranks.index), longest]).sort_index()


def without_pauses(steps: pd.DataFrame, evaluations: pd.DataFrame, saves: pd.DataFrame) -> pd.DataFrame:
    """The steps without the time that a rank spent waiting for another to evaluate or save.

    Such a rank began its next step during the pause, so that step took longer than on the rank that paused.
    """
    columns = ["step", "time_s", "duration_s"]
    pauses = pd.concat([evaluations[columns], saves[columns]]).dropna()
    if pauses.empty:
        return steps
    pause_ends_s = pauses["time_s"] + pauses["duration_s"]
    pause_end_s = steps["step"].map(pause_ends_s.groupby(pauses["step"]).max())
    paused_s = steps["step"].map(pauses.groupby("step")["duration_s"].sum())
    began_in_pause = steps["time_s"] < pause_end_s - _END_OF_PAUSE_SHARE * paused_s
    if not began_in_pause.any():
        return steps

    longer_s = steps["step_s"] - steps["step_s"].groupby(steps["step"]).transform("min")
    waited_s = np.minimum(longer_s, np.minimum(paused_s, steps["wait_s"])).where(began_in_pause).fillna(0)
    return steps.assign(
        # Rank 0's steps are the run's clock, on which the pause must lie before the step.
        time_s=steps["time_s"] + waited_s.where(steps["rank"] == 0, 0.0),
        step_s=steps["step_s"] - waited_s,
        wait_s=steps["wait_s"] - waited_s,
        # Where waiting spins, as under MPI, it took CPU time too.
        wait_cpu_s=steps["wait_cpu_s"] * (1 - waited_s / steps["wait_s"]).fillna(1),
    )
