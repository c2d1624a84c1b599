"""Changing the number of ranks and hosts."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.model.change import Change
from hvbench.analysis.model.exchange_changes import SetLink
from hvbench.analysis.model.last_rank import Cores, expected_maximum
from hvbench.analysis.model.terms import ASSUMED_DOUBT, MODELLED_DOUBT, UNSURE_LINK_DOUBT, Lean, Terms
from hvbench.analysis.model.work_changes import EvenWaits, SlowRanksKeepUp

MAX_RANKS = 1024
ASSUMED_LINK_BITS_PER_S = 10e9
_SIGMAS_PER_MEDIAN = 1.4826


@dataclass(frozen=True)
class Resize(Change):
    """The job has this many ranks and hosts, and each rank keeps its batch."""

    needs_dense_gradients = True
    ranks: int
    hosts: int
    assumes_a_link: bool = False
    """Whether the job gets its first link, whose rate nothing says."""

    def apply(self, terms: Terms) -> Terms:
        if self.ranks == 1:
            # The one rank that is left is a typical one.
            terms = EvenWaits().apply(SlowRanksKeepUp().apply(terms))
            terms = dataclasses.replace(terms, unmodelled_exchange_s=0.0)
        link_doubt = terms.link_doubt
        if self.assumes_a_link:
            terms = SetLink(ASSUMED_LINK_BITS_PER_S).apply(terms)
            link_doubt = ASSUMED_DOUBT
        elif terms.lean is Lean.WORST and (self.ranks > terms.exchange.ranks or self.hosts > terms.hosts):
            link_doubt = max(link_doubt, UNSURE_LINK_DOUBT)
        software_doubt = terms.software_doubt
        if self.ranks != terms.ranks:
            software_doubt = max(software_doubt, MODELLED_DOUBT)
        return dataclasses.replace(
            terms,
            ranks=self.ranks,
            hosts=self.hosts,
            exchange=terms.exchange.resized(self.ranks, self.hosts, terms.lean.stretch(ASSUMED_DOUBT)),
            later_s=self._later_s(terms),
            core_factor=self._core_factor(terms),
            software_doubt=software_doubt,
            link_doubt=link_doubt,
        )

    def _core_factor(self, terms: Terms) -> float:
        cores = Cores.of_run(terms.evidence.measured)
        if cores is None:
            return 1.0
        return cores.of_a_rank(terms.ranks, terms.hosts) / cores.of_a_rank(self.ranks, self.hosts)

    def _later_s(self, terms: Terms) -> float:
        """How much later the last of more ranks finishes, or with fewer ranks, how much sooner."""
        deviations = expected_maximum(self.ranks) - expected_maximum(terms.ranks)
        if deviations > 0:
            # Real tails are heavier than normal ones.
            deviations *= terms.lean.stretch(2.0)
        return deviations * _jitter_s(terms.busy_s)


@dataclass(frozen=True)
class DropHosts(Change):
    """The job runs without the hosts of its slow ranks."""

    needs_dense_gradients = True
    kept_slots: dict[str, int]
    """The ranks of each host that stays."""

    def apply(self, terms: Terms) -> Terms:
        terms = SlowRanksKeepUp().apply(terms)
        return Resize(sum(self.kept_slots.values()), len(self.kept_slots)).apply(terms)


def _jitter_s(busy_s: np.ndarray) -> float:
    """The scatter of one rank's time from step to step, apart from what all ranks share."""
    if busy_s.shape[1] == 1:
        differences_s = np.diff(busy_s[:, 0])
    else:
        differences_s = np.diff(busy_s - np.median(busy_s, axis=0), axis=1)
    if not differences_s.size:
        return 0.0
    # From the median, or a few steps that saved or stalled would decide it.
    return float(_SIGMAS_PER_MEDIAN * np.median(np.abs(differences_s)) / math.sqrt(2))
