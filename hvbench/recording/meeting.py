"""How the ranks learn where the collector listens, and the launch's secret: through their framework, at the start.

Nothing else on the link needs a framework. Whoever can give each process an `Invitation` can replace this module.
"""

import dataclasses
import os
import socket

import psutil

from hvbench.monitors.link.handshake import LOOPBACK, Invitation, random_text
from hvbench.recording.rank_group import RankGroup

_MOST_ADDRESSES = 5


def listen(group: RankGroup) -> tuple[socket.socket, Invitation]:
    """Opens the link's port on rank 0's host: on loopback alone, unless the job has other hosts."""
    # One host may go by several names in -H.
    is_one_host = len(group.host_names) == 1 or os.environ.get("HOROVOD_GLOO_IFACE") == "lo"
    addresses = [LOOPBACK] if is_one_host else addresses_of_this_host()
    listener = socket.create_server((LOOPBACK if is_one_host else "", 0), backlog=socket.SOMAXCONN)
    return listener, Invitation(addresses, listener.getsockname()[1], random_text())


def share_invitation(group: RankGroup, of_chief: Invitation | None) -> Invitation | None:
    """Gives every rank the invitation that rank 0 has, with the addresses that suit its host. Collective."""
    invitation = group.all_gather(of_chief)[0]
    if invitation is None:
        return None
    if group.host == 0 or invitation.addresses == [LOOPBACK]:
        return dataclasses.replace(invitation, addresses=[LOOPBACK])
    # An address that the job already talks to is reachable, and shares the fate of the job's own connections.
    in_use = {connection.raddr.ip for connection in psutil.Process().net_connections("tcp4") if connection.raddr}
    addresses = [address for address in invitation.addresses if address in in_use]
    if not addresses:
        addresses = [network_name(group.host_names[0]), *invitation.addresses]
    return dataclasses.replace(invitation, addresses=addresses[:_MOST_ADDRESSES])


def network_name(host_name: str) -> str:
    """The name without the number that tells hosts of the same name apart."""
    return host_name.partition("#")[0]


def addresses_of_this_host() -> list[str]:
    """Its IPv4 addresses, apart from loopback."""
    addresses = []
    for entries in psutil.net_if_addrs().values():
        addresses += [entry.address for entry in entries if entry.family == socket.AF_INET]
    return [address for address in addresses if address != LOOPBACK]
