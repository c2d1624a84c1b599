"""What `remote.Agent` can ask of a host. Each request and each answer is a line of JSON."""

import contextlib
import json
import os
import shutil
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from hvbench.doctor.local_checks import require_current_horovod
from hvbench.errors import UserError, explain
from hvbench.host.activity import ActivityMeter, with_workers
from hvbench.host.hardware import usable_cores
from hvbench.install.probe import probe
from hvbench.install.toolchain import gpu_names, software_versions
from hvbench.launch.ssh import ANSWER_MARK, own_addresses

RUN_TOKEN_VARIABLE = "HVBENCH_RUN_TOKEN"
_RANK_VARIABLES = {"HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}
_CHUNK_BYTES, _PATIENCE_S, _MAX_FILES = 1 << 20, 15.0, 100_000


def _processes_of_run(token: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(RUN_TOKEN_VARIABLE) == token:
                found.append(process)
    return found


def end_processes(token: str) -> None:
    """Those of one run of a sweep. A launcher that is killed leaves ranks behind, on any host."""
    for process in _processes_of_run(token):
        with contextlib.suppress(psutil.Error):
            process.kill()


def _ranks_of_run(token: str) -> list[psutil.Process]:
    """With their workers. Not the launchers, which poll, nor the sidecar, which samples while the ranks hang."""
    with_a_rank = {}
    for process in _processes_of_run(token):
        with contextlib.suppress(psutil.Error):
            if process.environ().keys() & _RANK_VARIABLES:
                with_a_rank[process] = process.ppid()
    pids = {process.pid for process in with_a_rank}
    ranks = [process for process, parent_pid in with_a_rank.items() if parent_pid not in pids]
    return [process for rank in ranks for process in with_workers(rank)]


class RankActivity:
    """Of one run of a sweep, on this host."""

    def __init__(self) -> None:
        self._meter: ActivityMeter | None = None

    def has_worked(self, token: str) -> bool:
        """Whether any of the run's ranks has worked since the last call."""
        if self._meter is None:
            self._meter = ActivityMeter(lambda: _ranks_of_run(token))
        return self._meter.has_worked()


def resources() -> dict[str, Any]:
    return {"cores": usable_cores(), "gpus": gpu_names(), "interfaces": sorted(set(own_addresses().values()))}


def folder(path: str) -> dict[str, Any]:
    existing = next(own for own in (Path(path), *Path(path).parents) if own.exists())
    return {
        "exists": Path(path).is_dir(),
        "writable": os.access(path, os.W_OK),
        "free_bytes": shutil.disk_usage(existing).free,
    }


def file_sizes(path: str) -> dict[str, int] | None:
    if not (root := Path(path)).exists():
        return None
    files = (file for _, file in zip(range(_MAX_FILES), root.rglob("*") if root.is_dir() else [root], strict=False))
    return {str(file.relative_to(root)): file.stat().st_size for file in files if file.is_file()}


class _Receiver:
    def listen(self, address: str) -> int:
        self._server = socket.create_server((address, 0))
        self._server.settimeout(_PATIENCE_S)
        return self._server.getsockname()[1]

    def receive(self, seconds: float) -> float:
        """Bytes per second, without the first quarter of the time, in which TCP finds its pace."""
        with self._server, self._server.accept()[0] as connection:
            connection.settimeout(_PATIENCE_S)
            buffer, started_s, total = bytearray(_CHUNK_BYTES), time.monotonic(), 0
            while time.monotonic() - started_s < seconds / 4:
                connection.recv_into(buffer)
            started_s = time.monotonic()
            while (taken_s := time.monotonic() - started_s) < 3 * seconds / 4:
                total += connection.recv_into(buffer)
            return total / taken_s


def send(address: str, port: int) -> None:
    """Until the receiver has had enough."""
    chunk = bytes(_CHUNK_BYTES)
    with socket.create_connection((address, port), _PATIENCE_S) as connection, contextlib.suppress(ConnectionError):
        while True:
            connection.sendall(chunk)


def _serve() -> None:
    receiver = _Receiver()
    offered: list[Callable[..., object]] = [
        end_processes,
        RankActivity().has_worked,
        resources,
        folder,
        file_sizes,
        send,
        receiver.listen,
        receiver.receive,
        own_addresses,
        probe,
        software_versions,
        require_current_horovod,
        time.time,
    ]
    functions = {function.__name__: function for function in offered}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            answer = [functions[name](*arguments), None]
        except (UserError, OSError) as error:
            answer = [None, explain(error)]
        print(ANSWER_MARK + json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
