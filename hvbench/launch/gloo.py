"""Starting ranks under Gloo. Horovod's own way writes the whole environment into their command lines."""

import functools
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from horovod.runner.common.util.hosts import get_host_assignments, parse_hosts
from horovod.runner.util.network import filter_local_addresses
from horovod.runner.util.remote import get_remote_command

from hvbench.errors import UserError
from hvbench.launch.keeper import RankSpec
from hvbench.launch.loopback import loopback_variables
from hvbench.launch.ranks import RankStart, run_ranks, variables_for_ranks
from hvbench.launch.rendezvous import Rendezvous, slots_of
from hvbench.terminal import shell_words

# Horovod's ranks listen only on the interface that they are given. The servers of TensorFlow and PyTorch do not.
_BASELINES_MODULE = "hvbench.baselines"


def run_gloo(
    settings: Any, interfaces: set[str], environment: dict[str, str], address: str, command: list[str]
) -> None:
    """Stands in for Horovod's `gloo_run`. On one host, Horovod chooses loopback as the interface and the address."""
    if settings.output_filename or settings.prefix_output_with_timestamp:
        raise UserError("--output-filename and --prefix-output-with-timestamp need horovodrun itself.")
    assigned = get_host_assignments(parse_hosts(settings.hosts), settings.num_proc)
    ranks_by_host = Counter(slot.hostname for slot in assigned)
    slots = slots_of(ranks_by_host)
    remote_hosts = filter_local_addresses(sorted(ranks_by_host))
    rendezvous = Rendezvous(address, slots)

    shared = variables_for_ranks(environment) | {"NCCL_SOCKET_IFNAME": ",".join(interfaces)}
    if not remote_hosts and _BASELINES_MODULE in command:
        shared |= loopback_variables(environment)

    starts = []
    for slot in slots:
        spec = RankSpec(command, shared | rendezvous.variables_for(slot, next(iter(interfaces))), str(Path.cwd()))
        remote_shell = functools.partial(_over_ssh, slot.host, settings) if slot.host in remote_hosts else None
        starts.append(RankStart(slot.rank, spec, remote_shell))
    failure = run_ranks(starts).failure
    if failure:
        sys.exit(failure)


def _over_ssh(host: str, settings: Any, words: list[str]) -> list[str]:
    """The command that gives words to a host's shell, with horovodrun's options for ssh."""
    remote_line = shlex.quote(shell_words(*words))
    return shlex.split(get_remote_command(remote_line, host, settings.ssh_port, settings.ssh_identity_file))
