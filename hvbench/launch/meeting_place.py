"""Over which interface and address the ranks on each host of a job can be reached."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from hvbench.errors import UserError
from hvbench.launch.host_connection import HostConnection
from hvbench.launch.ssh import interface_by_address, interface_towards, is_local

LOOPBACK = "127.0.0.1"
# sshd begins to refuse callers when ten are logging in at once.
_HOSTS_ASKED_AT_ONCE = 8


@dataclass(frozen=True)
class Endpoint:
    interface: str
    address: str
    free_port: int


@dataclass(frozen=True)
class MeetingPlace:
    launcher_address: str
    """The address at which all hosts reach this one."""
    endpoints: dict[str, Endpoint]
    """By the name of the host."""


def endpoint_here(interface: str | None, peer: str) -> Endpoint:
    """This host's end of the named interface, or else of the one that leads to `peer`."""
    interface = interface or interface_towards(peer)
    if interface is None:
        raise UserError(f"No route leads to {peer}. Check the name, or give the sweep an `interface`.")
    addresses = [address for address, name in interface_by_address().items() if name == interface]
    if not addresses:
        names = ", ".join(sorted(set(interface_by_address().values())))
        raise UserError(f"There is no interface {interface} with an IPv4 address. These have one: {names}.")
    with socket.socket() as unused_socket:
        unused_socket.bind(("", 0))
        return Endpoint(interface, addresses[0], free_port=unused_socket.getsockname()[1])


def meeting_place_of(hosts: list[str], interface: str | None) -> MeetingPlace:
    """Asks each host, since their interfaces may have different names. Ranks that share one host use loopback."""
    remote_hosts = [host for host in hosts if not is_local(host)]
    if not remote_hosts:
        return MeetingPlace(LOOPBACK, dict.fromkeys(hosts, endpoint_here(None, LOOPBACK)))
    here = endpoint_here(interface, remote_hosts[0])

    def endpoint_of(host: str) -> Endpoint:
        if host not in remote_hosts:
            return here
        with HostConnection(host) as connection:
            if len(hosts) == 1:
                return connection.call(endpoint_here, None, LOOPBACK)
            return connection.call(endpoint_here, interface, here.address)

    with ThreadPoolExecutor(_HOSTS_ASKED_AT_ONCE) as pool:
        return MeetingPlace(here.address, dict(zip(hosts, pool.map(endpoint_of, hosts), strict=True)))
