"""The checks between a cluster's hosts: their clocks, their common interface and the rates of their links."""

import functools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from hvbench import units
from hvbench.doctor.check import Check
from hvbench.doctor.host_questions import read_clock_s
from hvbench.doctor.hosts import Connections, ask_all
from hvbench.doctor.link_rate import measure_bytes_per_s
from hvbench.errors import UserError
from hvbench.launch.ssh import interface_by_address
from hvbench.monitors.link.clock import measure_offset

_LARGE_OFFSET_S = 1.0
_SLOW_LINK_SHARE = 0.7


def clock_check(connections: Connections) -> Check:
    """Compares the clock of each other host with that of the first."""
    clocks = {}
    for host, connection in connections.items():
        clocks[host] = measure_offset(functools.partial(connection.call, read_clock_s))
    first_host, *other_hosts = clocks

    readings = []
    are_far_apart = False
    for host in other_hosts:
        offset_s = clocks[host].offset_s - clocks[first_host].offset_s
        error_s = clocks[host].error_s + clocks[first_host].error_s
        readings.append(f"{host} {1000 * offset_s:+,.1f} ± {1000 * error_s:.1f} ms")
        if abs(offset_s) - error_s >= _LARGE_OFFSET_S:
            are_far_apart = True

    detail = f"against {first_host}: {', '.join(readings)}"
    if are_far_apart:
        advice = "hvbench corrects its own records, but other logs will not line up. Run NTP or chrony."
        return Check("Clocks", "warning", f"{detail}. {advice}")
    return Check("Clocks", "ok", detail)


@dataclass(frozen=True)
class Interface:
    """An interface that has the same name on all hosts, and a different address on each."""

    name: str
    address_by_host: dict[str, str]


def usable_interfaces(connections: Connections) -> dict[str, Interface]:
    """The interfaces over which all hosts can talk, by name."""
    interfaces: dict[str, Interface] = {}
    for host, name_by_address in ask_all(connections, interface_by_address).items():
        for address, name in name_by_address.items():
            interface = interfaces.setdefault(name, Interface(name, {}))
            interface.address_by_host[host] = address

    usable = {}
    for name in sorted(interfaces):
        # Loopback and container bridges have the same address everywhere.
        distinct_addresses = set(interfaces[name].address_by_host.values())
        if len(distinct_addresses) == len(connections):
            usable[name] = interfaces[name]
    return usable


def interface_check(name: str | None, usable: dict[str, Interface]) -> Check:
    """Whether the job can use this interface. `name` is None if no interface leads to the hosts."""
    if name is None or name not in usable:
        advice = f"Try --interface {' or '.join(usable)}." if usable else "Gloo needs one name on all hosts."
        return Check("Interface", "problem", f"{name or 'the route'} has no address of its own on every host. {advice}")
    addresses = ", ".join(f"{address} on {host}" for host, address in usable[name].address_by_host.items())
    detail = f"{name}: {addresses}"
    others = [other for other in usable if other != name]
    if others:
        detail += f". --interface tries {', '.join(others)}"
    return Check("Interface", "ok", detail)


def link_checks(connections: Connections, interface: Interface) -> Iterator[Check]:
    """Measures the link from each host to the next, around the ring in which an allreduce sends."""
    senders = list(connections)
    receivers = senders[1:] + senders[:1]
    rates = {}
    for sender, receiver in zip(senders, receivers, strict=True):
        name = f"Link from {sender} to {receiver}"
        address = interface.address_by_host[receiver]
        try:
            rates[name] = measure_bytes_per_s(connections[sender], connections[receiver], address)
        except UserError as error:
            yield Check(name, "problem", f"{error} Ranks connect on any port: open the firewall between the hosts.")
        else:
            yield Check(name, "ok", f"{units.bit_rate(rates[name])} in one TCP stream")
    if not rates:
        return
    usual_rate = statistics.median_high(rates.values())
    for name, rate in rates.items():
        if rate < _SLOW_LINK_SHARE * usual_rate:
            share = units.percent(rate / usual_rate)
            yield Check(name, "warning", f"{share} of the usual rate. The slowest sets the pace.")
