"""From what a model says of each example to the scores of a split."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hvbench import units

_RANKED = ("score", "is_positive")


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
    """Of a network with sparse hidden layers, through its tables."""

    def __str__(self) -> str:
        dense, sparse = (
            None if own is None else units.percent(own, 2) for own in (self.accuracy, self.sparse_accuracy)
        )
        forms = {
            "loss {:.4f}": self.loss,
            "accuracy {}": dense,
            "through the tables {}": sparse,
            "BLEU {:.2f}": self.bleu,
        }
        forms |= {"AUC {:.4f}": self.auc, "WMAPE {:.4f}": self.wmape}
        return "  ".join(form.format(value) for form, value in forms.items() if value is not None)


@dataclass
class Tally:
    """Of the terms that `Workload.score_terms` names."""

    examples: int = 0
    loss_terms: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    ranked: dict[str, list[np.ndarray]] = field(default_factory=dict)

    def add(self, examples: int, loss_terms: int, terms: dict[str, Any]) -> None:
        self.examples, self.loss_terms = self.examples + examples, self.loss_terms + loss_terms
        for name, values in terms.items():
            if name in _RANKED:
                self.ranked.setdefault(name, []).append(np.asarray(values))
            else:
                self.sums[name] = self.sums.get(name, 0.0) + float(np.sum(values, dtype=np.float64))


def scores_of(tallies: list[Tally]) -> Scores:
    total = Tally()
    for tally in tallies:
        ranked = {name: np.concatenate(parts) for name, parts in tally.ranked.items()}
        total.add(tally.examples, tally.loss_terms, tally.sums | ranked)
    means = {name: value / total.loss_terms for name, value in total.sums.items()}
    auc = _area_under_roc(*(np.concatenate(total.ranked[name]) for name in _RANKED)) if total.ranked else None
    wmape = means["error_norm"] / means["label_norm"] if means.get("label_norm") else None
    more = {"auc": auc, "wmape": wmape, "sparse_accuracy": means.get("sparse_correct")}
    return Scores(total.examples, means["loss"], means.get("cross_entropy"), means.get("correct"), None, None, **more)


def _area_under_roc(scores: np.ndarray, is_positive: np.ndarray) -> float | None:
    """The chance that a positive example scores above a negative one. A tie counts half."""
    positives, negatives = scores[is_positive > 0], np.sort(scores[is_positive == 0])
    if not (positives.size and negatives.size) or np.isnan(scores).any():
        return None
    below = sum(int(np.searchsorted(negatives, positives, side).sum()) for side in ("left", "right"))
    return below / (2 * positives.size * negatives.size)
