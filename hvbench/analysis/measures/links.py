"""For each host, the interface that carries its gradients, and when bytes queued for it."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hvbench.analysis.measures.steps import TimedSteps
from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts
from hvbench.rundir.reader import Run

FABRIC = "infiniband"
# Less than this is the ranks' coordination, or a last packet that is not yet acknowledged.
_MIN_QUEUE_BYTES = 65_536
# Bytes on their way are no queue. A long path holds one round trip's worth.
_ROUND_TRIPS_IN_FLIGHT = 3
_CARRIES_GRADIENTS = 0.25
# As Linux, AIX and the BSDs, and Windows name it, with or without an alias.
_LOOPBACK = re.compile(r"lo\d*(?::\w+)?|.*loopback.*", re.IGNORECASE)
# Bridges and tunnels. Their traffic stays on the host, or leaves it through another interface.
_VIRTUAL = ("docker", "br-", "virbr", "veth", "vmnet", "vboxnet", "lxc", "cni", "cali", "flannel", "tun", "tap")


@dataclass(frozen=True)
class Link:
    host: str
    name: str
    advertised_bits_per_s: float | None
    samples: pd.DataFrame
    connections: pd.DataFrame
    """The ranks' own, on this interface. Empty if the gradients go by RDMA, or connections were not sampled."""

    def own_bytes(self, timed: TimedSteps) -> np.ndarray:
        return timed.increase_until_next_step(self.connections, "sent_bytes")

    def queued_s(self, timed: TimedSteps) -> np.ndarray:
        """For each step, how long the ranks' bytes stood in line for the link, and not for a slow receiver."""
        own = self.connections
        sent = self.own_bytes(timed)
        transfer_s = np.nansum(timed.transfer_s[~np.isnan(sent)])
        in_flight_bytes = np.nansum(sent) / transfer_s * own["round_trip_s"].fillna(0) if transfer_s else 0.0
        queued = own["queued_bytes"] > np.maximum(_MIN_QUEUE_BYTES, _ROUND_TRIPS_IN_FLIGHT * in_flight_bytes)
        return timed.seconds_per_step(own, queued) - timed.increase_per_step(own, "receiver_limited_s")


def is_local(interface: str) -> bool:
    """Whether an interface is not the host's way to the network, whatever speed it advertises."""
    return bool(_LOOPBACK.fullmatch(interface)) or interface.startswith(_VIRTUAL)


def gradient_links(run: Run, timed: TimedSteps, expected_bytes_per_s: float = 0.0) -> dict[str, Link]:
    """By host. One interface each, because a sum would count bonds and bridges twice."""
    found = (_link_of(run, timed, host, expected_bytes_per_s) for host in timed.launch.hosts)
    return {link.host: link for link in found if link}


def _link_of(run: Run, timed: TimedSteps, host: HostFacts, expected_bytes_per_s: float) -> Link | None:
    def busiest(by_name: dict[str, pd.DataFrame]) -> tuple[float, str]:
        rates = ((timed.rate(samples, "sent_bytes") or 0.0, name) for name, samples in by_name.items())
        return max(rates, default=(0.0, ""))

    interfaces = _by_name(run, tables.NICS, host.name)
    connections = _by_name(run, tables.CONNECTIONS, host.name)
    if ports := _by_name(run, tables.INFINIBAND, host.name):  # One job stripes over all of them.
        together = pd.concat(ports.values()).groupby(["launch", "time_s"], as_index=False)
        interfaces[FABRIC] = together[["sent_bytes"]].sum(min_count=1)
    outward = {}
    if len(timed.launch.hosts) > 1 or not timed.on_one_clock:
        interfaces = {name: samples for name, samples in interfaces.items() if not _LOOPBACK.fullmatch(name)}
        outward = {name: samples for name, samples in interfaces.items() if not is_local(name)}
    if not interfaces:
        return None
    ranks_bytes_per_s, name = busiest(connections)
    if name in interfaces and ranks_bytes_per_s > _CARRIES_GRADIENTS * expected_bytes_per_s:
        ranks_connections = connections[name]
    else:
        _, name = busiest(outward or interfaces)
        ranks_connections = run[tables.CONNECTIONS].iloc[:0]
    facts = [link for link in host.links if link.name == name or (name == FABRIC and ":" in link.name)]
    advertised = sum(link.advertised_bits_per_s or 0 for link in facts) or None
    return Link(host.name, name, advertised, interfaces[name], ranks_connections)


def _by_name(run: Run, table: tables.Table, host: str) -> dict[str, pd.DataFrame]:
    return {str(name): samples for (there, name), samples in run.series(table).items() if there == host}
