"""Starting ranks under Gloo. Horovod's own way writes the whole environment into their command lines."""

import contextlib
import re
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any

from horovod.runner import gloo_run
from horovod.runner.common.util.env import is_exportable
from horovod.runner.common.util.hosts import get_host_assignments, parse_hosts
from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer
from horovod.runner.util.network import filter_local_addresses
from horovod.runner.util.remote import get_remote_command

from hvbench.errors import UserError
from hvbench.launch import keeper
from hvbench.launch.commands import python_module
from hvbench.launch.loopback import loopback_variables
from hvbench.launch.processes import shell_status
from hvbench.launch.signals import StopSignals, stop_signals_blocked
from hvbench.terminal import shell_words

_POLL_S = 0.05
# After one rank has failed, the others have this long to finish a save and say what happened.
_GRACE_S = 15.0
# Horovod's ranks listen only on the interface that they are given. The servers of TensorFlow and PyTorch do not.
_BASELINES_MODULE = "hvbench.baselines"
_NEEDED_TO_START_PYTHON = re.compile(r"PYTHON[A-Z]*|LD_LIBRARY_PATH")


class _Rank:
    """The launcher's end of one rank's keeper."""

    def __init__(self, number: int, spec: keeper.RankSpec, remote_host: str | None, settings: Any) -> None:
        self.number = number
        command = python_module(keeper.__name__)
        first_lines = [spec.as_line()]
        if remote_host:
            command = _over_ssh(command, remote_host, settings)
            first_lines.insert(0, _python_exports(spec.variables))
        # ssh, or srun in its place, must outlive a signal to the whole job until the rank has saved.
        with stop_signals_blocked():
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
            )
        self._copiers = [
            threading.Thread(target=self._copy, args=(self.process.stdout, "stdout"), daemon=True),
            threading.Thread(target=self._copy, args=(self.process.stderr, "stderr"), daemon=True),
        ]
        for copier in self._copiers:
            copier.start()
        self.tell("\n".join(first_lines))

    def tell(self, line: str) -> None:
        """Sends the keeper a line. A keeper that has ended misses nothing."""
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(line.encode(errors="surrogateescape") + b"\n")
            self.process.stdin.flush()

    def _copy(self, source: IO[bytes], stream_name: str) -> None:
        stream = getattr(sys, stream_name)
        for line in source:
            text = line.decode(errors="replace").removesuffix("\n")
            stream.write(f"[{self.number}]<{stream_name}>:{text}\n")
            stream.flush()

    def close(self) -> None:
        """Kills the rank if it still runs, and shows the rest of its output."""
        self.tell(keeper.KILL)
        try:
            self.process.wait(2)
        except subprocess.TimeoutExpired:  # Its host does not answer.
            self.process.kill()
        for copier in self._copiers:
            copier.join(2)


def _over_ssh(command: list[str], host: str, settings: Any) -> list[str]:
    """The ssh command that runs `command` on a host, after it has evaluated the first line of its input."""
    script = f'read -r exports; eval "$exports"; exec {shell_words(*command)}'
    remote_line = shlex.quote(shell_words("exec", "sh", "-c", script))
    return shlex.split(get_remote_command(remote_line, host, settings.ssh_port, settings.ssh_identity_file))


def _python_exports(variables: dict[str, str]) -> str:
    """One line of shell, which sets what another host needs before the keeper can read the rest."""
    assignments = []
    for name, value in variables.items():
        if _NEEDED_TO_START_PYTHON.fullmatch(name) and "\n" not in value:
            assignments.append(f"{name}={value}")
    return shell_words("export", *assignments)


def run_gloo(
    settings: Any, interfaces: set[str], environment: dict[str, str], address: str, command: list[str]
) -> None:
    """Stands in for Horovod's `gloo_run`. On one host, Horovod chooses loopback as the interface and the address."""
    if settings.output_filename or settings.prefix_output_with_timestamp:
        raise UserError("--output-filename and --prefix-output-with-timestamp need horovodrun itself.")
    slots = get_host_assignments(parse_hosts(settings.hosts), settings.num_proc)
    remote_hosts = filter_local_addresses(sorted({slot.hostname for slot in slots}))
    rendezvous = RendezvousHTTPServer((address, 0), RendezvousHandler, settings.verbose)
    rendezvous.init(slots)
    threading.Thread(target=rendezvous.serve_forever, daemon=True).start()

    shared = {name: value for name, value in environment.items() if is_exportable(name)}
    shared["PYTHONUNBUFFERED"] = "1"
    shared |= gloo_run.create_run_env_vars(address, interfaces, str(rendezvous.server_port))
    if not remote_hosts and _BASELINES_MODULE in command:
        shared |= loopback_variables(environment)

    with StopSignals() as stop, contextlib.ExitStack() as held:
        ranks = []
        for slot in slots:
            spec = keeper.RankSpec(command, shared | gloo_run.create_slot_env_vars(slot), str(Path.cwd()))
            remote_host = slot.hostname if slot.hostname in remote_hosts else None
            rank = _Rank(slot.rank, spec, remote_host, settings)
            held.callback(rank.close)
            ranks.append(rank)
        failed = _supervise(ranks, stop)
    if failed:
        status = shell_status(failed.process.returncode)
        sys.exit(f"The job failed. The first rank to end was:\nProcess name: {failed.number}\nExit code: {status}")
    if stop.is_insistent:
        sys.exit("The job was ended at once.")


def _supervise(ranks: list[_Rank], stop: StopSignals) -> _Rank | None:
    """Waits until the ranks have ended or must be killed. Returns the first one that failed."""
    failed = None
    deadline_s = float("inf")
    has_asked = False
    while time.monotonic() < deadline_s and not stop.is_insistent:
        statuses = [rank.process.poll() for rank in ranks]
        failures = [rank for rank in ranks if rank.process.returncode]
        if failed is None and failures:
            failed = failures[0]
            deadline_s = time.monotonic() + _GRACE_S
        if None not in statuses:
            break
        if (failed or stop.received) and not has_asked:
            has_asked = True
            for rank in ranks:
                rank.tell(keeper.STOP)
        time.sleep(_POLL_S)
    return failed
