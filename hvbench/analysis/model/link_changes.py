"""Changes that mend a bad link, or take the gradients off it."""

import dataclasses
from dataclasses import dataclass

from hvbench.analysis.model.change import Change
from hvbench.analysis.model.exchange_changes import FasterInterface, OrdinaryExchange, SetTransport
from hvbench.analysis.model.resize import DropHosts
from hvbench.analysis.model.terms import Terms

# The sockets do not show what a mended path would carry, so at worst this share of the wait stays.
_WORST_SHARE_LEFT = 0.25
_WORST_SHARE_LEFT_BY_A_QUEUE = 0.9


@dataclass(frozen=True)
class SoundPaths(Change):
    """No packet is lost, and round trips are as short as within one data centre. The link's rate stays."""

    def apply(self, terms: Terms) -> Terms:
        fault = terms.evidence.link_fault
        if fault is None or fault.is_full:
            return terms
        mended = OrdinaryExchange().apply(terms)
        excess_s = max(0.0, terms.exchange.seconds - mended.exchange.seconds)
        worst_share_left = _WORST_SHARE_LEFT_BY_A_QUEUE if fault.overflowing_path else _WORST_SHARE_LEFT
        saved_s = min(excess_s, fault.waiting_s) * terms.lean.choose(best=1.0, likely=1.0, worst=1 - worst_share_left)
        exchange = dataclasses.replace(mended.exchange, latency_s=mended.exchange.latency_s + excess_s - saved_s)
        return dataclasses.replace(mended, exchange=exchange)


@dataclass(frozen=True)
class LinkLikeTheOthers(Change):
    """The slow hosts get a link like those of the others, which carry this rate, or at worst a third of it."""

    hosts: tuple[str, ...]
    bits_per_s: float

    def apply(self, terms: Terms) -> Terms:
        return FasterInterface(self.bits_per_s, name="").apply(terms)


@dataclass(frozen=True)
class DropBadLinks(DropHosts):
    """The job runs without the hosts whose links are bad."""

    mending: Change
    """What the exchange among the other hosts is like."""

    def apply(self, terms: Terms) -> Terms:
        return super().apply(self.mending.apply(terms))


@dataclass(frozen=True)
class UseFabric(Change):
    """NCCL takes the RDMA ports that every host has, and not TCP."""

    bits_per_s: float

    def apply(self, terms: Terms) -> Terms:
        terms = SetTransport("rdma").apply(SoundPaths().apply(terms))
        return FasterInterface(self.bits_per_s, name="").apply(terms)
