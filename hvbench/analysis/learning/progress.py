"""Whether the model is still learning, judged from the validation curve against its own noise."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from hvbench.analysis.learning.failures import divergence, lack_of_learning, rate_of_zero
from hvbench.rundir import tables
from hvbench.rundir.reader import Run

MIN_VALIDATIONS = 3
_MIN_VALIDATIONS_TO_CONVERGE = 6
_SMALLEST_CHANGE = 0.01
_SURE_OF_A_RISE, _SURE_OF_A_FALL = 0.995, 0.975
_PLAIN_RISE = 0.3
_ROUNDING = 1e-6
_SMALLEST_TOTAL_FALL = 0.1
_LARGEST_HIDDEN_CHANGE = 0.1
THROUGH_TABLES_SCORES = ("through_tables", "dense_loss", "dense_accuracy", "dense_auc", "dense_wmape")
_SCORES = (
    "loss",
    "accuracy",
    "bleu",
    "cross_entropy",
    "step",
    "training_s",
    "bleu_signature",
    "auc",
    "wmape",
    "sparse_accuracy",
    *THROUGH_TABLES_SCORES,
)


def timed_evaluations(run: Run) -> pd.DataFrame:
    """With `training_s`, the time in the steps before each. It is unknown unless all of them were timed."""
    evaluations, steps = run[tables.EVALUATIONS], run[tables.STEPS]
    chief = steps.loc[steps["rank"] == 0, ["step", "step_s"]]
    is_whole = np.logical_and.accumulate(chief["step"].to_numpy() == np.arange(len(chief)))
    totals_s = chief["step_s"][is_whole].cumsum(skipna=False).to_numpy()
    by_steps_done = pd.Series(totals_s, np.arange(1.0, len(totals_s) + 1))
    return evaluations.assign(training_s=evaluations["step"].map(by_steps_done))


def learning(run: Run) -> dict[str, Any]:
    evaluations = timed_evaluations(run).drop_duplicates(["split", "step"], keep="last")
    validation = _scored_like_the_last(evaluations[evaluations["split"] == "validation"])
    test = evaluations[evaluations["split"] == "test"]
    steps = run[tables.STEPS]
    chief = steps.loc[steps["rank"] == 0, ["step", "global_loss", "skipped"]]
    training = chief["global_loss"].dropna()
    finite = validation[np.isfinite(validation["loss"])]
    best = finite.loc[finite["loss"].idxmin()] if len(finite) else None

    # The evaluations of `train` always have a loss, so an empty one diverged. Other programs may not give theirs.
    with_loss = validation if run.last.source == "train" else validation.dropna(subset="loss")
    verdict, reason = _verdict(run, with_loss, chief)
    if failure := divergence(run, with_loss):
        verdict, reason = "diverged", failure.reason
    elif verdict != "diverged" and (failure := lack_of_learning(run, validation, test)):
        verdict, reason = "not_learning", failure.reason
    elif verdict == "converged" and (frozen := rate_of_zero(run)):
        verdict = "unknown"
        reason = f"Validation loss is level, but the learning rate has been 0 since step {frozen.step:,}."

    overfitting = None
    if verdict == "overfitting":
        overfitting = True
    elif len(finite) >= MIN_VALIDATIONS and verdict != "diverged" and not run.last.synthetic_data:
        overfitting = False if _has_risen(finite["loss"].to_numpy()) is False else None
    return {
        "verdict": verdict,
        "reason": reason,
        "failed_step": failure.step if failure else None,
        "overfitting": overfitting,
        "best_step": None if best is None else int(best["step"]),
        "best_validation_loss": None if best is None else best["loss"],
        "validation": _latest(validation),
        "test": _latest(test),
        "training_loss": training.tail(max(1, min(100, len(training) // 10))).mean(),
        "skipped_steps": int(chief["skipped"].sum()) if run.config else None,
    }


def _scored_like_the_last(validation: pd.DataFrame) -> pd.DataFrame:
    """A sparse network's scores through its tables and with every neuron are not on one curve."""
    if validation.empty:
        return validation
    way = validation["through_tables"].astype(object).fillna("")
    return validation[way == way.iloc[-1]]


def _latest(evaluations: pd.DataFrame) -> dict[str, Any]:
    if evaluations.empty:
        return dict.fromkeys(_SCORES)
    row = evaluations.iloc[-1]
    return {name: row[name] for name in _SCORES} | {"step": int(row["step"])}


def _verdict(run: Run, validation: pd.DataFrame, chief: pd.DataFrame) -> tuple[str, str]:
    if run.last.synthetic_data:
        return "unknown", "The data was synthetic, so the loss says nothing about quality. Train with --data PATH."
    if run.config and run.config.benchmark:
        return "unknown", "A run with --benchmark is not evaluated."
    if run.last.data and run.last.data.kind == "features" and "validation" not in run.last.data.splits:
        return "unknown", "The data has no validation split, and the test split is not used to judge or choose."
    if len(validation) < MIN_VALIDATIONS:
        lack = f"This needs {MIN_VALIDATIONS} validations, and the run has {len(validation)}"
        if run.config is None:
            return "unknown", f"{lack}."
        fix = "lower eval.every_steps or train longer" if run.config.evaluates else "train on with --mode train_eval"
        return "unknown", f"{lack}: {fix}."
    schedule = run.config.schedule if run.config and run.config.optimizer.name != "submission" else None
    warming_up = chief["step"].max() < getattr(schedule, "warmup_steps", 0)
    training = chief.set_index("step")["global_loss"].dropna()
    return judge_curve(validation.set_index("step")["loss"], training, warming_up)


def _noise_bound(losses: np.ndarray, confidence: float) -> float:
    """How far noise alone may move one validation. The fewer there are to measure it on, the wider this is."""
    first = min(len(losses) // 3, max(0, len(losses) - 4))
    places = np.arange(first + 1.0, len(losses) + 1)
    # A level, a trend and a fall that dies away are the curve's shape. What they leave is noise.
    shapes = np.column_stack([places**0, places, places**-2][: min(3, max(2, len(places) - 3))])
    residuals = losses[first:] - shapes @ np.linalg.lstsq(shapes, losses[first:], rcond=None)[0]
    freedom = len(places) - shapes.shape[1]
    return float(stdtrit(freedom, confidence) * math.sqrt(residuals @ residuals / freedom))


def _has_risen(losses: np.ndarray) -> bool | None:
    """None if it has, but noise could explain that. It takes two in a row, so one bad validation is no verdict."""
    # Shares are of the loss's size, because a log-likelihood can be negative.
    size = abs(losses.min())
    above_best = losses[-2:].min() - losses.min()
    if above_best <= 2 * _SMALLEST_CHANGE * size:
        return False
    count = max(2, len(losses) // 5)
    levels = np.convolve(losses, np.ones(count) / count, "valid")
    rise, noise = levels[-1] - levels.min(), _noise_bound(losses, _SURE_OF_A_RISE) * math.sqrt(2 / count)
    if rise > noise or (len(losses) < _MIN_VALIDATIONS_TO_CONVERGE and above_best > _PLAIN_RISE * size):
        return True
    return None if rise > 0.7 * noise else False


def judge_curve(validation: pd.Series, training: pd.Series, warming_up: bool) -> tuple[str, str]:
    """Both are losses by step."""
    losses, steps = validation.to_numpy(), validation.index.to_numpy().astype(int)
    if not np.isfinite(losses[-1]):
        return "diverged", "The last validation loss is not finite. Lower schedule.learning_rate."
    losses, steps = losses[np.isfinite(losses)], steps[np.isfinite(losses)]
    if len(losses) < MIN_VALIDATIONS:
        return "unknown", "Too few validation losses were finite."
    best, risen = int(losses.argmin()), _has_risen(losses)

    if risen:
        rise = f"Validation loss rose from {losses[best]:.4f} at step {steps[best]:,} to {losses[-1]:.4f}"
        span = steps[-1] - steps[-2]
        then, now = (
            training[(training.index < end) & (training.index >= end - span)].mean() for end in steps[[best, -1]]
        )
        if np.isnan(now - then):
            return "unknown", f"{rise}; no training loss was recorded to tell overfitting from divergence."
        if now < then:
            return "overfitting", f"{rise} while training loss fell from {then:.4f} to {now:.4f}."
        if losses[-1] > losses[0]:
            return "diverged", f"{rise}, above where it began, and training loss did not fall."
        return "unknown", f"{rise}, but training loss did not fall: the learning rate may be too high."

    count = min(len(losses), max(4, len(losses) // 3))
    slope = np.polyfit(steps[-count:] - steps[-1], losses[-count:], 1)[0]
    fall = -slope * (steps[-1] - steps[-count])
    change = f"from {losses[-count]:.4f} at step {steps[-count]:,} to {losses[-1]:.4f} at step {steps[-1]:,}"
    fall_error = _noise_bound(losses, _SURE_OF_A_FALL) * math.sqrt(12 * (count - 1) / (count * (count + 1)))
    settled = not warming_up and len(losses) >= _MIN_VALIDATIONS_TO_CONVERGE
    at_start = max(losses[0], training.head(10).mean())
    settled = settled and at_start - losses[best] > _SMALLEST_TOTAL_FALL * abs(at_start)
    # Three or four validations cannot measure their noise, but each being lower than the last is evidence too.
    each_is_lower = (np.diff(losses) < -_SMALLEST_CHANGE * abs(losses[1:])).all()
    steady = len(losses) < _MIN_VALIDATIONS_TO_CONVERGE and each_is_lower
    size = abs(losses[-1])
    if (steady or fall > max(fall_error, _ROUNDING * size)) and (fall > _SMALLEST_CHANGE * size or not settled):
        return "improving", f"Validation loss is still falling: {change}."
    if risen is None:
        return "unknown", f"Validation loss went {change}. Its noise could explain the rise since step {steps[best]:,}."
    if settled and (hidden := (abs(fall) + fall_error) / size) > _LARGEST_HIDDEN_CHANGE:
        return (
            "unknown",
            f"Validation loss went {change}; it is so noisy that it could still hide a change of {hidden:.0%}.",
        )
    if settled:
        band = f"between {losses[-count:].min():.4f} and {losses[-count:].max():.4f} since step {steps[-count]:,}"
        return "converged", f"Validation loss has stayed {band}; any downward trend is under 1% or lost in its noise."
    return "unknown", f"Validation loss went {change}, which is too early in training to call a plateau."
