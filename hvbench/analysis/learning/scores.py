"""The scores of a run's evaluations, and of the checkpoints that `hvbench evaluate` scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from hvbench.analysis.measures.missing import known
from hvbench.rundir.reader import Run
from hvbench.rundir.scorings import Scoring
from hvbench.rundir.training_time import training_s


@dataclass(frozen=True)
class Scores:
    """One evaluation of one split. All of it is None for a split that was never evaluated."""

    loss: float | None = None
    accuracy: float | None = None
    bleu: float | None = None
    cross_entropy: float | None = None
    step: int | None = None
    training_s: float | None = None
    """The time in all the steps before the evaluation."""
    bleu_signature: str | None = None
    auc: float | None = None
    wmape: float | None = None
    sparse_accuracy: float | None = None
    through_tables: str | None = None
    """The sparse layers that the scores went through. The `dense_` scores are then with every neuron computed."""
    dense_loss: float | None = None
    dense_accuracy: float | None = None
    dense_auc: float | None = None
    dense_wmape: float | None = None

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> Self:
        """The scores in a row of `timed_evaluations`."""
        step = known(row["step"])
        return cls(
            loss=known(row["loss"]),
            accuracy=known(row["accuracy"]),
            bleu=known(row["bleu"]),
            cross_entropy=known(row["cross_entropy"]),
            step=None if step is None else int(step),
            training_s=known(row["training_s"]),
            bleu_signature=text_or_none(row["bleu_signature"]),
            auc=known(row["auc"]),
            wmape=known(row["wmape"]),
            sparse_accuracy=known(row["sparse_accuracy"]),
            through_tables=text_or_none(row["through_tables"]),
            dense_loss=known(row["dense_loss"]),
            dense_accuracy=known(row["dense_accuracy"]),
            dense_auc=known(row["dense_auc"]),
            dense_wmape=known(row["dense_wmape"]),
        )

    @classmethod
    def of_scoring(cls, scoring: Scoring, training_s: float | None = None) -> Self:
        """The scores that `hvbench evaluate` stored."""
        return cls.of_row(scoring.model_dump() | {"training_s": training_s})


def text_or_none(cell: object) -> str | None:
    """A cell of a text column, in which pandas shows an empty cell as NaN."""
    return cell if isinstance(cell, str) else None


def last_scores(evaluations: pd.DataFrame) -> Scores:
    """The scores in the last of some rows of `timed_evaluations`."""
    if evaluations.empty:
        return Scores()
    return Scores.of_row(evaluations.iloc[-1].to_dict())


def distinct_scorings(scorings: Sequence[Scoring]) -> list[Scoring]:
    """The scorings, with only the newest of those that repeat a checkpoint, split, data and settings."""
    newest = {}
    for scoring in scorings:
        settings = repr(sorted(scoring.settings.items()))
        key = (scoring.checkpoint, scoring.step, scoring.split, scoring.data, scoring.is_runs_data, settings)
        newest[key] = scoring
    return sorted(newest.values(), key=lambda scoring: scoring.time_s)


def scores_from_evaluate(run: Run, scorings: Sequence[Scoring], split: str) -> Scores:
    """What `hvbench evaluate` gave the run's furthest checkpoint that it scored on the run's split."""
    of_split = [scoring for scoring in scorings if scoring.split == split and scoring.is_runs_score]
    numbered = [scoring for scoring in of_split if scoring.step is not None]
    if not numbered:
        return Scores()
    furthest = max(numbered, key=lambda scoring: (scoring.step, scoring.time_s))
    return Scores.of_scoring(furthest, training_s(run, furthest.step or 0) or None)
