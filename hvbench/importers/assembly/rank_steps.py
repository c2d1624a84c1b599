"""The steps of several ranks, from traces or tables, as those of one job."""

from collections import defaultdict
from statistics import fmean

import pandas as pd

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.assembly.step_phases import with_times, with_waits
from hvbench.importers.capture import Capture, History, RankSteps, Span
from hvbench.importers.options import Options
from hvbench.rundir.manifest import NamedTime, Profile

_LISTED_NAMES = 10
_SAME_JOB_S = 60.0


def joined_rank_steps(captures: list[Capture], options: Options, notes: list[str]) -> RankSteps | None:
    """None if no file has steps by rank."""
    files = {capture: capture.rank_steps for capture in captures if capture.rank_steps}
    if not files:
        return None
    _require_one_size(list(files))
    _number_the_ranks(files, notes)
    frame = pd.concat([steps.frame.assign(file=capture.path) for capture, steps in files.items()], ignore_index=True)
    _require_one_job(frame)
    frame = _with_shared_steps(_with_whole_files(frame, notes).drop(columns="file"), notes)
    last_rank = int(frame["rank"].max())
    size = options.ranks or max(capture.ranks or last_rank + 1 for capture in captures)
    for capture in files:
        if capture.host_of_rank:  # Only files that know the job's size are asked for its hosts.
            capture.ranks = capture.ranks or max(size, last_rank + 1)
    parts = list(files.values())
    return RankSteps(
        with_times(with_waits(frame, size, notes)),
        dated=all(part.dated for part in parts),
        profile=_mean_profile([part.profile for part in parts if part.profile]),
        loader_line=next((part.loader_line for part in parts if part.loader_line), None),
        is_warm=all(part.is_warm for part in parts),
    )


def history_of(rank_steps: RankSteps, captures: list[Capture], notes: list[str]) -> History:
    """The history that only tells when the steps were. A log's steps have no ranks, and cannot be added to them."""
    for capture in captures:
        if capture.history.steps:
            notes.append(f"{capture.path}: Its steps are left out, because other files have those of each rank.")
    frame = rank_steps.frame
    span = Span(float(frame["time_s"].min()), float((frame["time_s"] + frame["step_s"]).max()))
    return History(span=span, dated=rank_steps.dated)


def _require_one_size(files: list[Capture]) -> None:
    by_size = {capture.ranks: capture.path for capture in files if capture.ranks}
    if len(by_size) > 1:
        (one, one_path), (other, other_path) = list(by_size.items())[:2]
        raise UserError(
            f"{one_path} is of a job of {units.counted(one, 'rank')}, and {other_path} of one of {other:,}. "
            "Import one job at a time."
        )


def _number_the_ranks(files: dict[Capture, RankSteps], notes: list[str]) -> None:
    """Traces without ranks that show the same step at the same time are of different ranks."""
    unranked = [steps.frame for steps in files.values() if not steps.knows_ranks]
    if len(unranked) < 2 or len({frame["rank"].iloc[0] for frame in unranked}) == len(unranked):
        return
    by_first_step: dict[int, list[pd.DataFrame]] = defaultdict(list)
    for frame in unranked:
        by_first_step[frame["step"].iloc[0]].append(frame)
    for frames in by_first_step.values():
        starts_s = [frame["time_s"].iloc[0] for frame in frames]
        if len(frames) > 1 and max(starts_s) - min(starts_s) < _SAME_JOB_S:
            notes.append("The traces do not tell their ranks, so these are numbered in the order of the files' names.")
            for rank, frame in enumerate(frames):
                frame["rank"] = rank


def _require_one_job(frame: pd.DataFrame) -> None:
    repeated = frame[frame.duplicated(["step", "rank"], keep=False)].sort_values(["step", "rank"], kind="stable")
    if len(repeated):
        first = repeated.iloc[0]
        raise UserError(
            f"{first['file']} and {repeated['file'].iloc[1]} both have step {first['step']:,.0f} of rank "
            f"{first['rank']:,.0f}, so they are of two jobs. Import one job at a time."
        )


def _with_whole_files(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """One file without waits, such as a trace that is cut off, would void those of all others."""
    if "wait_s" not in frame or frame["wait_s"].isna().all():
        return frame
    has_waits = frame["wait_s"].notna().groupby(frame["file"]).transform("any")
    for path in frame.loc[~has_waits, "file"].unique():
        notes.append(f"{path}: Its steps are left out, because only the other files show the ranks' waits.")
    return frame[has_waits]


def _with_shared_steps(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Ranks can be compared only in the steps that they all have. Ranks that have few of those are left out."""
    ranks_in_step = frame.groupby("step")["rank"].transform("size")
    is_shared = ranks_in_step == frame["rank"].nunique()
    if is_shared.any():
        left_out_steps = frame.loc[~is_shared, "step"].nunique()
        if left_out_steps:
            notes.append(f"{units.counted(left_out_steps, 'step')} that some ranks lack cannot be judged.")
        return frame
    fullest_step = frame["step"].iloc[ranks_in_step.argmax()]
    is_kept = frame["rank"].isin(frame.loc[frame["step"] == fullest_step, "rank"])
    left_out = sorted(frame.loc[~is_kept, "rank"].astype(int).unique())
    notes.append(f"No step is there for all ranks, so those of {units.ranks(left_out)} are left out.")
    return frame[is_kept]


def _mean_profile(profiles: list[Profile]) -> Profile | None:
    if not profiles:
        return None
    kernels = [profile.kernels_per_step for profile in profiles if profile.kernels_per_step is not None]
    waits = [profile.synchronisations_per_step for profile in profiles if profile.synchronisations_per_step is not None]
    return Profile(
        kernels=_mean_times([profile.kernels for profile in profiles]),
        collectives=_mean_times([profile.collectives for profile in profiles]),
        idle_in=_mean_times([profile.idle_in for profile in profiles]),
        kernels_per_step=fmean(kernels) if kernels else None,
        synchronisations_per_step=fmean(waits) if waits else None,
    )


def _mean_times(lists: list[list[NamedTime]]) -> list[NamedTime]:
    means: dict[str, NamedTime] = {}
    for times in lists:
        for time in times:
            mean = means.setdefault(time.name, NamedTime(name=time.name, seconds=0, calls=0))
            mean.seconds += time.seconds / len(lists)
            mean.calls += time.calls / len(lists)
    return sorted(means.values(), key=lambda time: -time.seconds)[:_LISTED_NAMES]
