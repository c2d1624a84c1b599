"""Whether the model is still learning, and its latest scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hvbench.analysis.learning.curve import MIN_VALIDATIONS, has_risen, judge_curve
from hvbench.analysis.learning.failures import divergence, has_known_setup, lack_of_learning, zero_rate
from hvbench.analysis.learning.rate import schedule_warmup_steps
from hvbench.analysis.learning.reasons import (
    Divergence,
    Judgement,
    LearningVerdict,
    NoCurve,
    NoLearning,
    Reason,
    TooFewValidations,
)
from hvbench.analysis.learning.scores import Scores, last_scores, scores_from_evaluate
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.steps import chief_steps
from hvbench.rundir.reader import Run
from hvbench.rundir.scorings import Scoring
from hvbench.rundir.training_time import timed_evaluations

_MOST_STEPS_IN_TRAINING_LOSS = 100


@dataclass(frozen=True)
class Learning:
    """How the run's learning went."""

    verdict: LearningVerdict
    reason: Reason
    failed_step: int | None
    """The step at which the run is known to have diverged, or to have learned nothing."""
    overfitting: bool | None
    best_step: int | None
    best_validation_loss: float | None
    validation: Scores
    """The run's last validation. For a run without one, what `hvbench evaluate` found."""
    test: Scores
    """The run's last test, or what `hvbench evaluate` found for a later checkpoint."""
    training_loss: float | None
    """The mean of the last steps."""
    skipped_steps: int | None


def learning(run: Run, scorings: Sequence[Scoring] = ()) -> Learning:
    """How the run learned. The verdict rests on its records alone, and `scorings` only add to its latest scores."""
    evaluations = timed_evaluations(run).drop_duplicates(["split", "step"], keep="last")
    validation = _scored_like_the_last(evaluations[evaluations["split"] == "validation"])
    test = evaluations[evaluations["split"] == "test"]
    chief = chief_steps(run, "step", "global_loss", "learning_rate", "loss_scale", "skipped").set_index("step")
    verdict, reason = _judge(run, chief, validation, test)

    finite = validation[np.isfinite(validation["loss"])]
    best = last_scores(finite.nsmallest(1, "loss"))
    training_losses = chief["global_loss"].dropna()
    last_steps = max(1, min(_MOST_STEPS_IN_TRAINING_LOSS, len(training_losses) // 10))

    last_validation = last_scores(validation)
    if last_validation.step is None:
        last_validation = scores_from_evaluate(run, scorings, "validation")
    return Learning(
        verdict=verdict,
        reason=reason,
        failed_step=reason.step if isinstance(reason, Divergence | NoLearning) else None,
        overfitting=_is_overfitting(run, verdict, finite["loss"].to_numpy()),
        best_step=best.step,
        best_validation_loss=best.loss,
        validation=last_validation,
        test=_later(last_scores(test), scores_from_evaluate(run, scorings, "test")),
        training_loss=known(training_losses.tail(last_steps).mean()),
        skipped_steps=int(chief["skipped"].sum()) if run.config else None,
    )


def _scored_like_the_last(validation: pd.DataFrame) -> pd.DataFrame:
    """A sparse network's scores through its tables and with every neuron are not on one curve."""
    if validation.empty:
        return validation
    way = validation["through_tables"].astype(object).fillna("")
    return validation[way == way.iloc[-1]]


def _later(recorded: Scores, evaluated: Scores) -> Scores:
    """The scores of the later step. At the same step, those that the run recorded."""
    if evaluated.step is None:
        return recorded
    if recorded.step is None or evaluated.step > recorded.step:
        return evaluated
    return recorded


def _judge(run: Run, chief: pd.DataFrame, validation: pd.DataFrame, test: pd.DataFrame) -> Judgement:
    """A failure of the training outweighs the shape of the curve."""
    with_loss = _with_loss(run, validation)
    diverged = divergence(run, chief, with_loss)
    if diverged:
        return Judgement(LearningVerdict.DIVERGED, diverged)
    of_curve = _judge_validations(run, chief, with_loss)
    if of_curve.verdict is LearningVerdict.DIVERGED:
        return of_curve
    no_learning = lack_of_learning(run, chief, validation, test)
    if no_learning:
        return Judgement(LearningVerdict.NOT_LEARNING, no_learning)
    frozen = zero_rate(run)
    if frozen and of_curve.verdict is LearningVerdict.CONVERGED:
        return Judgement(LearningVerdict.UNKNOWN, frozen)
    return of_curve


def _with_loss(run: Run, validation: pd.DataFrame) -> pd.DataFrame:
    """The validations that computed a loss, even one that came out as NaN and so reads as an empty cell.

    Every model that a config describes has a loss. Other programs may not give theirs.
    """
    return validation if has_known_setup(run) else validation.dropna(subset="loss")


def _judge_validations(run: Run, chief: pd.DataFrame, validation: pd.DataFrame) -> Judgement:
    data = run.last.data
    if run.last.synthetic_data:
        return Judgement(LearningVerdict.UNKNOWN, NoCurve.SYNTHETIC_DATA)
    if run.config and run.config.benchmark:
        return Judgement(LearningVerdict.UNKNOWN, NoCurve.BENCHMARK)
    if data and data.kind == "features" and "validation" not in data.splits:
        return Judgement(LearningVerdict.UNKNOWN, NoCurve.NO_VALIDATION_SPLIT)
    if len(validation) < MIN_VALIDATIONS:
        return Judgement(LearningVerdict.UNKNOWN, TooFewValidations(len(validation), needed=MIN_VALIDATIONS))
    warming_up = chief.index.max() < (schedule_warmup_steps(run.config) or 0)
    return judge_curve(validation.set_index("step")["loss"], chief["global_loss"].dropna(), warming_up)


def _is_overfitting(run: Run, verdict: LearningVerdict, finite_losses: np.ndarray) -> bool | None:
    """Whether the run overfits. That is denied only if the validation loss clearly has not risen."""
    if verdict is LearningVerdict.OVERFITTING:
        return True
    if len(finite_losses) < MIN_VALIDATIONS or verdict is LearningVerdict.DIVERGED or run.last.synthetic_data:
        return None
    if has_risen(finite_losses) is False:
        return False
    return None
