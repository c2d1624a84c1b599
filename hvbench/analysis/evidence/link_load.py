"""How full the link is in a job without phases: as measured, or else as estimated from the gradients' size."""

from dataclasses import dataclass
from typing import Self

from hvbench.analysis.evidence.link_state import NEAR_LINK_RATE
from hvbench.analysis.measures.network import Network

# A counter's period is not exact, so a full link can measure a little over its rate.
_OVER_FULL = 1.1
# Of a float32 ring's bytes, float16 gradients in a tree send about a quarter. Far less than that is not gradients.
_FEWEST_GRADIENT_SHARE = 0.1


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
        return self.sent_bytes_per_s is None and self.is_filled_by(self.network.needed_bytes_per_s)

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
        return None

    @property
    def has_room(self) -> bool:
        """Whether the interface was measured, can have carried the gradients, and never came near the link's rate."""
        if self.bytes_per_s is None or self.sent_bytes_per_s is None or self.is_filled_by(self.peak_bytes_per_s):
            return False
        return self.can_have_carried_gradients

    @property
    def can_have_carried_gradients(self) -> bool:
        return (self.sent_bytes_per_s or 0) > _FEWEST_GRADIENT_SHARE * (self.network.needed_bytes_per_s or 0)


def _credible_speed(network: Network, sent_bytes_per_s: float) -> float | None:
    """The stated speed, or else the advertised one, as long as the traffic did not exceed it."""
    for bits_per_s in (network.stated_bits_per_s, network.advertised_bits_per_s):
        if bits_per_s and sent_bytes_per_s <= _OVER_FULL * bits_per_s / 8:
            return bits_per_s / 8
    return None
