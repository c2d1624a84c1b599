"""What no single rank could know when it wrote its step, filled in from the rows of all ranks."""

import numpy as np
import pandas as pd

# Ranks that pause together do not go on at quite the same instant.
_END_OF_PAUSE_SHARE = 0.1


def with_global_loss(steps: pd.DataFrame) -> pd.DataFrame:
    """The steps with the mean of the ranks' losses as `global_loss`, if no rank recorded one."""
    if steps["global_loss"].notna().any():
        return steps
    return steps.assign(global_loss=steps.groupby("step")["loss"].transform("mean"))


def without_pauses(steps: pd.DataFrame, evaluations: pd.DataFrame, saves: pd.DataFrame) -> pd.DataFrame:
    """The steps without the time that a rank spent waiting for rank 0 to evaluate or save alone.

    Such a rank began its next step during the pause, so that step took longer than rank 0's.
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

    rank_0_step_s = steps["step_s"].where(steps["rank"] == 0).groupby(steps["step"]).transform("max")
    longer_s = (steps["step_s"] - rank_0_step_s).clip(lower=0)
    waited_s = np.minimum(longer_s, np.minimum(paused_s, steps["wait_s"])).where(began_in_pause).fillna(0)
    return steps.assign(step_s=steps["step_s"] - waited_s, wait_s=steps["wait_s"] - waited_s)
