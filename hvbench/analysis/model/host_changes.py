"""Changes to the time in which a GPU does not compute, because of how its host launches the work."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.model.change import Change
from hvbench.analysis.model.terms import Terms


@dataclass(frozen=True, eq=False)
class _AboutIdleGpus(Change):
    idle_s: np.ndarray
    """For each rank, the idle time in a mean step."""

    def _shorter(self, terms: Terms, gone_s: np.ndarray) -> Terms:
        return dataclasses.replace(terms, work_s=(terms.work_s - gone_s).clip(min=0))


class HostKeepsUp(_AboutIdleGpus):
    """The GPU always has its next kernel."""

    def apply(self, terms: Terms) -> Terms:
        return self._shorter(terms, self.idle_s * (1 - terms.lean.share_left))


class FewerLaunches(_AboutIdleGpus):
    """Kernels are fused or replayed from a graph. No run measured how much idle time that leaves."""

    def apply(self, terms: Terms) -> Terms:
        return self._shorter(terms, self.idle_s * terms.lean.choose(best=1.0, likely=0.5, worst=0.0))


class FillGpu(_AboutIdleGpus):
    """Each kernel has `factor` times the examples. Launching takes as long as before, and more of it is hidden."""

    factor = 2

    def apply(self, terms: Terms) -> Terms:
        added_s = (self.factor - 1) * (terms.work_s.mean(axis=0) - self.idle_s).clip(min=0)
        hidden_s = np.minimum(self.idle_s, added_s) * terms.lean.choose(best=1.0, likely=0.5, worst=0.0)
        once_s = terms.once_s + float((self.idle_s - hidden_s).mean()) * terms.lean.choose(best=1, likely=1, worst=0.5)
        profile = terms.evidence.launch.profile
        growing_s = min(profile.activations_s, terms.exchange_s) if profile else 0.0
        return dataclasses.replace(
            self._shorter(terms, hidden_s),
            passes=terms.passes * self.factor,
            once_s=once_s,
            unmodelled_exchange_s=terms.unmodelled_exchange_s + (self.factor - 1) * growing_s,
        )


@dataclass(frozen=True)
class HideCollectives(Change):
    """Collectives run beside the kernels, or over a faster path. No run measured how much of them stays exposed."""

    def apply(self, terms: Terms) -> Terms:
        hidden_s = terms.exchange_s * terms.lean.choose(best=1.0, likely=0.5, worst=0.0)
        return dataclasses.replace(terms, unmodelled_exchange_s=terms.unmodelled_exchange_s - hidden_s)
