"""The reasons for a verdict on learning, and the explanation of the learning rate."""

from typing import assert_never

from hvbench.analysis.learning.progress import Learning
from hvbench.analysis.learning.rate import SUBMISSION, LearningRate
from hvbench.analysis.learning.reasons import (
    BlownUp,
    FlatLoss,
    GuessingAccuracy,
    NoCurve,
    NoLearning,
    NotFinite,
    Onset,
    Quantity,
    RateFault,
    Reason,
    Rise,
    RiseKind,
    SkippedUpdates,
    TooFewValidations,
    Trend,
    TrendKind,
    WrongRate,
    ZeroRate,
)
from hvbench.config.run import RunConfig
from hvbench.rundir.reader import Run

_NO_CURVE = {
    NoCurve.SYNTHETIC_DATA: "The data was synthetic, so the loss says nothing about quality. Train with --data PATH.",
    NoCurve.BENCHMARK: "A run with --benchmark is not evaluated.",
    NoCurve.NO_VALIDATION_SPLIT: "The data has no validation split, and the test split is not used to judge or choose.",
    NoCurve.LAST_LOSS_NOT_FINITE: "The last validation loss is not finite. Lower schedule.learning_rate.",
    NoCurve.TOO_FEW_FINITE_LOSSES: "Too few validation losses were finite.",
}
_NOT_FINITE = {
    Quantity.GRADIENTS: "the gradients were",
    Quantity.TRAINING_LOSS: "the training loss was",
    Quantity.VALIDATION_LOSS: "the validation loss was",
}
_RATE_FAULTS = {
    RateFault.TOO_LOW: "is too low",
    RateFault.TOO_HIGH: "is too high",
    RateFault.LOSS_SPIKED: "is too high: the loss rose far above where it began",
    RateFault.UNSUITED: "does not suit the model",
}


def learning_reason(learning: Learning, config: RunConfig | None) -> str:
    """Why the verdict is what it is. With a `config`, the advice names hvbench's settings."""
    return _reason_text(learning.reason, config)


def zero_rate_text(zero_rate: ZeroRate) -> str:
    """The alert on steps with a learning rate of 0."""
    advice = "End the run there, or let the schedule cover all its steps."
    if zero_rate.schedule_had_ended:
        advice = "Its schedule had ended. To train longer, raise schedule.decay_steps or set schedule.min_rate."
    return f"{_from_step_on(zero_rate.since)}, the learning rate was 0, so those steps trained nothing. {advice}"


def rate_explanation(rate: LearningRate, run: Run) -> str | None:
    """The schedule in words, or None if no schedule of hvbench's set the rate."""
    if run.config is None or rate.schedule == SUBMISSION:
        return None
    global_batch = run.config.batch.global_amount(len(run.last.ranks))
    sentences = [run.config.schedule.explain(global_batch)]
    sentences += [f"Its settings were changed on resuming at step {step:,}." for step in rate.changed_at_steps]
    return " ".join(sentences)


def _reason_text(reason: Reason, config: RunConfig | None) -> str:
    match reason:
        case NoCurve():
            return _NO_CURVE[reason]
        case TooFewValidations():
            return _too_few_validations(reason, config)
        case Rise():
            return _rise(reason)
        case Trend():
            return _trend(reason)
        case ZeroRate():
            return f"Validation loss is level, but the learning rate has been 0 since step {reason.since.step:,}."
        case NotFinite():
            what = _NOT_FINITE[reason.quantity]
            return f"{_from_step_on(reason.since)}, {what} NaN or infinite. {_divergence_advice(config)}"
        case BlownUp():
            rise = f"The training loss rose from {reason.first_loss:.4g} to {reason.last_loss:.4g}."
            return f"{rise} {_divergence_advice(config)}"
        case NoLearning():
            return f"{_sign_of_no_learning(reason.sign, config)} {_likely_cause(reason.likely_cause)}"
        case _:
            assert_never(reason)


def _from_step_on(onset: Onset) -> str:
    if onset.may_be_earlier:
        return f"From step {onset.step:,} or earlier on"
    return f"From step {onset.step:,} on"


def _divergence_advice(config: RunConfig | None) -> str:
    if config:
        return "Lower schedule.learning_rate."
    return "Lower the learning rate, and look for NaN in the data."


def _too_few_validations(reason: TooFewValidations, config: RunConfig | None) -> str:
    lack = f"This needs {reason.needed} validations, and the run has {reason.count}"
    if config is None:
        return f"{lack}."
    if config.evaluates:
        return f"{lack}: lower eval.every_steps or train longer."
    return f"{lack}: train on with --mode train_eval."


def _rise(rise: Rise) -> str:
    opening = f"Validation loss rose from {rise.best.loss:.4f} at step {rise.best.step:,} to {rise.last.loss:.4f}"
    match rise.kind:
        case RiseKind.TRAINING_LOSS_UNKNOWN:
            return f"{opening}; no training loss was recorded to tell overfitting from divergence."
        case RiseKind.TRAINING_LOSS_FELL:
            fall = f"from {rise.training_loss_at_best:.4f} to {rise.training_loss_at_last:.4f}"
            return f"{opening} while training loss fell {fall}."
        case RiseKind.ABOVE_START:
            return f"{opening}, above where it began, and training loss did not fall."
        case RiseKind.TRAINING_LOSS_DID_NOT_FALL:
            return f"{opening}, but training loss did not fall: the learning rate may be too high."


def _trend(trend: Trend) -> str:
    first = f"{trend.first.loss:.4f} at step {trend.first.step:,}"
    change = f"from {first} to {trend.last.loss:.4f} at step {trend.last.step:,}"
    match trend.kind:
        case TrendKind.FALLING:
            return f"Validation loss is still falling: {change}."
        case TrendKind.RISE_WITHIN_NOISE:
            return f"Validation loss went {change}. Its noise could explain the rise since step {trend.best_step:,}."
        case TrendKind.TOO_NOISY:
            hidden = f"a change of {trend.hidden_change:.0%}"
            return f"Validation loss went {change}; it is so noisy that it could still hide {hidden}."
        case TrendKind.LEVEL:
            band = f"between {trend.lowest_loss:.4f} and {trend.highest_loss:.4f} since step {trend.first.step:,}"
            return f"Validation loss has stayed {band}; any downward trend is under 1% or lost in its noise."
        case TrendKind.TOO_EARLY:
            return f"Validation loss went {change}, which is too early in training to call a plateau."


def _sign_of_no_learning(sign: GuessingAccuracy | FlatLoss, config: RunConfig | None) -> str:
    if isinstance(sign, GuessingAccuracy):
        return (
            f"After {sign.step:,} steps its {sign.split} accuracy is {100 * sign.accuracy:.3g}%, "
            f"where guessing gives {100 * sign.chance:.3g}%."
        )
    text = (
        f"Its training loss was {sign.early_loss:.4g} at the start, "
        f"and is {sign.late_loss:.4g} after {sign.step:,} steps."
    )
    if config is None:
        text += " That is a fault unless it began from trained weights."
    return text


def _likely_cause(cause: SkippedUpdates | WrongRate) -> str:
    if isinstance(cause, SkippedUpdates):
        return f"The likely cause: {cause.share:.0%} of the updates were skipped for gradients that were not finite."
    if cause.fault is RateFault.ZERO:
        return "The cause: its learning rate is 0."
    rate = "the learning rate" if cause.peak_rate is None else f"the learning rate of {cause.peak_rate:.3g}"
    fault = _RATE_FAULTS[cause.fault]
    if cause.suitable_rate is None:
        return f"The likely cause is that {rate} {fault}. Also check the labels, and that the gradients are applied."
    if cause.fault in (RateFault.TOO_LOW, RateFault.TOO_HIGH):
        return (
            f"The likely cause is that {rate} {fault} for {cause.rule}. "
            f"Try --set schedule.learning_rate={cause.suitable_rate:g}. Also check the labels."
        )
    return (
        f"Check the labels, and search for a rate with `hvbench tune`: {rate} is usual for {cause.rule}, "
        f"but the likely cause is still that it {fault}."
    )
