"""Whether a validation curve is falling, level or rising, judged against its own noise."""

import math

import numpy as np
import pandas as pd

from hvbench.analysis.learning.reasons import (
    Judgement,
    LearningVerdict,
    LossAt,
    NoCurve,
    Rise,
    RiseKind,
    Trend,
    TrendKind,
)
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.student import t_quantile

MIN_VALIDATIONS = 3
_MIN_VALIDATIONS_TO_CONVERGE = 6
# The shares below are of the loss's absolute value, because a log-likelihood can be negative.
_SMALLEST_CHANGE = 0.01
_PLAIN_RISE = 0.3
_ROUNDING = 1e-6
_SMALLEST_TOTAL_FALL = 0.1
_LARGEST_HIDDEN_CHANGE = 0.1
_SURE_OF_A_RISE = 0.995
_SURE_OF_A_FALL = 0.975
_DOUBTFUL_SHARE_OF_NOISE = 0.7

_VERDICT_OF_RISE = {
    RiseKind.TRAINING_LOSS_FELL: LearningVerdict.OVERFITTING,
    RiseKind.ABOVE_START: LearningVerdict.DIVERGED,
}
_VERDICT_OF_TREND = {TrendKind.FALLING: LearningVerdict.IMPROVING, TrendKind.LEVEL: LearningVerdict.CONVERGED}


def judge_curve(validation: pd.Series, training: pd.Series, warming_up: bool) -> Judgement:
    """The verdict on a run's validation losses, given its training losses. Both are indexed by step."""
    if not np.isfinite(validation.iloc[-1]):
        return Judgement(LearningVerdict.DIVERGED, NoCurve.LAST_LOSS_NOT_FINITE)
    finite = validation[np.isfinite(validation)]
    if len(finite) < MIN_VALIDATIONS:
        return Judgement(LearningVerdict.UNKNOWN, NoCurve.TOO_FEW_FINITE_LOSSES)

    losses = finite.to_numpy()
    steps = finite.index.to_numpy().astype(int)
    risen = has_risen(losses)
    if risen:
        rise = _rise(losses, steps, training)
        return Judgement(_VERDICT_OF_RISE.get(rise.kind, LearningVerdict.UNKNOWN), rise)
    may_be_level = not warming_up and _has_trained_enough(losses, training)
    trend = _trend(losses, steps, may_be_level=may_be_level, may_have_risen=risen is None)
    return Judgement(_VERDICT_OF_TREND.get(trend.kind, LearningVerdict.UNKNOWN), trend)


def has_risen(losses: np.ndarray) -> bool | None:
    """Whether the losses have risen from their lowest. None if they have, but by an amount that noise could explain.

    The last two must both be above the lowest, so that one bad validation is no verdict.
    """
    size = abs(losses.min())
    above_best = losses[-2:].min() - losses.min()
    if above_best <= 2 * _SMALLEST_CHANGE * size:
        return False
    window = max(2, len(losses) // 5)
    levels = np.convolve(losses, np.ones(window) / window, "valid")
    rise = levels[-1] - levels.min()
    noise = _noise_bound(losses, _SURE_OF_A_RISE) * math.sqrt(2 / window)
    is_plain_in_short_curve = len(losses) < _MIN_VALIDATIONS_TO_CONVERGE and above_best > _PLAIN_RISE * size
    if rise > noise or is_plain_in_short_curve:
        return True
    if rise > _DOUBTFUL_SHARE_OF_NOISE * noise:
        return None
    return False


def _noise_bound(losses: np.ndarray, confidence: float) -> float:
    """How far noise alone may move one validation. The fewer there are to measure it on, the wider this is."""
    first = min(len(losses) // 3, max(0, len(losses) - 4))
    later_losses = losses[first:]
    places = np.arange(first + 1.0, len(losses) + 1)
    # A level, a trend and a fall that dies away are the curve's shape. What they leave is noise.
    shapes = [np.ones(len(places)), places]
    if len(places) >= 6:
        shapes.append(places**-2)
    basis = np.column_stack(shapes)
    weights = np.linalg.lstsq(basis, later_losses, rcond=None)[0]
    residuals = later_losses - basis @ weights
    degrees_of_freedom = len(places) - len(shapes)
    return t_quantile(degrees_of_freedom, confidence) * math.sqrt(residuals @ residuals / degrees_of_freedom)


def _rise(losses: np.ndarray, steps: np.ndarray, training: pd.Series) -> Rise:
    best = int(losses.argmin())
    steps_between_validations = steps[-1] - steps[-2]

    def training_loss_before(step: int) -> float:
        is_just_before = (training.index < step) & (training.index >= step - steps_between_validations)
        return float(training[is_just_before].mean())

    at_best = training_loss_before(steps[best])
    at_last = training_loss_before(steps[-1])
    if math.isnan(at_last - at_best):
        kind = RiseKind.TRAINING_LOSS_UNKNOWN
    elif at_last < at_best:
        kind = RiseKind.TRAINING_LOSS_FELL
    elif losses[-1] > losses[0]:
        kind = RiseKind.ABOVE_START
    else:
        kind = RiseKind.TRAINING_LOSS_DID_NOT_FALL
    return Rise(
        kind=kind,
        best=LossAt(int(steps[best]), float(losses[best])),
        last=LossAt(int(steps[-1]), float(losses[-1])),
        training_loss_at_best=known(at_best),
        training_loss_at_last=known(at_last),
    )


def _has_trained_enough(losses: np.ndarray, training: pd.Series) -> bool:
    """Whether a level curve would be the end of learning, and not a plateau before it begins."""
    if len(losses) < _MIN_VALIDATIONS_TO_CONVERGE:
        return False
    at_start = max(losses[0], training.head(10).mean())
    return bool(at_start - losses.min() > _SMALLEST_TOTAL_FALL * abs(at_start))


def _trend(losses: np.ndarray, steps: np.ndarray, may_be_level: bool, may_have_risen: bool) -> Trend:
    """The trend of a straight line through the last third of the validations, or the last four if that is more."""
    count = min(len(losses), max(4, len(losses) // 3))
    recent_losses = losses[-count:]
    recent_steps = steps[-count:]
    slope = np.polyfit(recent_steps - steps[-1], recent_losses, 1)[0]
    fall = -slope * (steps[-1] - recent_steps[0])
    fall_error = _noise_bound(losses, _SURE_OF_A_FALL) * math.sqrt(12 * (count - 1) / (count * (count + 1)))
    size = abs(losses[-1])
    hidden_change = (abs(fall) + fall_error) / size

    # Three or four validations cannot measure their noise, but each being lower than the last is evidence too.
    each_is_lower = (np.diff(losses) < -_SMALLEST_CHANGE * abs(losses[1:])).all()
    falls_in_short_curve = len(losses) < _MIN_VALIDATIONS_TO_CONVERGE and each_is_lower
    is_falling = falls_in_short_curve or fall > max(fall_error, _ROUNDING * size)
    fall_matters = fall > _SMALLEST_CHANGE * size or not may_be_level
    if is_falling and fall_matters:
        kind = TrendKind.FALLING
    elif may_have_risen:
        kind = TrendKind.RISE_WITHIN_NOISE
    elif not may_be_level:
        kind = TrendKind.TOO_EARLY
    elif hidden_change > _LARGEST_HIDDEN_CHANGE:
        kind = TrendKind.TOO_NOISY
    else:
        kind = TrendKind.LEVEL
    return Trend(
        kind=kind,
        first=LossAt(int(recent_steps[0]), float(recent_losses[0])),
        last=LossAt(int(steps[-1]), float(losses[-1])),
        lowest_loss=float(recent_losses.min()),
        highest_loss=float(recent_losses.max()),
        best_step=int(steps[losses.argmin()]),
        hidden_change=float(hidden_change),
    )
