"""What is due after a step: a validation, a checkpoint, or the end. All ranks come to the same answer."""

from dataclasses import dataclass

from hvbench.config.run import RunConfig
from hvbench.training.step_result import StepResult


@dataclass(frozen=True, kw_only=True)
class Due:
    finish: bool = False
    """The run is complete: it has taken its steps, used up its budget, or its submission is done."""
    stop: bool = False
    """The launch ends early because it was asked to, and the run can be resumed."""
    end_epoch: bool = False
    save: bool = False
    """A periodic checkpoint. The one that ends a launch is not meant."""
    validate: bool = False
    """A periodic validation. The evaluation that ends a run is not meant."""

    @property
    def is_last(self) -> bool:
        return self.finish or self.stop


def due(config: RunConfig, step: StepResult, *, steps_done: int, ends_epoch: bool) -> Due:
    """`ends_epoch` says whether the step took the last example of an epoch."""
    end_epoch = ends_epoch and config.eval.every_epoch
    if steps_done == config.steps or step.signals.out_of_time or step.ends_run:
        return Due(finish=True, end_epoch=end_epoch)
    if step.is_diverging:  # Even a stop waits for a sound step, so that what it saves is sound.
        return Due(end_epoch=end_epoch)

    if not config.evaluates:
        validate = False
    elif config.target.eval_period_s:
        validate = bool(step.signals.evaluate)
    elif config.eval.every_epoch:
        validate = end_epoch
    else:
        validate = steps_done % config.eval.every_steps == 0

    stop = bool(step.signals.stop)
    # A stop waits for no validation, unless an epoch would be left without its own.
    if stop and not (validate and end_epoch):
        return Due(stop=True, end_epoch=end_epoch)
    save = config.saves() and steps_done % config.checkpoint.every_steps == 0
    return Due(stop=stop, end_epoch=end_epoch, save=save, validate=validate)
