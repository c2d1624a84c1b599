"""What the learning rate did, and which schedule set it."""

import dataclasses
import itertools
from dataclasses import dataclass

from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import chief_steps
from hvbench.config.run import RunConfig
from hvbench.rundir.reader import Run

SUBMISSION = "submission"
"""The name of the update rule that a user's module gives, and that sets its own learning rate."""


@dataclass(frozen=True)
class LearningRate:
    """The rates that the steps recorded, and the schedule if the run has a config."""

    first: float | None = None
    peak: float | None = None
    peak_step: int | None = None
    last: float | None = None
    schedule: str | None = None
    warmup_steps: int | None = None
    chosen_for: str | None = None
    """The update rule for which hvbench chose the rate, if the user gave none."""
    changed_at_steps: tuple[int, ...] = ()
    """The steps at which the run was resumed with other settings of its schedule."""


def learning_rate(run: Run) -> LearningRate:
    """The course of the run's learning rate."""
    rates = chief_steps(run, "step", "learning_rate").set_index("step")["learning_rate"].dropna()
    recorded = LearningRate()
    if len(rates):
        recorded = LearningRate(
            first=known(rates.iloc[0]),
            peak=known(rates.max()),
            peak_step=int(rates.idxmax()),
            last=known(rates.iloc[-1]),
        )
    if run.config is None:
        return recorded
    if run.config.optimizer.name == SUBMISSION:
        return dataclasses.replace(recorded, schedule=SUBMISSION)
    return dataclasses.replace(
        recorded,
        schedule=run.config.schedule.name,
        warmup_steps=schedule_warmup_steps(run.config),
        chosen_for=run.config.schedule.chosen_for,
        changed_at_steps=_schedule_changes(run),
    )


def schedule_warmup_steps(config: RunConfig | None) -> int | None:
    """For how many steps the schedule warms up. None if no schedule of hvbench's sets the rate."""
    if config is None or config.optimizer.name == SUBMISSION:
        return None
    return getattr(config.schedule, "warmup_steps", 0)


def _schedule_changes(run: Run) -> tuple[int, ...]:
    steps = []
    for before, after in itertools.pairwise(run.launches.values()):
        keys = [key for key in after.config if key.startswith("schedule.")]
        if any(before.config.get(key) != after.config[key] for key in keys):
            steps.append(after.start_step)
    return tuple(steps)
