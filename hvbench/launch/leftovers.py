"""Ending what a job has left behind on other hosts, as a launcher that is killed does."""

import contextlib
from collections.abc import Iterable

from hvbench.errors import UserError
from hvbench.launch.host_connection import HostConnection
from hvbench.launch.processes import kill_processes_of_job
from hvbench.launch.ssh import is_local


def kill_on_other_hosts(hosts: Iterable[str], token: str) -> None:
    """Kills the processes that have a job's token. A host that cannot be reached is passed over."""
    for host in hosts:
        if not is_local(host):
            with contextlib.suppress(UserError), HostConnection(host) as connection:
                connection.call(kill_processes_of_job, token)
