"""From what a model says of each example to the scores of a split."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hvbench import units

# AUC ranks these terms, so they are kept one by one and not added up.
_RANKED = ("score", "is_positive", "dense_score", "dense_is_positive")


@dataclass(frozen=True)
class Scores:
    examples: int
    loss: float
    """The training loss, label smoothing included, per example or target token."""
    cross_entropy: float | None
    accuracy: float | None
    bleu: float | None = None
    bleu_signature: str | None = None
    auc: float | None = None
    wmape: float | None = None
    sparse_accuracy: float | None = None
    """The accuracy of a network with sparse hidden layers through all of its tables, the last layer's included."""
    through_tables: str | None = None
    """The sparse layers that the other scores went through: `hidden` or `all`. Only like scores can be compared."""
    dense_loss: float | None = None
    """This and the next three are of a network with sparse hidden layers, with every neuron computed."""
    dense_accuracy: float | None = None
    dense_auc: float | None = None
    dense_wmape: float | None = None

    def __str__(self) -> str:
        text = _listed(self.loss, self.accuracy, self.bleu, self.auc, self.wmape)
        if self.through_tables:
            text += "  through the tables"
        if self.dense_loss is not None:
            dense = _listed(self.dense_loss, self.dense_accuracy, None, self.dense_auc, self.dense_wmape)
            text += f"  (with every neuron: {dense})"
        return text


def _listed(loss: float, accuracy: float | None, bleu: float | None, auc: float | None, wmape: float | None) -> str:
    parts = [f"loss {loss:.4f}"]
    if accuracy is not None:
        parts.append(f"accuracy {units.percent(accuracy, 2)}")
    if bleu is not None:
        parts.append(f"BLEU {bleu:.2f}")
    if auc is not None:
        parts.append(f"AUC {auc:.4f}")
    if wmape is not None:
        parts.append(f"WMAPE {wmape:.4f}")
    return "  ".join(parts)


@dataclass
class Tally:
    """Adds up the terms that `Workload.score_terms` gives for each batch."""

    examples: int = 0
    loss_terms: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    ranked: dict[str, list[np.ndarray]] = field(default_factory=dict)

    def add(self, examples: int, loss_terms: int, terms: dict[str, Any]) -> None:
        self.examples += examples
        self.loss_terms += loss_terms
        for name, values in terms.items():
            if name in _RANKED:
                self.ranked.setdefault(name, []).append(np.asarray(values))
            else:
                self.sums[name] = self.sums.get(name, 0.0) + float(np.sum(values, dtype=np.float64))


def scores_of(tallies: list[Tally]) -> Scores:
    """The scores of all examples in the tallies, which are usually one from each rank."""
    total = Tally()
    for tally in tallies:
        ranked = {name: np.concatenate(parts) for name, parts in tally.ranked.items()}
        total.add(tally.examples, tally.loss_terms, tally.sums | ranked)
    means = {name: value / total.loss_terms for name, value in total.sums.items()}
    return Scores(
        examples=total.examples,
        loss=means["loss"],
        cross_entropy=means.get("cross_entropy"),
        accuracy=means.get("correct"),
        auc=_auc(total),
        wmape=_wmape(means),
        sparse_accuracy=means.get("sparse_correct"),
        dense_loss=means.get("dense_loss"),
        dense_accuracy=means.get("dense_correct"),
        dense_auc=_auc(total, "dense_"),
        dense_wmape=_wmape(means, "dense_"),
    )


def _wmape(means: dict[str, float], prefix: str = "") -> float | None:
    label_norm = means.get(f"{prefix}label_norm")
    return means[f"{prefix}error_norm"] / label_norm if label_norm else None


def _auc(tally: Tally, prefix: str = "") -> float | None:
    if f"{prefix}score" not in tally.ranked:
        return None
    scores = np.concatenate(tally.ranked[f"{prefix}score"])
    return _area_under_roc(scores, np.concatenate(tally.ranked[f"{prefix}is_positive"]))


def _area_under_roc(scores: np.ndarray, is_positive: np.ndarray) -> float | None:
    """The chance that a positive example scores above a negative one. A tie counts half."""
    positives = scores[is_positive > 0]
    negatives = np.sort(scores[is_positive == 0])
    if not (positives.size and negatives.size) or np.isnan(scores).any():
        return None
    below = int(np.searchsorted(negatives, positives, "left").sum())
    below_or_tied = int(np.searchsorted(negatives, positives, "right").sum())
    return (below + below_or_tied) / (2 * positives.size * negatives.size)
