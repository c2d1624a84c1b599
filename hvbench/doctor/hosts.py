"""The hosts that `doctor -H` can reach, and asking all of them at once."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from hvbench.errors import UserError
from hvbench.launch.host_connection import HostConnection

Value = TypeVar("Value")
Connections = dict[str, HostConnection]
"""The connection to each host, by the host's name, in the order of -H."""

_HOSTS_AT_ONCE = 32


def for_each_host(connections: Connections, work: Callable[[HostConnection], Value]) -> dict[str, Value]:
    """Does `work` with every connection at the same time, and returns the results by host."""
    with ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:
        results = pool.map(work, connections.values())
        return dict(zip(connections, results, strict=True))


def ask_all(connections: Connections, function: Callable[..., Value], *arguments: object) -> dict[str, Value]:
    """Calls a function on every host, and returns the answers by host."""
    return for_each_host(connections, lambda connection: connection.call(function, *arguments))


def refusals(connections: Connections, function: Callable[[], object]) -> dict[str, str]:
    """Calls a function on every host, and returns the error message of each host on which it fails."""

    def refusal(connection: HostConnection) -> str | None:
        try:
            connection.call(function)
        except UserError as error:
            return str(error)
        return None

    return {host: message for host, message in for_each_host(connections, refusal).items() if message}


def differences(value_by_host: Mapping[str, str]) -> str | None:
    """Which hosts have which value, as in `2.1 on a, b; 2.2 on c`. None if all have the same."""
    hosts_by_value = defaultdict(list)
    for host, value in value_by_host.items():
        hosts_by_value[value].append(host)
    if len(hosts_by_value) <= 1:
        return None
    return "; ".join(f"{value} on {', '.join(hosts)}" for value, hosts in hosts_by_value.items())
