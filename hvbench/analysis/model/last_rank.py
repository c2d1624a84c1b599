"""How long the last of a job's ranks works before the exchange can end."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.model.backends import Figure


def expected_maximum(count: int) -> float:
    """The expected largest of this many standard normal values, by Blom's formula."""
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))


def accumulated_s(measured_s: Figure, once_s: Figure, passes: Figure) -> Figure:
    """The work for `passes` times the examples of a step that took `measured_s`, of which `once_s` does not grow."""
    return measured_s + (passes - 1) * np.fmax(0.0, measured_s - once_s)


def last_rank_s(steady_s: Figure, chance_s: Figure, once_s: Figure, passes: Figure) -> Figure:
    """The time until the last rank is ready. Chance delays do not add up over passes: they grow with the root."""
    return accumulated_s(steady_s, once_s, passes) + chance_s * np.sqrt(passes)


class Cores(NamedTuple):
    """What a rank on CPUs has to work with."""

    threads: int
    of_a_host: float

    @classmethod
    def of_run(cls, measured: MeasuredRun) -> "Cores | None":
        """None where cores do not set the pace, or are not known."""
        ranks = measured.timed.launch.ranks
        machine = measured.machines[0]
        if not ranks or ranks[0].device == "gpu" or not machine.usable_cores:
            return None
        return cls(ranks[0].threads or 1, machine.usable_cores / len(machine.hosts))

    def of_a_rank(self, ranks: int, hosts: int) -> float:
        return min(self.threads, self.of_a_host / math.ceil(ranks / hosts))
