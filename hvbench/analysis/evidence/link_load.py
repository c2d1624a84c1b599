"""How full the link is in a job without phases: as measured, or else as estimated from the gradients' size."""

import math
from dataclasses import dataclass
from typing import Self

from hvbench.analysis.evidence.link_state import NEAR_LINK_RATE
from hvbench.analysis.measures.network import FEWEST_GRADIENT_SHARE, Network

# A counter's period is not exact, so a full link can measure a little over its rate.
_OVER_FULL = 1.1
# With this much of a step for a ring's bytes, a tree's still take a third of it.
_LIKELY_FULL_SHARE = 0.6
# The same share makes any cause a run's limit.
_COSTLY_SHARE = 0.15


@dataclass(frozen=True)
class LinkLoad:
    network: Network
    bytes_per_s: float | None
    """The link's speed, unless it is not known or the traffic proves it wrong."""
    sent_bytes_per_s: float | None = None
    peak_bytes_per_s: float | None = None
    active_bytes_per_s: float | None = None
    """The mean without the capture's quiet start and end."""

    @classmethod
    def of(cls, network: Network) -> Self:
        """The load on the link of the host that sent most."""
        for host in network.hosts:
            if host.host == network.host:
                speed = _credible_speed(network, host.mean_bytes_per_s or 0.0)
                return cls(network, speed, host.mean_bytes_per_s, host.peak_bytes_per_s, host.active_bytes_per_s)
        return cls(network, _credible_speed(network, 0.0))

    def is_filled_by(self, bytes_per_s: float | None) -> bool:
        if self.bytes_per_s is None or bytes_per_s is None:
            return False
        return bytes_per_s >= NEAR_LINK_RATE * self.bytes_per_s

    @property
    def is_measured_full(self) -> bool:
        return self.is_filled_by(self.sent_bytes_per_s) or self.is_filled_by(self.active_bytes_per_s)

    @property
    def is_estimated_full(self) -> bool:
        """Whether the gradients would fill a link whose traffic was not measured. A measurement outweighs this."""
        if self.sent_bytes_per_s is not None or self.ring_s is None or self.scales_well or self.is_impossible:
            return False
        if self.network.added_by_hosts_s is not None:
            return self.ring_s >= self.network.added_by_hosts_s / 2
        return (self.network.needed_bytes_per_s or 0.0) >= _LIKELY_FULL_SHARE * (self.bytes_per_s or 0.0)

    @property
    def is_impossible(self) -> bool:
        """Whether not even float16 gradients in a tree could cross the link in a step, so that a figure is wrong."""
        return (self.network.least_needed_bytes_per_s or 0.0) / 2 > _OVER_FULL * (self.bytes_per_s or math.inf)

    @property
    def ring_s(self) -> float | None:
        """The time that a ring's bytes of one step need on the link."""
        if not self.bytes_per_s or not self.network.expected_bytes_per_step:
            return None
        return self.network.expected_bytes_per_step / self.bytes_per_s

    @property
    def tree_s(self) -> float | None:
        """The same for the fewest bytes that the job's library may send."""
        if not self.bytes_per_s or not self.network.least_bytes_per_step:
            return None
        return self.network.least_bytes_per_step / self.bytes_per_s

    def would_fill(self, exchange_s: float) -> bool:
        """Whether the gradients need most of a timed exchange on a link whose traffic was not measured."""
        if self.sent_bytes_per_s is not None or self.ring_s is None or self.tree_s is None:
            return False
        return self.ring_s >= NEAR_LINK_RATE * exchange_s and self.tree_s / 2 <= _OVER_FULL * exchange_s

    @property
    def scales_well(self) -> bool:
        """Whether a step is known to take little longer than on one host. Then even a full link costs little."""
        return self.network.added_by_hosts_share is not None and not self.scales_badly

    @property
    def scales_badly(self) -> bool:
        return (self.network.added_by_hosts_share or 0.0) >= _COSTLY_SHARE

    @property
    def full_share(self) -> float | None:
        """The share of the time for which a full link is busy. None if it is not full, or the figures conflict."""
        if self.bytes_per_s is None:
            return None
        if self.is_measured_full:
            return min(1.0, max(self.sent_bytes_per_s or 0.0, self.active_bytes_per_s or 0.0) / self.bytes_per_s)
        needed_share = (self.network.needed_bytes_per_s or 0.0) / self.bytes_per_s
        if self.is_estimated_full and needed_share <= 1:
            return needed_share
        least_share = (self.network.least_needed_bytes_per_s or 0.0) / self.bytes_per_s
        if self.is_estimated_full and least_share <= 1:
            return 1.0
        return None

    @property
    def has_room(self) -> bool:
        """Whether the interface was measured, can have carried the gradients, and never came near the link's rate."""
        if self.bytes_per_s is None or self.sent_bytes_per_s is None or self.is_filled_by(self.peak_bytes_per_s):
            return False
        return self.can_have_carried_gradients

    @property
    def can_have_carried_gradients(self) -> bool:
        return (self.sent_bytes_per_s or 0) > FEWEST_GRADIENT_SHARE * (self.network.needed_bytes_per_s or 0)


def _credible_speed(network: Network, sent_bytes_per_s: float) -> float | None:
    """The benchmarked speed, or else the stated or the advertised one, as long as the traffic did not exceed it."""
    benchmarked_bits_per_s = 8 * (network.benchmarked_bytes_per_s or 0.0)
    for bits_per_s in (benchmarked_bits_per_s, network.stated_bits_per_s, network.usable_bits_per_s):
        if bits_per_s and sent_bytes_per_s <= _OVER_FULL * bits_per_s / 8:
            return bits_per_s / 8
    return None
