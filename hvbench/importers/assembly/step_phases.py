"""Completing the rows of a table of steps, which may give only some of a step's phases and no times."""

import pandas as pd

_WORK_PHASES = ["input_s", "compute_s", "update_s"]
# By the wall clock, all ranks of a job have the same mean step.
_UNEQUAL_STEPS_FACTOR = 1.15
_LEAST_WAITING_SHARE = 0.08


def with_waits(frame: pd.DataFrame, rank_count: int, notes: list[str]) -> pd.DataFrame:
    """The rows with `other_s`, and with as much of `wait_s` as follows from the other ranks' rows."""
    frame = frame.reindex(columns=frame.columns.union([*_WORK_PHASES, "wait_s"], sort=False))
    if frame["wait_s"].isna().all():
        frame = _with_wait_for_the_slowest(frame, rank_count, notes)
    rest_s = (frame["step_s"] - frame[[*_WORK_PHASES, "wait_s"]].sum(axis=1)).clip(lower=0)
    return frame.assign(other_s=rest_s.where(frame["compute_s"].notna()))


def _with_wait_for_the_slowest(frame: pd.DataFrame, rank_count: int, notes: list[str]) -> pd.DataFrame:
    has_compute = frame["compute_s"].notna().any()
    means_s = frame.groupby("rank")["step_s"].mean()
    if len(means_s) > 1 and means_s.max() > _UNEQUAL_STEPS_FACTOR * means_s.min():
        notes.append("The ranks' steps differ in length, so each rank is taken to wait for the slowest after its own.")
        longest_s = frame.groupby("step")["step_s"].transform("max")
        return frame.assign(wait_s=longest_s - frame["step_s"], step_s=longest_s)
    if rank_count == 1 and has_compute:
        return frame.assign(wait_s=0.0)
    if len(means_s) > 1 and has_compute and _has_a_slowest_rank(frame):
        notes.append("There is no wait_s, so all of a step that no phase accounts for is taken to be waiting.")
        return frame.assign(wait_s=(frame["step_s"] - frame[_WORK_PHASES].sum(axis=1)).clip(lower=0))
    return frame


def _has_a_slowest_rank(frame: pd.DataFrame) -> bool:
    """Whether the phases alone show that ranks wait for each other."""
    work_s = frame[_WORK_PHASES].sum(axis=1)
    later_s = work_s.groupby(frame["step"]).transform("max") - work_s
    return bool(later_s.mean() >= _LEAST_WAITING_SHARE * frame["step_s"].mean())


def with_times(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows with their steps laid end to end, unless they have times."""
    if "time_s" in frame and frame["time_s"].notna().all():
        return frame
    lengths_s = frame.groupby("step")["step_s"].max()
    return frame.assign(time_s=frame["step"].map(lengths_s.cumsum() - lengths_s))
