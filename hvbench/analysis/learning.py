"""Whether the model is still learning, judged from the validation curve against its own noise."""

import math
from typing import Any

import numpy as np
import pandas as pd

from hvbench.rundir import tables
from hvbench.rundir.reader import Run

MIN_VALIDATIONS = 3
_MIN_VALIDATIONS_TO_CONVERGE = 6
_SMALLEST_CHANGE = 0.01
_ROUNDING = 1e-6
_SMALLEST_TOTAL_FALL = 0.1
_LARGEST_HIDDEN_FALL = 0.1
_SCORES = ("loss", "accuracy", "bleu", "cross_entropy", "step", "bleu_signature")


def learning(run: Run) -> dict[str, Any]:
    evaluations, steps = run[tables.EVALUATIONS], run[tables.STEPS]
    validation, test = (
        evaluations[evaluations["split"] == split].drop_duplicates("step", keep="last")
        for split in ("validation", "test")
    )
    chief = steps.loc[steps["rank"] == 0, ["step", "global_loss", "loss_scale", "skipped"]]
    training = chief["global_loss"].dropna()
    finite = validation[np.isfinite(validation["loss"])]
    best = finite.loc[finite["loss"].idxmin()] if len(finite) else None
    # Our own evaluations always have a loss, so an empty one diverged. A log may just have other scores.
    verdict, reason = _verdict(
        run, validation.dropna(subset="loss") if run.last.source == "import" else validation, chief
    )
    judged = len(finite) >= MIN_VALIDATIONS and verdict != "diverged" and not run.last.synthetic_data
    has_not_risen = judged and not _has_risen(finite["loss"].to_numpy())
    return {
        "verdict": verdict,
        "reason": reason,
        "overfitting": None if verdict != "overfitting" and not has_not_risen else verdict == "overfitting",
        "best_step": None if best is None else int(best["step"]),
        "best_validation_loss": None if best is None else best["loss"],
        "validation": _latest(validation),
        "test": _latest(test),
        "training_loss": training.tail(max(1, min(100, len(training) // 10))).mean(),
        "skipped_steps": int(chief["skipped"].sum()) if run.config else None,
    }


def _latest(evaluations: pd.DataFrame) -> dict[str, Any]:
    if evaluations.empty:
        return dict.fromkeys(_SCORES)
    row = evaluations.iloc[-1]
    return {name: row[name] for name in _SCORES} | {"step": int(row["step"])}


def _verdict(run: Run, validation: pd.DataFrame, chief: pd.DataFrame) -> tuple[str, str]:
    unscaled = chief["loss_scale"].fillna(1) == 1
    if len(chief) and (chief["skipped"] == 1).iloc[-1] and unscaled.iloc[-1]:
        return "diverged", "The last gradients were NaN or infinite. Lower schedule.learning_rate."
    if run.last.synthetic_data:
        return "unknown", "The data was synthetic, so the loss says nothing about quality. Train with --data PATH."
    if run.config and run.config.benchmark:
        return "unknown", "A run with --benchmark is not evaluated."
    if len(validation) < MIN_VALIDATIONS:
        lack = f"This needs {MIN_VALIDATIONS} validations, and the run has {len(validation)}"
        if run.config is None:
            return "unknown", f"{lack}."
        fix = "lower eval.every_steps or train longer" if run.config.evaluates else "train on with --mode train_eval"
        return "unknown", f"{lack}: {fix}."
    warming_up = chief["step"].max() < getattr(run.config and run.config.schedule, "warmup_steps", 0)
    training = chief.set_index("step")["global_loss"].dropna()
    return judge_curve(validation.set_index("step")["loss"], training, warming_up)


def noise_of(losses: np.ndarray) -> float:
    """The standard deviation around a smooth curve, from second differences over the later half."""
    later = losses[-max(MIN_VALIDATIONS, len(losses) // 2) :]
    bends = np.diff(later, 2)
    # A steady bend is the curve's shape, and not noise.
    return float(1.4826 * np.median(np.abs(bends - np.median(bends))) / math.sqrt(6))


def _has_risen(losses: np.ndarray) -> bool:
    # Two in a row, so that one bad validation is no verdict.
    return bool(losses[-2:].min() - losses.min() > max(4 * noise_of(losses), 2 * _SMALLEST_CHANGE * losses.min()))


def judge_curve(validation: pd.Series, training: pd.Series, warming_up: bool) -> tuple[str, str]:
    """Both are losses by step."""
    losses, steps = validation.to_numpy(), validation.index.to_numpy().astype(int)
    if not np.isfinite(losses[-1]):
        return "diverged", "The last validation loss is not finite. Lower schedule.learning_rate."
    losses, steps = losses[np.isfinite(losses)], steps[np.isfinite(losses)]
    if len(losses) < MIN_VALIDATIONS:
        return "unknown", "Too few validation losses were finite."
    noise, best = noise_of(losses), int(losses.argmin())

    if _has_risen(losses):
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
    fall_error = noise * math.sqrt(12 * (count - 1) / (count * (count + 1)))
    settled = not warming_up and len(losses) >= _MIN_VALIDATIONS_TO_CONVERGE
    settled = settled and losses[best] < (1 - _SMALLEST_TOTAL_FALL) * max(losses[0], training.head(10).mean())
    if fall > max(2 * fall_error, _ROUNDING * losses[-1]) and (fall > _SMALLEST_CHANGE * losses[-1] or not settled):
        return "improving", f"Validation loss is still falling: {change}."
    if settled and (hidden := (fall + 2 * fall_error) / losses[-1]) > _LARGEST_HIDDEN_FALL:
        return (
            "unknown",
            f"Validation loss went {change}; it is so noisy that it could still hide a fall of {hidden:.0%}.",
        )
    if settled:
        band = f"between {losses[-count:].min():.4f} and {losses[-count:].max():.4f} since step {steps[-count]:,}"
        return "converged", f"Validation loss has stayed {band}; any downward trend is under 1% or lost in its noise."
    return "unknown", f"Validation loss went {change}, which is too early in training to call a plateau."
