"""For each host, the interface that carries its gradients, and when bytes queued for it."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.measures.counters import mean_rate
from hvbench.analysis.measures.fabric import fabric_in_use
from hvbench.analysis.measures.steps import TimedSteps
from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts
from hvbench.rundir.reader import Run
from hvbench.rundir.samples import SampleArrays

FABRIC = "infiniband"
"""The name under which the RDMA ports that a job uses count as one interface."""

# Less than this is the ranks' coordination, or a last packet that is not yet acknowledged.
_MIN_QUEUE_BYTES = 65_536
# Bytes on their way are no queue. A long path holds one round trip's worth.
_ROUND_TRIPS_IN_FLIGHT = 3
# The ranks' connections carry the gradients if they send at least this share of the expected bytes.
_LEAST_GRADIENT_SHARE = 0.25
# As Linux, AIX and the BSDs, and Windows name it, with or without an alias.
_LOOPBACK = re.compile(r"lo\d*(?::\w+)?|.*loopback.*", re.IGNORECASE)
# Bridges and tunnels. Their traffic stays on the host, or leaves it through another interface.
_VIRTUAL = ("docker", "br-", "virbr", "veth", "vmnet", "vboxnet", "lxc", "cni", "cali", "flannel", "tun", "tap")

_SamplesByName = dict[str, SampleArrays]


@dataclass(frozen=True)
class Link:
    """The interface through which one host sends its gradients."""

    host: str
    name: str
    advertised_bits_per_s: float | None
    usable_bits_per_s: float | None
    """The same, unless several ports share the bytes unevenly. Then it is their rate when the busiest is full."""
    samples: SampleArrays
    connections: SampleArrays
    """Samples of the ranks' connections on this interface. Empty if the gradients go by RDMA, or there are none."""

    def own_bytes(self, timed: TimedSteps) -> np.ndarray:
        """What the ranks' connections sent in each step, without other programs' traffic."""
        return timed.increase_until_next_step(self.connections, "sent_bytes")

    def queued_s(self, timed: TimedSteps) -> np.ndarray:
        """For each step, how long the ranks' bytes stood in line for the link, and not for a slow receiver."""
        sent_bytes = self.own_bytes(timed)
        transfer_s = np.nansum(timed.transfer_s[~np.isnan(sent_bytes)])
        bytes_per_s = np.nansum(sent_bytes) / transfer_s if transfer_s else 0.0
        in_flight_bytes = bytes_per_s * np.nan_to_num(self.connections["round_trip_s"])
        least_queue_bytes = np.maximum(_MIN_QUEUE_BYTES, _ROUND_TRIPS_IN_FLIGHT * in_flight_bytes)
        is_queued = self.connections["queued_bytes"] > least_queue_bytes
        waited_for_receiver_s = timed.increase_per_step(self.connections, "receiver_limited_s")
        return timed.seconds_per_step(self.connections, is_queued) - waited_for_receiver_s


def is_local(interface: str) -> bool:
    """Whether an interface is not the host's way to the network, whatever speed it advertises."""
    return bool(_LOOPBACK.fullmatch(interface)) or interface.startswith(_VIRTUAL)


def may_span_hosts(timed: TimedSteps) -> bool:
    """Whether gradients may leave a host. A host that was only sampled may be one of a job's many."""
    return len(timed.launch.hosts) > 1 or not timed.shares_clock


def gradient_links(run: Run, timed: TimedSteps, expected_bytes_per_s: float = 0.0) -> dict[str, Link]:
    """Each sampled host's link, by the host's name. It is one interface, because a sum would count bonds twice."""
    interfaces = _by_host_and_name(run, tables.NICS)
    ports = _by_host_and_name(run, tables.INFINIBAND)
    connections = _by_host_and_name(run, tables.CONNECTIONS)
    no_connections = SampleArrays(run[tables.CONNECTIONS].iloc[:0])

    links = {}
    for host in timed.launch.hosts:
        candidates = _candidates(timed, interfaces[host.name])
        if ports[host.name]:
            port_rates = {name: _sent_bytes_per_s(timed, samples) for name, samples in ports[host.name].items()}
            fabric = fabric_in_use(host, ports[host.name], port_rates)
            candidates[FABRIC] = fabric.samples
        if not candidates:
            continue
        ranks_bytes_per_s, name = _busiest(timed, connections[host.name])
        if name in candidates and ranks_bytes_per_s > _LEAST_GRADIENT_SHARE * expected_bytes_per_s:
            ranks_connections = connections[host.name][name]
        else:
            _, name = _busiest(timed, _outward_if_any(timed, candidates))
            ranks_connections = no_connections
        advertised_bits_per_s = usable_bits_per_s = _advertised_bits_per_s(host, name)
        if name == FABRIC and ports[host.name]:
            advertised_bits_per_s = fabric.advertised_bits_per_s
            usable_bits_per_s = fabric.usable_bits_per_s
        links[host.name] = Link(
            host=host.name,
            name=name,
            advertised_bits_per_s=advertised_bits_per_s,
            usable_bits_per_s=usable_bits_per_s,
            samples=candidates[name],
            connections=ranks_connections,
        )
    return links


def _by_host_and_name(run: Run, table: tables.Table) -> defaultdict[str, _SamplesByName]:
    by_host: defaultdict[str, _SamplesByName] = defaultdict(dict)
    for (host, name), samples in run.arrays_by_device(table).items():
        by_host[host][str(name)] = samples
    return by_host


def _candidates(timed: TimedSteps, interfaces: _SamplesByName) -> _SamplesByName:
    """A host's interfaces that could carry gradients."""
    if not may_span_hosts(timed):
        return dict(interfaces)
    return {name: samples for name, samples in interfaces.items() if not _LOOPBACK.fullmatch(name)}


def _outward_if_any(timed: TimedSteps, interfaces: _SamplesByName) -> _SamplesByName:
    if not may_span_hosts(timed):
        return interfaces
    outward = {name: samples for name, samples in interfaces.items() if not is_local(name)}
    return outward or interfaces


def _busiest(timed: TimedSteps, by_name: _SamplesByName) -> tuple[float, str]:
    """The highest rate of sending in bytes a second, and the interface's name."""
    return max(((_sent_bytes_per_s(timed, samples), name) for name, samples in by_name.items()), default=(0.0, ""))


def _sent_bytes_per_s(timed: TimedSteps, samples: SampleArrays) -> float:
    rate = timed.rate(samples, "sent_bytes")
    if rate is None:  # No timed step was sampled, as during start-up.
        rate = mean_rate(samples, "sent_bytes")
    return rate or 0.0


def _advertised_bits_per_s(host: HostFacts, name: str) -> float | None:
    for link in host.links:
        if link.name == name:
            return link.advertised_bits_per_s or None
    return None
