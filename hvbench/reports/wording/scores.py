"""Scores in words: those that a run recorded, and those that `hvbench evaluate` added."""

import shlex
from dataclasses import dataclass

from hvbench.analysis.learning.scores import Scores
from hvbench.rundir.scorings import Scoring


@dataclass(frozen=True)
class WordedScoring:
    """One row of the table of what `hvbench evaluate` found."""

    checkpoint: str
    split: str
    data: str
    """Says whether it is the run's data, and with which other settings it was scored."""
    examples: str
    scores: str


def scores_text(scores: Scores) -> str:
    """Such as "loss 0.0312, accuracy 99.10%". Empty if there is no score."""
    text = _listed(loss=scores.loss, accuracy=scores.accuracy, bleu=scores.bleu, auc=scores.auc, wmape=scores.wmape)
    if not text:
        return ""
    if scores.through_tables:
        dense = _listed(
            loss=scores.dense_loss, accuracy=scores.dense_accuracy, auc=scores.dense_auc, wmape=scores.dense_wmape
        )
        text += " through the tables"
        return f"{text} (with every neuron: {dense})" if dense else text
    if scores.sparse_accuracy is not None:
        return f"accuracy through the tables {scores.sparse_accuracy:.2%} (with every neuron: {text})"
    return text


def word_scoring(scoring: Scoring) -> WordedScoring:
    """What was scored, on what, and with which result."""
    return WordedScoring(
        checkpoint=scoring.checkpoint,
        split=scoring.split,
        data=_data_text(scoring),
        examples=f"{scoring.examples:,}",
        scores=scores_text(Scores.of_scoring(scoring)) or "not finite",
    )


def _data_text(scoring: Scoring) -> str:
    if scoring.data is None:
        text = "synthetic, so the scores mean nothing"
    elif scoring.is_runs_data:
        text = "the run's"
    else:
        text = f"not the run's: {scoring.data}"
    if scoring.settings:
        assignments = [shlex.quote(f"{key}={value}") for key, value in scoring.settings.items()]
        text += f", with {' '.join(assignments)}"
    return text


def _listed(
    *, loss: float | None, accuracy: float | None, bleu: float | None = None, auc: float | None, wmape: float | None
) -> str:
    forms = [
        ("loss {:.4f}", loss),
        ("accuracy {:.2%}", accuracy),
        ("BLEU {:.1f}", bleu),
        ("AUC {:.4f}", auc),
        ("WMAPE {:.4f}", wmape),
    ]
    return ", ".join(form.format(value) for form, value in forms if value is not None)
