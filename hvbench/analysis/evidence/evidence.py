"""A run's records, with the conclusions from them that the step model and several causes share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hvbench.analysis.evidence import cores
from hvbench.analysis.evidence.link_fault import LinkFault, find_link_fault
from hvbench.analysis.evidence.records import StepRecords
from hvbench.analysis.evidence.slow_ranks import SlowRanks, find_slow_ranks


@dataclass(frozen=True, eq=False)
class Evidence(StepRecords):
    """What a cause is given: the readings of a stretch of steps, and what follows from them."""

    @cached_property
    def crowding(self) -> list[cores.Crowding]:
        """For each machine, who uses its cores."""
        return cores.crowding(self)

    @cached_property
    def lost_shares(self) -> np.ndarray:
        """For each rank, the share of its work's time in which it was ready to run and had no core."""
        return cores.lost_shares(self, self.crowding)

    @cached_property
    def link_fault(self) -> LinkFault | None:
        """How the network sets the pace of the exchange, if it does."""
        return find_link_fault(self)

    @property
    def link_is_full(self) -> bool:
        """Whether it is the link's rate that does."""
        return self.link_fault is not None and self.link_fault.is_full

    @property
    def exchange_latency_s(self) -> float:
        """The part of the exchange that neither a faster link nor faster cores would shorten."""
        waiting_s = self.link_fault.waiting_s if self.link_fault else 0.0
        return max(waiting_s, self.meeting_s, self.launch.allreduce_latency_s or 0.0)

    @cached_property
    def slow_ranks(self) -> SlowRanks | None:
        """The ranks whose work takes longer than that of the others, however slightly."""
        slow = find_slow_ranks(self, self.exchange_runs_on_cores) if self.has_phases else None
        # A rank that itself waits for long may be waiting for one that was not recorded.
        if slow and not self.has_most_ranks and self.exchange_s.mean > slow.delay_s / 2:
            return None
        return slow

    @property
    def exchange_runs_on_cores(self) -> bool:
        """Whether what slows a rank's work slows its part in the exchange too, as on CPUs whose link has room."""
        return not self.on_gpus and self.link_fault is None

    @property
    def typical_ranks(self) -> np.ndarray:
        """All ranks but the slow ones."""
        ranks = np.arange(self.work_s.values.shape[1])
        if self.slow_ranks is None:
            return ranks
        return np.delete(ranks, self.slow_ranks.ranks)
