"""A baseline's validations: the measure of hvbench's own, on the same examples, and off the clock of the steps."""

import dataclasses

import numpy as np

from hvbench.baselines.loop import Trainer
from hvbench.baselines.task import arrays_of
from hvbench.config.run import RunConfig
from hvbench.data.splits import Dataset, Split
from hvbench.errors import UserError
from hvbench.recording.recorder import Recorder
from hvbench.rundir import tables
from hvbench.training.evaluation.scores import Scores, Tally, scores_of


def require_validation(config: RunConfig, engine: str) -> None:
    """Refuses what `--validate` could not do as hvbench does."""
    if engine != "ddp":
        raise UserError(f"The baseline {engine} cannot validate. Leave out --validate, or take the baseline ddp.")
    if config.target.metric == "bleu":
        raise UserError("The baselines do not translate. Set target.metric=cross_entropy.")
    if config.eval.every_steps % config.exchange.every_steps:
        raise UserError(
            "Between two exchanges the ranks have different weights. "
            "Set eval.every_steps to a multiple of exchange.every_steps."
        )


class Validations:
    def __init__(self, config: RunConfig, trainer: Trainer, dataset: Dataset, recorder: Recorder) -> None:
        if "validation" not in dataset.splits:
            raise UserError("The data has no validation split. Leave out --validate, or set data.hold_out=true.")
        self._config = config
        self._trainer = trainer
        self._split = dataset.splits["validation"]
        self._recorder = recorder

    def validate(self, steps_done: int) -> bool:
        """Scores the validation split and records that. Returns whether the run ends, at its target. Collective."""
        recorder = self._recorder
        started_s = recorder.clock.now_s()
        scores = score(self._trainer, self._split, self._config.eval.batch_size)
        duration_s = recorder.clock.now_s() - started_s
        if self._trainer.group.is_chief:
            row: dict[str, float | str] = {
                "time_s": started_s,
                "duration_s": duration_s,
                "step": steps_done,
                "split": "validation",
            }
            recorder.record(tables.EVALUATIONS, dataclasses.asdict(scores) | row)
        recorder.announce(f"validation at step {steps_done:,}: {scores}")
        target = self._config.target
        return target.stop and target.is_met(getattr(scores, target.metric), target.validation)


def score(trainer: Trainer, split: Split, batch_size: int) -> Scores:
    """Each rank scores a share of the split. The loss is the cross-entropy, without label smoothing. Collective."""
    assert trainer.score_terms
    group = trainer.group
    by_length = np.argsort(split.loss_terms(np.arange(len(split))), kind="stable")
    share = by_length[group.rank :: group.size]
    tally = Tally()
    for start in range(0, len(share), batch_size):
        indices = share[start : start + batch_size]
        terms = trainer.score_terms(arrays_of(split.batch(indices)))
        tally.add(len(indices), int(split.loss_terms(indices).sum()), terms | {"loss": terms["cross_entropy"]})
    return scores_of(group.all_gather(tally))
