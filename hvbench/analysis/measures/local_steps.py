"""Runs whose ranks exchange only every few steps. Their speed is that of whole rounds, each with one exchange."""

import numpy as np
import pandas as pd

from hvbench.rundir.manifest import Launch


def round_steps(launch: Launch) -> int:
    """The steps from one exchange to the next."""
    return launch.exchanges_every_steps if len(launch.ranks) > 1 else 1


def _first_steps(step: np.ndarray, length: int) -> np.ndarray:
    """Where each step's round begins. Its exchange lies in the middle, so that samples at its edges miss nothing."""
    return step - (step + length // 2) % length


def in_whole_rounds(steps: pd.DataFrame, launch: Launch) -> pd.DataFrame:
    """The rows without each launch's unfinished rounds. If no round is whole, those of the last round's worth."""
    length = round_steps(launch)
    if length == 1 or steps.empty:
        return steps
    by_launch = steps.groupby("launch")["step"]
    first_step = _first_steps(steps["step"].to_numpy(), length)
    is_whole = (first_step >= by_launch.transform("min")) & (first_step + length - 1 <= by_launch.transform("max"))
    if is_whole.any():
        return steps[is_whole]
    return steps[steps["step"] > steps["step"].max() - length]


def spread_over_rounds(seconds: np.ndarray, step: np.ndarray, launch: Launch) -> np.ndarray:
    """Each step's time replaced by its round's mean, so that a step with an exchange is no outlier."""
    if round_steps(launch) == 1:
        return seconds
    return pd.Series(seconds).groupby(_first_steps(step, round_steps(launch))).transform("mean").to_numpy()


def meeting_s(exchange_s: np.ndarray, only_meets: np.ndarray) -> float:
    """The part of a mean step's exchange in which the ranks only meet, as they do in every local step."""
    meetings_s = exchange_s[only_meets & ~np.isnan(exchange_s)]
    return float(min(meetings_s.mean(), np.nanmean(exchange_s))) if meetings_s.size else 0.0
