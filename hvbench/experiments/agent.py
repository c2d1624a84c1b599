"""What `remote.Agent` can ask of a host. Each request and each answer is a line of JSON."""

import contextlib
import json
import os
import shutil
import socket
import sys
import time
from pathlib import Path
from typing import Any

import psutil

from hvbench.errors import UserError, explain
from hvbench.experiments.remote import ANSWER_MARK, own_addresses
from hvbench.hardware import usable_cores
from hvbench.install.probe import probe
from hvbench.install.status import require_matching_horovod
from hvbench.install.toolchain import gpu_names, software_versions

RUN_TOKEN_VARIABLE = "HVBENCH_RUN_TOKEN"
_CHUNK_BYTES, _PATIENCE_S, _MAX_FILES = 1 << 20, 15.0, 100_000


def end_processes(token: str) -> None:
    """Those of one run of a sweep. horovodrun leaves ranks on other hosts behind, and a frozen one anywhere."""
    own = [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(RUN_TOKEN_VARIABLE) == token]
    for process in own:
        with contextlib.suppress(psutil.Error):
            process.kill()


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
    own = (end_processes, resources, folder, file_sizes, send, receiver.listen, receiver.receive, own_addresses)
    functions: dict[str, Any] = {
        f.__name__: f for f in (*own, probe, software_versions, require_matching_horovod, time.time)
    }
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            answer = [functions[name](*arguments), None]
        except (UserError, OSError) as error:
            answer = [None, explain(error)]
        print(ANSWER_MARK + json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
