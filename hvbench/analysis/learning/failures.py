"""Training that went wrong, whatever its speed: it diverged, or it learned next to nothing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hvbench.config.models import ImageModelConfig
from hvbench.config.networks import NetworkConfig
from hvbench.config.rates import has_suitable_rate, suitable_rate
from hvbench.config.run import RunConfig
from hvbench.config.schedules import Decay
from hvbench.data.digits import CLASSES
from hvbench.rundir import tables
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
# Of the way from guessing to no mistakes.
_SMALLEST_GAIN = 0.1


@dataclass(frozen=True)
class Failure:
    step: int
    reason: str


def divergence(run: Run, validation: pd.DataFrame) -> Failure | None:
    """From the losses and gradients that are not finite, or a training loss that has blown up."""
    chief = _chief_steps(run)
    advice = "Lower schedule.learning_rate." if run.config else "Lower the learning rate, and look for NaN in the data."
    # In float16 an overflow is expected until the loss scale has come down.
    skipped = (chief["skipped"] == 1) & (chief["loss_scale"].fillna(1) == 1)
    losses = chief["global_loss"].dropna()
    not_finite = {
        "gradients were": skipped,
        "training loss was": np.isinf(losses) & (run.config is None),
        "validation loss was": ~np.isfinite(validation.set_index("step")["loss"]),
    }
    for what, holds in not_finite.items():
        if (step := _start_of_last_streak(holds)) is None:
            continue
        if run.last.status == "running" and what != "validation loss was" and step == holds.index[-1]:
            continue  # The next step may well be finite again.
        # A log, or the live view, may hold no reading from before.
        when = f"step {step:,} or earlier" if step == holds.index[0] > 0 else f"step {step:,}"
        return Failure(step, f"From {when} on, the {what} NaN or infinite. {advice}")

    losses = losses[np.isfinite(losses)]
    if len(losses) < _LEAST_READINGS or losses.min() <= 0:
        return None
    first = losses.head(3).max()
    blown_up = losses > _BLOWN_UP_FACTOR * max(first, _TRAINED_LOSS)
    if blown_up.tail(3).all() and (step := _start_of_last_streak(blown_up)) is not None:
        return Failure(step, f"The training loss rose from {first:.4g} to {losses.iloc[-1]:.4g}. {advice}")
    return None


def lack_of_learning(run: Run, validation: pd.DataFrame, test: pd.DataFrame) -> Failure | None:
    """From an accuracy that guessing would reach, or a training loss that never fell."""
    chief = _chief_steps(run)
    if run.last.synthetic_data or _is_warming_up(run, chief):
        return None
    losses = chief["global_loss"][np.isfinite(chief["global_loss"])]
    failure = _no_better_than_guessing(run, validation, test) or _loss_never_fell(run, losses, validation)
    if failure is None:
        return None
    return Failure(failure.step, f"{failure.reason} {_likely_cause(run, chief, losses)}")


def rate_of_zero(run: Run) -> Failure | None:
    """From a learning rate that is 0 to the end of the run, for more than the last few steps of a decay."""
    rates = _chief_steps(run)["learning_rate"].dropna()
    step = _start_of_last_streak(rates == 0)
    if step is None or step == rates.index[-1]:
        return None
    steps_done = int(rates.index[-1]) + 1
    if steps_done - step < min(_LEAST_STEPS_AT_RATE_0, steps_done / 10):
        return None
    # A log, or the live view, may hold no reading from before.
    when = f"step {step:,} or earlier" if step == rates.index[0] > 0 else f"step {step:,}"
    advice = "End the run there, or let the schedule cover all its steps."
    if run.config and isinstance(run.config.schedule, Decay):
        advice = "Its schedule had ended. To train longer, raise schedule.decay_steps or set schedule.min_rate."
    return Failure(step, f"From {when} on, the learning rate was 0, so those steps trained nothing. {advice}")


def _chief_steps(run: Run) -> pd.DataFrame:
    """Rank 0's rows, by step."""
    steps = run[tables.STEPS]
    columns = ["step", "global_loss", "learning_rate", "loss_scale", "skipped"]
    return steps.loc[steps["rank"] == 0, columns].set_index("step")


def _start_of_last_streak(holds: pd.Series) -> int | None:
    """The step from which something holds to the end. None if it does not hold at the end."""
    to_the_end = np.logical_and.accumulate(holds.to_numpy(bool)[::-1])[::-1]
    return int(holds.index[to_the_end][0]) if to_the_end.any() else None


def _is_warming_up(run: Run, chief: pd.DataFrame) -> bool:
    if run.config and run.config.optimizer.name != "submission":
        return bool(chief.index.max() < getattr(run.config.schedule, "warmup_steps", 0))
    rates = chief["learning_rate"].dropna()
    return len(rates) > 1 and bool(rates.is_monotonic_increasing and rates.iloc[-1] > rates.iloc[-2])


def _classes(config: RunConfig | None) -> int | None:
    model = config.model if config else None
    if isinstance(model, NetworkConfig):
        return model.classes
    return CLASSES if isinstance(model, ImageModelConfig) else None


def _no_better_than_guessing(run: Run, validation: pd.DataFrame, test: pd.DataFrame) -> Failure | None:
    scored = pd.concat([validation, test]).dropna(subset="accuracy")
    classes = _classes(run.config)
    if classes is None or not scored["step"].max() >= _LEAST_STEPS_FOR_ACCURACY:
        return None
    latest = scored[scored["step"] == scored["step"].max()].sort_values("accuracy").iloc[-1]
    chance = 1 / classes
    # Among a thousand classes, 5% is far from guessing.
    if latest["accuracy"] >= min(2 * chance, chance + _SMALLEST_GAIN * (1 - chance)):
        return None
    step = int(latest["step"])
    reason = f"After {step:,} steps its {latest['split']} accuracy is {100 * latest['accuracy']:.3g}%"
    return Failure(step, f"{reason}, where guessing gives {100 * chance:.3g}%.")


def _loss_never_fell(run: Run, losses: pd.Series, validation: pd.DataFrame) -> Failure | None:
    if len(losses) < _LEAST_READINGS:
        return None
    first_step = int(losses.index[0])
    steps_done = int(losses.index[-1]) + 1
    if steps_done - first_step < _LEAST_STEPS_FOR_LOSS or first_step > steps_done / 10:
        return None  # Too short, or the records begin long after the training did.
    # A loss may do all its falling in the first few steps.
    early = max(losses.head(3).mean(), losses.head(len(losses) // 10).mean())
    late = losses.tail(len(losses) // 5).mean()
    if _has_fallen(early, late):
        return None
    validated = validation["loss"].dropna()
    if len(validated) > 1 and _has_fallen(validated.iloc[0], validated.iloc[-1]):
        return None
    # Another program may be fine-tuning, which gains little.
    if run.config is None and _falls_steadily(validated):
        return None
    if late < _TRAINED_LOSS or validation["accuracy"].tail(1).max() >= _TRAINED_ACCURACY:
        return None
    reason = f"Its training loss was {early:.4g} at the start, and is {late:.4g} after {steps_done:,} steps."
    if run.config is None:
        reason += " That is a fault unless it began from trained weights."
    return Failure(steps_done, reason)


def _has_fallen(early: float, late: float) -> bool:
    return early - late > _SMALLEST_FALL * abs(early)


def _falls_steadily(losses: pd.Series) -> bool:
    if len(losses) < 3 or not losses.is_monotonic_decreasing:
        return False
    return bool(losses.iloc[0] - losses.iloc[-1] > _SMALLEST_STEADY_FALL * abs(losses.iloc[0]))


def _likely_cause(run: Run, chief: pd.DataFrame, losses: pd.Series) -> str:
    if (skipped_share := chief["skipped"].mean()) > 0.5:
        return f"The likely cause: {skipped_share:.0%} of the updates were skipped for gradients that were not finite."
    peak_rate = chief["learning_rate"].max()
    if peak_rate == 0:
        return "The cause: its learning rate is 0."
    rate = "the learning rate" if np.isnan(peak_rate) else f"the learning rate of {peak_rate:.3g}"
    has_spiked = losses.max() > _SPIKE_FACTOR * losses.head(1).max()
    fault = "is too high: the loss rose far above where it began" if has_spiked else "does not suit the model"
    config = run.config
    if config is None or not has_suitable_rate(config.optimizer.name) or np.isnan(config.schedule.learning_rate):
        return f"The likely cause is that {rate} {fault}. Also check the labels, and that the gradients are applied."

    rule = config.optimizer.name
    better_rate = suitable_rate(config)
    if config.schedule.learning_rate < better_rate / _FAR_OFF_FACTOR:
        fault = "is too low"
    elif config.schedule.learning_rate > better_rate * _FAR_OFF_FACTOR:
        fault = "is too high"
    else:
        return (
            f"Check the labels, and search for a rate with `hvbench tune`: {rate} is usual for {rule}, but the likely "
            f"cause is still that it {fault}."
        )
    return (
        f"The likely cause is that {rate} {fault} for {rule}. Try --set schedule.learning_rate={better_rate:g}. "
        "Also check the labels."
    )
