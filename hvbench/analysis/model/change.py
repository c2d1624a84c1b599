"""What every change to a job has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from hvbench.analysis.model.terms import Terms


class Change(ABC):
    """Something that could be different: a cause that is gone, a remedy, or an option of `predict`."""

    needs_dense_gradients: ClassVar[bool] = False
    """Whether the change is modelled only for gradients whose size does not depend on the batch."""
    is_inexact: ClassVar[bool] = False
    """Whether the update is then no longer that of one rank with the whole batch."""

    @abstractmethod
    def apply(self, terms: Terms) -> Terms:
        """The terms after the change. Where its effect is uncertain, `terms.lean` says which end to take."""

    def can_be_priced(self, terms: Terms) -> bool:
        """Whether the terms hold what the change acts on. Most changes need to know how long the exchange takes."""
        return terms.evidence.has_phases or terms.exchange_s > 0


@dataclass(frozen=True)
class Together(Change):
    """Several changes, made in this order."""

    changes: tuple[Change, ...]

    def apply(self, terms: Terms) -> Terms:
        for change in self.changes:
            terms = change.apply(terms)
        return terms
