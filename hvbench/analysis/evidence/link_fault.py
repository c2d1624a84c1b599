"""Why the network holds up an exchange, if it does: a link's rate, lost packets, or long round trips."""

import dataclasses
import enum
import math
from dataclasses import dataclass, field

from hvbench.analysis.evidence import link_state
from hvbench.analysis.evidence.link_load import LinkLoad
from hvbench.analysis.evidence.paths import Path, carrying_gradients, paths_of
from hvbench.analysis.evidence.records import StepRecords
from hvbench.analysis.evidence.slow_hosts import Badness, ends_to_blame, hosts_behind

# A path must account for this share of the exchange to be held against it.
_MUCH = 0.5
_LEAST_WAITING_SHARE = 0.25
# Busy hosts send a few packets again without any loss.
_LOSSY_SHARE = 0.003
_LEAST_LOST_PACKETS = 10
# A round trip within one data centre is shorter.
_LONG_ROUND_TRIP_S = 1e-3
# A standing queue lengthens the round trip by this share of the least, and by more than busy hosts do.
_LEAST_QUEUEING_SHARE = 0.25
_LEAST_QUEUEING_S = 1e-3
_DEEP_QUEUE_FACTOR = 2.0
# At most so many round trips go to each hop of a ring, for its buckets, its coordination and TCP's slow start,
_ROUND_TRIPS_PER_HOP = 5
# and one more to each of these, which is less than any library and TCP keep in flight.
_BYTES_PER_ROUND_TRIP = 500_000
# A path counts as sound if the worst one is this many times as bad. Few lost packets make a noisy share.
_WORSE_FACTOR = 4.0
_LOSSIER_FACTOR = 8.0
_FASTER_CARD_FACTOR = 1.5


class LinkReason(enum.StrEnum):
    RATE = "rate"
    LOSS = "loss"
    LATENCY = "latency"


@dataclass(frozen=True, kw_only=True)
class LinkFault:
    reason: LinkReason | None
    """None if bytes queue, and the run holds too little to tell whether lost packets are why."""
    hosts: list[str] = field(default_factory=list)
    """Those whose link is the bad one. It is empty if all are alike, or if the paths do not tell."""
    hosts_are_alternatives: bool = False
    """Whether the hosts are the two ends of one path, of which either may be at fault."""
    full_hosts: list[str] = field(default_factory=list)
    """Those that send at the rate that their interface advertises."""
    bad_paths: list[Path] = field(default_factory=list)
    """The worst first. It is empty if the fault was not found from the paths."""
    good_paths: list[Path] = field(default_factory=list)
    is_estimate: bool = False
    """Whether no traffic was measured, so that this rests on the size of the gradients."""
    waiting_s: float = 0.0
    """The part of the exchange that goes to lost packets or to round trips."""
    overflowing_path: Path | None = None
    """A long path that also has a queue, which drops packets. How much of the wait is owed to that is not known."""

    @property
    def is_full(self) -> bool:
        """Whether a faster link would shorten the exchange."""
        return self.reason not in (LinkReason.LOSS, LinkReason.LATENCY)


def find_link_fault(records: StepRecords) -> LinkFault | None:
    """What the link does to a timed exchange between hosts, or None if nothing shows that it holds the exchange up."""
    if len(records.launch.hosts) == 1 or not records.has_phases or not records.transfer_s.mean > 0:
        return None
    full_hosts = link_state.hosts_at_their_rate(records)
    if full_hosts:
        return _at_advertised_rate(records, full_hosts)
    if records.sending_s > 0 and LinkLoad.of(records.measured.network).would_fill(records.sending_s):
        return LinkFault(reason=LinkReason.RATE, is_estimate=True)
    all_paths = paths_of(records)
    paths = carrying_gradients(all_paths)
    # A full queue drops packets and lengthens round trips too, so it is looked for first.
    is_filled = not link_state.is_mostly_copying(records) and any(_is_filled(records, path) for path in paths)
    if not is_filled:
        fault = _loss_or_latency(records, all_paths)
        if fault and fault.waiting_s >= _LEAST_WAITING_SHARE * records.transfer_s.mean:
            return fault
    if is_filled or link_state.queues_fill_the_exchange(records):
        if paths:
            return _located(records, LinkReason.RATE, all_paths)
        is_lossy = any((host.retransmitted_share or 0) >= _LOSSY_SHARE for host in records.measured.network.hosts)
        return LinkFault(reason=None if is_lossy else LinkReason.RATE)
    return None


def _is_filled(records: StepRecords, path: Path) -> bool:
    """Whether the bytes stand in a queue on the way, and leave it so slowly that this is much of the exchange."""
    if not (_has_a_queue(path) and path.wire_s >= _MUCH * records.sending_s):
        return False
    if path.queueing_s >= _DEEP_QUEUE_FACTOR * path.least_round_trip_s:
        return True
    # On a long path TCP sends in bursts. They queue, or overflow a short queue, and its rate then says little.
    return not _is_lossy(path) and path.wire_s >= _most_round_trips_s(records, path) / 2


def _has_a_queue(path: Path) -> bool:
    return path.queueing_s >= max(_LEAST_QUEUEING_S, _LEAST_QUEUEING_SHARE * path.least_round_trip_s)


def _is_long(path: Path) -> bool:
    return path.least_round_trip_s >= _LONG_ROUND_TRIP_S


def _is_lossy(path: Path) -> bool:
    return path.lost_packets >= _LEAST_LOST_PACKETS and path.loss_share >= _LOSSY_SHARE


def _loss_or_latency(records: StepRecords, all_paths: list[Path]) -> LinkFault | None:
    transfer_s = records.transfer_s.mean
    paths = carrying_gradients(all_paths)
    unexplained_s = transfer_s - _least_work_s(records)

    round_trips_s = 0.0
    long_paths = list(filter(_is_long, paths))
    if _were_waited_for(long_paths, all_paths, transfer_s):
        for path in long_paths:
            if _is_lossy(path) and _has_a_queue(path):
                fault = _located(records, LinkReason.LATENCY, all_paths, waiting_s=unexplained_s)
                return dataclasses.replace(fault, overflowing_path=path)
        round_trips_s = min(unexplained_s, max(_most_round_trips_s(records, path) for path in long_paths))
    # On a long path, loss is to blame only for what the round trips cannot explain.
    losses_s = 0.0
    if _were_waited_for(list(filter(_is_lossy, paths)), all_paths, transfer_s):
        losses_s = unexplained_s - round_trips_s

    if losses_s > max(round_trips_s, 0):
        return _located(records, LinkReason.LOSS, all_paths, waiting_s=losses_s)
    if round_trips_s > 0:
        return _located(records, LinkReason.LATENCY, all_paths, waiting_s=round_trips_s)
    return None


def _were_waited_for(suspects: list[Path], all_paths: list[Path], transfer_s: float) -> bool:
    """Whether bytes were under way between the suspects' ends, in either direction, for much of the exchange."""
    pairs = {frozenset(path.ends) for path in suspects}
    return sum(path.busy_s for path in all_paths if frozenset(path.ends) in pairs) >= _MUCH * transfer_s


def _most_round_trips_s(records: StepRecords, path: Path) -> float:
    hops = 2 * (len(records.launch.ranks) - 1)
    collectives = max(1.0, float(records.exchanges.or_zero.mean())) + float(records.small_collectives.or_zero.mean())
    round_trips = collectives * hops * _ROUND_TRIPS_PER_HOP + path.bytes_per_step / _BYTES_PER_ROUND_TRIP
    return round_trips * path.least_round_trip_s


def _least_work_s(records: StepRecords) -> float:
    """What the exchange would take on any network: its copying and adding, as measured or else as is usual."""
    work_s = link_state.copying_s(records)
    if math.isnan(work_s):
        device = "gpu" if records.on_gpus else "cpu"
        work_s = (records.measured.network.gradient_bytes or 0.0) / link_state.ASSUMED_BYTES_PER_S[device]
    return work_s


def _at_advertised_rate(records: StepRecords, full_hosts: list[str]) -> LinkFault:
    """Full cards are singled out if others advertise more. That needs no sockets, so it holds for RDMA too."""
    rates = {host: link.advertised_bits_per_s or 0.0 for host, link in records.measured.links.items()}
    fastest_bits_per_s = max(rates.values())
    slow_hosts = [host for host in full_hosts if _FASTER_CARD_FACTOR * rates[host] <= fastest_bits_per_s]
    return LinkFault(reason=LinkReason.RATE, hosts=slow_hosts, full_hosts=full_hosts)


def _located(records: StepRecords, reason: LinkReason, all_paths: list[Path], waiting_s: float = 0.0) -> LinkFault:
    """The fault with the paths that show it, and the hosts that those have in common."""
    badness = _BADNESS[reason]
    paths = sorted((path for path in carrying_gradients(all_paths) if badness(path) >= 0), key=badness, reverse=True)
    factor = _LOSSIER_FACTOR if reason is LinkReason.LOSS else _WORSE_FACTOR
    bad = [path for path in paths if factor * badness(path) > badness(paths[0])]
    good = paths[len(bad) :]

    hosts = hosts_behind(bad, good)
    are_alternatives = False
    if not hosts and len(bad) == 1 and len(records.launch.hosts) > 2:
        if reason is LinkReason.RATE:
            # The acknowledgements of what comes the other way wait in the same queue.
            hosts = ends_to_blame(bad[0], good, lambda path: path.queueing_s)
        else:
            hosts = ends_to_blame(bad[0], all_paths, badness)
        are_alternatives = len(hosts) > 1
    return LinkFault(
        reason=reason,
        hosts=hosts,
        hosts_are_alternatives=are_alternatives,
        bad_paths=bad,
        good_paths=good,
        waiting_s=waiting_s,
    )


_BADNESS: dict[LinkReason, Badness] = {
    LinkReason.RATE: lambda path: 1 / path.delivery_bytes_per_s,
    LinkReason.LOSS: lambda path: path.loss_share,
    LinkReason.LATENCY: lambda path: path.least_round_trip_s,
}
