"""Runs whose rank 0 is on a host that does not share the sweep's directory, so that their records lie there."""

import contextlib
import subprocess

from hvbench.errors import UserError
from hvbench.launch.host_connection import HostConnection
from hvbench.launch.ssh import on_host
from hvbench.rundir.layout import RunDirectory
from hvbench.sweeps.host_questions import has_checkpoint
from hvbench.sweeps.run_records import is_complete

_FETCH_TIMEOUT_S = 600


def fetch_records(host: str, folder: RunDirectory) -> None:
    """Copies a run directory from a host to the same path here, without its checkpoints."""
    parent = str(folder.path.parent)
    name = folder.path.name
    pack = on_host(host, ["tar", "-C", parent, "-cf", "-", "--exclude=checkpoints", name])
    unpack = ["tar", "-C", parent, "-xf", "-", "--no-same-owner", name]
    with subprocess.Popen(pack, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as packer:
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(unpack, stdin=packer.stdout, capture_output=True, timeout=_FETCH_TIMEOUT_S)
        packer.kill()


def can_continue_on(host: str, folder: RunDirectory) -> bool:
    """Whether a run whose records were fetched from a host is unfinished, and has a checkpoint there."""
    if is_complete(folder) or not folder.manifest.exists():
        return False
    try:
        with HostConnection(host) as connection:
            return connection.call(has_checkpoint, str(folder.path))
    except UserError:
        return False
