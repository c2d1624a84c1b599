"""What a baseline learns from `horovodrun --gloo`, which serves as the launcher for all of them."""

import contextlib
import http.client
import os
import socket
import time
from http import HTTPStatus

import psutil

from hvbench.errors import UserError
from hvbench.probe.identity import launched_as

_WAIT_S = 600.0
_PAUSE_S = 0.05


def place_on_host() -> tuple[int, int]:
    """This rank's number among those of its host, and how many those are."""
    return int(os.environ.get("HOROVOD_LOCAL_RANK", 0)), int(os.environ.get("HOROVOD_LOCAL_SIZE", 1))


def interface() -> str:
    return os.environ.get("HOROVOD_GLOO_IFACE", "lo")


def addresses() -> list[str]:
    """A free HOST:PORT of every rank. Collective."""
    rank, ranks = launched_as()
    host = next(entry.address for entry in psutil.net_if_addrs()[interface()] if entry.family == socket.AF_INET)
    # Held until all have theirs, or two ranks of a host could get the same port.
    with socket.socket() as reserved:
        reserved.bind((host, 0))
        address = f"{host}:{reserved.getsockname()[1]}"
        if ranks == 1:
            return [address]
        _ask_launcher("PUT", f"address-{rank}", address)
        return [_ask_launcher("GET", f"address-{other}") for other in range(ranks)]


def _ask_launcher(method: str, key: str, value: str | None = None) -> str:
    """Puts or gets a value in the launcher's store. A `GET` waits until some rank has put it there."""
    if "HOROVOD_GLOO_RENDEZVOUS_ADDR" not in os.environ:
        raise UserError("Start a baseline with horovodrun --gloo: its ranks find each other through that launcher.")
    host = os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"]
    port = int(os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"])
    deadline_s = time.monotonic() + _WAIT_S
    while time.monotonic() < deadline_s:
        with contextlib.closing(http.client.HTTPConnection(host, port, timeout=_WAIT_S)) as connection:
            connection.request(method, f"/hvbench/{key}", value)
            answer = connection.getresponse()
            if answer.status == HTTPStatus.OK:
                return answer.read().decode()
        time.sleep(_PAUSE_S)
    raise UserError(f"The launcher had no {key} within {_WAIT_S:.0f} s: that rank did not start.")
