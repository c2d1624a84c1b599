"""Training that went wrong, whatever its speed: it diverged, or it learned next to nothing.

`chief` is rank 0's rows of the table of steps, indexed by step.
"""

import math

import numpy as np
import pandas as pd

from hvbench.analysis.learning.rate import schedule_warmup_steps
from hvbench.analysis.learning.reasons import (
    BlownUp,
    Divergence,
    FlatLoss,
    GuessingAccuracy,
    NoLearning,
    NotFinite,
    Onset,
    Quantity,
    RateFault,
    SkippedUpdates,
    WrongRate,
    ZeroRate,
)
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import chief_steps
from hvbench.config.models import ImageModelConfig
from hvbench.config.networks import NetworkConfig
from hvbench.config.rates import has_suitable_rate, suitable_rate
from hvbench.config.run import RunConfig
from hvbench.config.schedules import Decay
from hvbench.data.digits import CLASSES
from hvbench.rundir.reader import Run

_LEAST_STEPS_FOR_LOSS = 50
_LEAST_STEPS_FOR_ACCURACY = 100
_LEAST_READINGS = 10
_LEAST_STEPS_AT_RATE_0 = 10
_SMALLEST_FALL = 0.03
_SMALLEST_STEADY_FALL = 0.01
_BLOWN_UP_FACTOR = 100
_SPIKE_FACTOR = 2
_FAR_OFF_FACTOR = 3
# Guessing between two classes has a loss of 0.69, so a flat loss below this is of weights that were trained before.
_TRAINED_LOSS = 0.5
_TRAINED_ACCURACY = 0.6
# A share of the way from guessing to making no mistakes.
_SMALLEST_GAIN = 0.1


def divergence(run: Run, chief: pd.DataFrame, validation: pd.DataFrame) -> Divergence | None:
    """Gradients or a loss that are not finite to the end of the run, or a training loss that has blown up."""
    was_skipped = chief["skipped"] == 1
    losses = chief["global_loss"].dropna()
    by_step = {
        # In float16 an overflow is expected until the loss scale has come down.
        Quantity.GRADIENTS: was_skipped & (chief["loss_scale"].fillna(1) == 1),
        # A step that was skipped has not harmed the weights, whatever its loss.
        Quantity.TRAINING_LOSS: np.isinf(chief["global_loss"].mask(was_skipped, 0.0).dropna()),
    }
    for quantity, is_not_finite in by_step.items():
        since = _onset(is_not_finite)
        if since is None:
            continue
        may_recover = run.last.status == "running" and since.step == is_not_finite.index[-1]
        if not may_recover:
            return NotFinite(quantity, since)
    since = _onset(~np.isfinite(validation.set_index("step")["loss"]))
    if since:
        return NotFinite(Quantity.VALIDATION_LOSS, since)
    return _blown_up(losses[np.isfinite(losses)])


def lack_of_learning(run: Run, chief: pd.DataFrame, validation: pd.DataFrame, test: pd.DataFrame) -> NoLearning | None:
    """An accuracy that guessing would reach, or a training loss that never fell."""
    if run.last.synthetic_data or _is_warming_up(run, chief):
        return None
    losses = chief["global_loss"][np.isfinite(chief["global_loss"])]
    sign = _no_better_than_guessing(run, validation, test) or _loss_never_fell(run, losses, validation)
    if sign is None:
        return None
    return NoLearning(sign, _likely_cause(run, chief, losses))


def zero_rate(run: Run) -> ZeroRate | None:
    """A learning rate that is 0 to the end of the run, for more than the last few steps of a decay."""
    rates = chief_steps(run, "step", "learning_rate").set_index("step")["learning_rate"].dropna()
    since = _onset(rates == 0)
    if since is None or since.step == rates.index[-1]:
        return None
    steps_done = int(rates.index[-1]) + 1
    if steps_done - since.step < min(_LEAST_STEPS_AT_RATE_0, steps_done / 10):
        return None
    return ZeroRate(since, schedule_had_ended=run.config is not None and isinstance(run.config.schedule, Decay))


def has_known_setup(run: Run) -> bool:
    """Whether the run holds its whole config and the facts of its data, so that it is known how it was trained."""
    return run.config is not None and run.last.data is not None


def _onset(holds: pd.Series) -> Onset | None:
    """From which step on something holds, given whether it does at each step. None if it does not hold at the end."""
    holds_to_the_end = np.logical_and.accumulate(holds.to_numpy(bool)[::-1])[::-1]
    if not holds_to_the_end.any():
        return None
    step = int(holds.index[holds_to_the_end][0])
    return Onset(step, may_be_earlier=step > 0 and bool(step == holds.index[0]))


def _blown_up(finite_losses: pd.Series) -> BlownUp | None:
    if len(finite_losses) < _LEAST_READINGS or finite_losses.min() <= 0:
        return None
    first_loss = float(finite_losses.head(3).max())
    is_huge = finite_losses > _BLOWN_UP_FACTOR * max(first_loss, _TRAINED_LOSS)
    since = _onset(is_huge)
    if since is None or not is_huge.tail(3).all():
        return None
    return BlownUp(since.step, first_loss=first_loss, last_loss=float(finite_losses.iloc[-1]))


def _is_warming_up(run: Run, chief: pd.DataFrame) -> bool:
    """Whether the schedule is still in its warm-up. Without a schedule, a rate that is still rising shows that."""
    warmup_steps = schedule_warmup_steps(run.config)
    if warmup_steps is not None:
        return bool(chief.index.max() < warmup_steps)
    rates = chief["learning_rate"].dropna()
    return len(rates) > 1 and bool(rates.is_monotonic_increasing and rates.iloc[-1] > rates.iloc[-2])


def _classes(config: RunConfig | None) -> int | None:
    """How many classes the model tells apart, if that is known."""
    model = config.model if config else None
    if isinstance(model, NetworkConfig):
        return model.classes
    return CLASSES if isinstance(model, ImageModelConfig) else None


def _no_better_than_guessing(run: Run, validation: pd.DataFrame, test: pd.DataFrame) -> GuessingAccuracy | None:
    scored = pd.concat([validation, test]).dropna(subset="accuracy")
    classes = _classes(run.config)
    if classes is None or not scored["step"].max() >= _LEAST_STEPS_FOR_ACCURACY:
        return None
    latest = scored[scored["step"] == scored["step"].max()].sort_values("accuracy").iloc[-1]
    chance = 1 / classes
    # Among a thousand classes, 5% is far from guessing.
    if latest["accuracy"] >= min(2 * chance, chance + _SMALLEST_GAIN * (1 - chance)):
        return None
    return GuessingAccuracy(int(latest["step"]), latest["split"], accuracy=float(latest["accuracy"]), chance=chance)


def _loss_never_fell(run: Run, losses: pd.Series, validation: pd.DataFrame) -> FlatLoss | None:
    if len(losses) < _LEAST_READINGS:
        return None
    first_step = int(losses.index[0])
    steps_done = int(losses.index[-1]) + 1
    if steps_done - first_step < _LEAST_STEPS_FOR_LOSS or first_step > steps_done / 10:
        return None  # Too short, or the records begin long after the training did.
    # A loss may do all its falling in the first few steps.
    early_loss = max(losses.head(3).mean(), losses.head(len(losses) // 10).mean())
    late_loss = losses.tail(len(losses) // 5).mean()
    if _has_fallen(early_loss, late_loss):
        return None
    validated = validation["loss"].dropna()
    if len(validated) > 1 and _has_fallen(validated.iloc[0], validated.iloc[-1]):
        return None
    # A run that hvbench did not set up may be fine-tuning, which gains little.
    if not has_known_setup(run) and _falls_steadily(validated):
        return None
    if late_loss < _TRAINED_LOSS or validation["accuracy"].tail(1).max() >= _TRAINED_ACCURACY:
        return None
    return FlatLoss(steps_done, early_loss=float(early_loss), late_loss=float(late_loss))


def _has_fallen(early_loss: float, late_loss: float) -> bool:
    return early_loss - late_loss > _SMALLEST_FALL * abs(early_loss)


def _falls_steadily(losses: pd.Series) -> bool:
    if len(losses) < 3 or not losses.is_monotonic_decreasing:
        return False
    return bool(losses.iloc[0] - losses.iloc[-1] > _SMALLEST_STEADY_FALL * abs(losses.iloc[0]))


def _likely_cause(run: Run, chief: pd.DataFrame, losses: pd.Series) -> SkippedUpdates | WrongRate:
    skipped_share = chief["skipped"].mean()
    if skipped_share > 0.5:
        return SkippedUpdates(float(skipped_share))
    peak_rate = known(chief["learning_rate"].max())
    if peak_rate == 0:
        return WrongRate(RateFault.ZERO, peak_rate)

    has_spiked = losses.max() > _SPIKE_FACTOR * losses.head(1).max()
    fault = RateFault.LOSS_SPIKED if has_spiked else RateFault.UNSUITED
    config = run.config
    if config is None or not has_suitable_rate(config.optimizer.name) or math.isnan(config.schedule.learning_rate):
        return WrongRate(fault, peak_rate)

    better_rate = suitable_rate(config)
    if config.schedule.learning_rate < better_rate / _FAR_OFF_FACTOR:
        fault = RateFault.TOO_LOW
    elif config.schedule.learning_rate > better_rate * _FAR_OFF_FACTOR:
        fault = RateFault.TOO_HIGH
    return WrongRate(fault, peak_rate, rule=config.optimizer.name, suitable_rate=better_rate)
