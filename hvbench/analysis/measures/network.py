"""What the gradient exchange should put on the wire, and what it did."""

import enum
import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hvbench.analysis.measures.correlation import Correlation, correlation
from hvbench.analysis.measures.counters import sample_rates
from hvbench.analysis.measures.fabric import port_rates
from hvbench.analysis.measures.links import FABRIC, Link, is_local, may_span_hosts
from hvbench.analysis.measures.local_steps import meeting_s, round_steps
from hvbench.analysis.measures.missing import known, known_max, known_mean
from hvbench.analysis.measures.steps import TimedSteps, mean_of
from hvbench.rundir import tables
from hvbench.rundir.allreduce_traffic import FLOAT32_BYTES, ring_share
from hvbench.rundir.manifest import Launch
from hvbench.rundir.reader import Run

_BYTES_TOLERANCE = 0.1
_PACKET_BYTES = 1448
_QUIET_SHARE_OF_PEAK = 0.01
# A shorter stretch of a capture may be a download or a save, and not the training.
_LEAST_ACTIVE_SHARE = 0.25
_LEAST_ACTIVE_SAMPLES = 3
# A host in NCCL's double tree sends up to this many copies of the gradients.
_MOST_TREE_COPIES = 2
# NCCL may send gradients up to this size by its protocol LL, in which half of the bytes are flags.
_SMALL_GRADIENT_BYTES = 8_000_000
# Of a float32 ring's bytes, float16 gradients in a tree send about a quarter. Far less than that is not gradients.
FEWEST_GRADIENT_SHARE = 0.1


class Reconciliation(enum.StrEnum):
    """How the bytes on the busiest interface compare with those that the allreduce is expected to send."""

    MATCHES = "matches"
    FOREIGN_TRAFFIC = "foreign_traffic"
    OTHER_ALGORITHM = "other_algorithm"
    OTHER_PATH = "other_path"
    """Too few bytes: the gradients are compressed, or take an interface that was not sampled."""


class ByteRange(NamedTuple):
    least: float
    most: float


@dataclass(frozen=True)
class HostTraffic:
    """What one host sent on its link during the timed steps."""

    host: str
    interface: str | None = None
    advertised_bits_per_s: float | None = None
    mean_bytes_per_s: float | None = None
    peak_bytes_per_s: float | None = None
    sent_bytes_per_step: float | None = None
    own_bytes_per_step: float | None = None
    """The part of `sent_bytes_per_step` that went through the ranks' connections."""
    retransmitted_share: float | None = None
    active_bytes_per_s: float | None = None
    """The mean without the quiet start and end of a capture that is longer than the job."""


@dataclass(frozen=True)
class FasterInterface:
    """An interface that every host has, and that advertises at least twice the rate of the one in use."""

    name: str
    advertised_bits_per_s: float


@dataclass(frozen=True)
class Network:
    """The exchange of a mean step. `host` is the host that sent most, and the measured figures are that host's."""

    gradient_bytes: float | None
    gradient_bytes_assumed: bool
    """Whether `gradient_bytes` is four bytes for each parameter, because the run recorded none."""
    expected_bytes_per_step: float | None
    """What a ring sends: one of the ranks, or one of the hosts if the job sums by host."""
    least_bytes_per_step: float | None
    """The low end of what the job's library may send, which is below a ring's where it may take a tree."""
    most_bytes_per_step: float | None
    measured_bytes_per_step: float | None
    needed_bytes_per_s: float | None
    """The mean rate at which a ring keeps up with the steps."""
    least_needed_bytes_per_s: float | None
    most_needed_bytes_per_s: float | None
    host: str | None
    interface: str | None
    advertised_bits_per_s: float | None
    usable_bits_per_s: float | None
    """Less than is advertised where several ports share the bytes unevenly: their rate when the busiest is full."""
    stated_bits_per_s: float | None
    benchmarked_bytes_per_s: float | None
    """The bus bandwidth that a test of the network measured."""
    added_by_hosts_s: float | None
    """How much longer a step takes than the stated step on one host."""
    added_by_hosts_share: float | None
    faster_interface: FasterInterface | None
    idle_fabric_bits_per_s: float | None
    """The rate of the RDMA ports that every host has, if NCCL sends the gradients by TCP in spite of them."""
    exchange_s: float | None
    hidden_exchange_s: float | None
    """The part of the exchange that ran beside the backward pass. It is not in `exchange_s`."""
    exchange_bytes_per_s: float | None
    rate_is_lower_bound: bool
    """Whether `hidden_exchange_s` also holds time in which a bucket waited for its GPU to compute it."""
    allreduce_s: float | None
    allreduce_latency_s: float | None
    reconciliation: Reconciliation | None
    foreign_bytes_per_step: float | None
    hosts: list[HostTraffic]
    correlation: Correlation | None

    @property
    def busiest(self) -> HostTraffic | None:
        """The traffic of the host that sent most, or None if no traffic was measured."""
        return _busiest(self.hosts)


def expected_bytes_per_step(launch: Launch, gradient_bytes: float) -> float:
    """What the busiest host sends in a ring. NaN if the ranks' hosts are not known."""
    hosts = [rank.host for rank in launch.ranks]
    if not hosts or not launch.hosts_known:
        return math.nan
    if launch.sums_by_host:
        return ring_share(len(launch.hosts)) * gradient_bytes
    following_hosts = hosts[1:] + hosts[:1]
    exits = Counter(host for host, following in zip(hosts, following_hosts, strict=True) if host != following)
    most_exits = max(exits.values(), default=0)
    if launch.collectives == "nccl":  # NCCL orders its rings by host, whatever the order of the ranks.
        most_exits = min(1, most_exits)
    return most_exits * ring_share(len(hosts)) * gradient_bytes


def expected_range(launch: Launch, gradient_bytes: float) -> ByteRange:
    """The least and the most that the busiest host sends in a step, by whatever algorithm the library may choose."""
    ring_bytes = expected_bytes_per_step(launch, gradient_bytes)
    if not ring_bytes > 0 or not _may_be_tree(launch):
        return ByteRange(ring_bytes, ring_bytes)
    most_bytes = max(ring_bytes, _MOST_TREE_COPIES * gradient_bytes)
    if gradient_bytes <= _SMALL_GRADIENT_BYTES:
        most_bytes *= 2
    return ByteRange(gradient_bytes, most_bytes)


def gradient_bytes_of(run: Run, timed: TimedSteps) -> float:
    """The gradients' size in a mean step as recorded, or else a float32 for each parameter, or else NaN."""
    steps = timed.chief if round_steps(timed.launch) > 1 else run[tables.STEPS]
    recorded_bytes = steps["exchanged_bytes"][steps["launch"] == steps["launch"].max()].mean()
    if not math.isnan(recorded_bytes):
        return float(recorded_bytes)
    return FLOAT32_BYTES * (run.last.parameters or math.nan)


def needed_bytes_per_s(run: Run, timed: TimedSteps) -> float:
    """The mean rate at which the busiest host must send to keep up with the steps. NaN if that is not known."""
    if not timed.mean_s:
        return math.nan
    return expected_bytes_per_step(timed.launch, gradient_bytes_of(run, timed)) / timed.mean_s


def network(run: Run, timed: TimedSteps, links: dict[str, Link]) -> Network:
    """The run's exchange, as expected and as measured."""
    launch = timed.launch
    hosts = []
    if links and may_span_hosts(timed):
        hosts = [_host_traffic(timed, host.name, links.get(host.name)) for host in launch.hosts]
    busiest = _busiest(hosts)
    traffic = busiest or HostTraffic(host="")

    gradient_bytes = gradient_bytes_of(run, timed)
    expected_bytes = expected_bytes_per_step(launch, gradient_bytes)
    exchange_s = mean_of(timed.exchange_s)
    transfer_s = mean_of(timed.transfer_s)
    sending_s = transfer_s - meeting_s(timed.exchange_s, timed.only_meets)
    job_bytes = traffic.own_bytes_per_step or traffic.sent_bytes_per_step
    expected = expected_range(launch, gradient_bytes)
    if job_bytes and job_bytes < FEWEST_GRADIENT_SHARE * expected_bytes:
        job_bytes = None  # That is the ranks' coordination, and the gradients go a way that was not sampled.
    step_s = timed.mean_s or math.nan
    added_s = step_s - (launch.stated.baseline_step_s or math.nan)
    return Network(
        gradient_bytes=gradient_bytes if math.isfinite(gradient_bytes) else None,
        gradient_bytes_assumed=bool(run[tables.STEPS]["exchanged_bytes"].isna().all()),
        expected_bytes_per_step=known(expected_bytes),
        least_bytes_per_step=known(expected.least),
        most_bytes_per_step=known(expected.most),
        measured_bytes_per_step=traffic.sent_bytes_per_step,
        needed_bytes_per_s=known(needed_bytes_per_s(run, timed)),
        least_needed_bytes_per_s=known(expected.least / step_s),
        most_needed_bytes_per_s=known(expected.most / step_s),
        host=busiest.host if busiest else None,
        interface=traffic.interface,
        advertised_bits_per_s=traffic.advertised_bits_per_s,
        usable_bits_per_s=links[busiest.host].usable_bits_per_s if busiest else None,
        stated_bits_per_s=launch.stated.link_bits_per_s,
        benchmarked_bytes_per_s=launch.allreduce_bytes_per_s,
        added_by_hosts_s=known(added_s),
        added_by_hosts_share=known(added_s / step_s),
        faster_interface=_faster_interface(launch, traffic),
        idle_fabric_bits_per_s=_idle_fabric_bits_per_s(launch, traffic, has_the_gradients=bool(job_bytes)),
        exchange_s=known(exchange_s),
        hidden_exchange_s=known(transfer_s - exchange_s),
        exchange_bytes_per_s=known(job_bytes / sending_s) if job_bytes and sending_s > 0 else None,
        rate_is_lower_bound=transfer_s > exchange_s and any(rank.device == "gpu" for rank in launch.ranks),
        allreduce_s=known_mean(timed.chief["allreduce_s"].to_numpy()),
        allreduce_latency_s=launch.allreduce_latency_s,
        reconciliation=_reconciliation(launch, expected, traffic),
        foreign_bytes_per_step=_foreign_bytes_per_step(launch, expected, traffic),
        hosts=hosts,
        correlation=correlation(timed, links[busiest.host].samples) if busiest else None,
    )


def _busiest(hosts: list[HostTraffic]) -> HostTraffic | None:
    measured = [host for host in hosts if host.mean_bytes_per_s is not None]
    return max(measured, key=lambda host: host.mean_bytes_per_s or 0.0, default=None)


def _host_traffic(timed: TimedSteps, host: str, link: Link | None) -> HostTraffic:
    if link is None:
        return HostTraffic(host)
    mean_bytes_per_s = known(timed.rate(link.samples, "sent_bytes"))
    by_period = sample_rates(link.samples, "sent_bytes", timed.launch.period_s)
    rates = by_period["rate"].to_numpy()[timed.covers(by_period["time_s"].to_numpy())]

    peak_bytes_per_s = known_max(rates)
    if peak_bytes_per_s is not None and mean_bytes_per_s is not None:
        # In a short run, every sample also covers time outside the steps.
        peak_bytes_per_s = max(peak_bytes_per_s, mean_bytes_per_s)

    ranks_bytes = known_mean(link.own_bytes(timed)) or None
    retransmitted_share = None
    if ranks_bytes:
        resent_bytes_per_s = _PACKET_BYTES * (timed.rate(link.connections, "retransmissions") or 0)
        retransmitted_share = known(resent_bytes_per_s * timed.mean_s / ranks_bytes)
    return HostTraffic(
        host=host,
        interface=link.name,
        advertised_bits_per_s=link.advertised_bits_per_s,
        mean_bytes_per_s=mean_bytes_per_s,
        peak_bytes_per_s=peak_bytes_per_s,
        sent_bytes_per_step=None if mean_bytes_per_s is None else known(mean_bytes_per_s * timed.mean_s),
        own_bytes_per_step=ranks_bytes,
        retransmitted_share=retransmitted_share,
        active_bytes_per_s=_active_rate(rates),
    )


def _active_rate(rates: np.ndarray) -> float | None:
    """The mean without the quiet start and end of a capture, or None if little is left of it."""
    active_places = np.flatnonzero(rates > _QUIET_SHARE_OF_PEAK * (known_max(rates) or 0.0))
    if len(active_places) < _LEAST_ACTIVE_SAMPLES:
        return None
    active = rates[active_places[0] : active_places[-1] + 1]
    if len(active) < _LEAST_ACTIVE_SHARE * len(rates):
        return None
    return known_mean(active)


def _may_be_tree(launch: Launch) -> bool:
    """Whether the library is NCCL, or is not known and may be."""
    if launch.collectives is None:
        return not any(rank.device == "cpu" for rank in launch.ranks)
    return launch.collectives == "nccl"


def _foreign_bytes_per_step(launch: Launch, expected: ByteRange, traffic: HostTraffic) -> float | None:
    """What other programs sent on the interface, or None unless that is clearly more than nothing."""
    if traffic.sent_bytes_per_step is None or not expected.most > 0:
        return None
    job_bytes = traffic.own_bytes_per_step
    # Only a ring's bytes are known well enough to call the rest another program's.
    if job_bytes is None and launch.collectives != "mpi" and not _may_be_tree(launch):
        job_bytes = expected.most
    if job_bytes is None or traffic.sent_bytes_per_step <= (1 + _BYTES_TOLERANCE) * job_bytes:
        return None
    return traffic.sent_bytes_per_step - job_bytes


def _reconciliation(launch: Launch, expected: ByteRange, traffic: HostTraffic) -> Reconciliation | None:
    sent_bytes = traffic.sent_bytes_per_step
    if sent_bytes is None or not expected.most > 0:
        return None
    if _foreign_bytes_per_step(launch, expected, traffic) is not None:
        return Reconciliation.FOREIGN_TRAFFIC
    if sent_bytes > (1 + _BYTES_TOLERANCE) * expected.most:
        return Reconciliation.OTHER_ALGORITHM
    if sent_bytes >= (1 - _BYTES_TOLERANCE) * expected.least:
        return Reconciliation.MATCHES
    # No algorithm of MPI's gets by with less than one copy of the gradients, and a ring sends under two.
    if launch.collectives == "mpi" and sent_bytes >= expected.least / 2:
        return Reconciliation.OTHER_ALGORITHM
    return Reconciliation.OTHER_PATH


def _idle_fabric_bits_per_s(launch: Launch, in_use: HostTraffic, has_the_gradients: bool) -> float | None:
    is_by_tcp = launch.transport == "tcp" or (has_the_gradients and in_use.interface != FABRIC)
    if launch.collectives != "nccl" or launch.transport == "rdma" or not is_by_tcp or len(launch.hosts) == 1:
        return None
    # How many of a host's ports NCCL would take is not known, so only the fastest counts.
    bits_per_s = min(max(port_rates(host).values(), default=0.0) for host in launch.hosts)
    if not bits_per_s or bits_per_s < (in_use.advertised_bits_per_s or 0):
        return None
    return bits_per_s


def _faster_interface(launch: Launch, in_use: HostTraffic) -> FasterInterface | None:
    if not in_use.advertised_bits_per_s or in_use.interface == FABRIC:
        return None
    rates_by_host = []
    for host in launch.hosts:
        rates_by_host.append({link.name: link.advertised_bits_per_s or 0.0 for link in host.links})
    candidates = []
    for name in rates_by_host[0]:
        if not is_local(name) and ":" not in name:
            slowest_bits_per_s = min(rates.get(name, 0.0) for rates in rates_by_host)
            candidates.append((slowest_bits_per_s, name))
    bits_per_s, name = max(candidates, default=(0.0, ""))
    if bits_per_s < 2 * in_use.advertised_bits_per_s:
        return None
    return FasterInterface(name, bits_per_s)
