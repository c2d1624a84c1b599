"""Each epoch's time and scores, for a run that is evaluated by the epoch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hvbench.analysis.learning.scores import text_or_none
from hvbench.analysis.measures.missing import known
from hvbench.rundir import tables
from hvbench.rundir.reader import Run
from hvbench.rundir.training_time import timed_evaluations


@dataclass(frozen=True)
class EpochScores:
    """One split's scores at the end of an epoch. `Scores` explains those of sparse networks."""

    examples: int | None
    loss: float | None
    accuracy: float | None
    sparse_accuracy: float | None
    auc: float | None
    wmape: float | None
    duration_s: float | None
    through_tables: str | None
    dense_loss: float | None
    dense_accuracy: float | None
    dense_auc: float | None
    dense_wmape: float | None


@dataclass(frozen=True)
class Epoch:
    epoch: int | None
    """Counted from 1."""
    step: int
    """The steps done at its end."""
    training_s: float | None
    """The time in this epoch's steps alone."""
    train: EpochScores | None
    validation: EpochScores | None
    test: EpochScores | None


def epochs(run: Run) -> list[Epoch]:
    """The epochs that have ended. Empty for a run that is not evaluated by the epoch."""
    if run.config is None or not run.config.eval.every_epoch or run.last.data is None:
        return []
    evaluations = timed_evaluations(run).drop_duplicates(["step", "split"], keep="last")
    scores = {(row["step"], row["split"]): _scores(row) for row in evaluations.to_dict("records")}
    examples_seen = run[tables.STEPS].groupby("step")["examples"].sum().cumsum()
    epochs_done = examples_seen // run.last.data.splits["train"].examples
    ends = evaluations[evaluations["split"] == "train"]
    epoch_times_s = ends["training_s"] - ends["training_s"].shift(fill_value=0)

    found = []
    for step, time_s in zip(ends["step"], epoch_times_s, strict=True):
        epoch = Epoch(
            epoch=_count(epochs_done.get(step - 1)),
            step=int(step),
            training_s=known(time_s),
            train=scores.get((step, "train")),
            validation=scores.get((step, "validation")),
            test=scores.get((step, "test")),
        )
        found.append(epoch)
    return found


def _count(cell: float | None) -> int | None:
    value = known(cell)
    return None if value is None else int(value)


def _scores(row: Mapping[str, Any]) -> EpochScores:
    return EpochScores(
        examples=_count(row["examples"]),
        loss=known(row["loss"]),
        accuracy=known(row["accuracy"]),
        sparse_accuracy=known(row["sparse_accuracy"]),
        auc=known(row["auc"]),
        wmape=known(row["wmape"]),
        duration_s=known(row["duration_s"]),
        through_tables=text_or_none(row["through_tables"]),
        dense_loss=known(row["dense_loss"]),
        dense_accuracy=known(row["dense_accuracy"]),
        dense_auc=known(row["dense_auc"]),
        dense_wmape=known(row["dense_wmape"]),
    )
