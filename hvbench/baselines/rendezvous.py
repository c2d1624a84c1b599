"""What a peer learns from `horovodrun --gloo`, which serves as the launcher for all of them."""

import contextlib
import http.client
import os
import socket
import time
from http import HTTPStatus

import psutil

from hvbench.errors import UserError
from hvbench.launch.identity import launched_as

_WAIT_S, _PAUSE_S = 600.0, 0.05


def place_on_host() -> tuple[int, int]:
    """(local rank, local ranks)"""
    return int(os.environ.get("HOROVOD_LOCAL_RANK", 0)), int(os.environ.get("HOROVOD_LOCAL_SIZE", 1))


def interface() -> str:
    return os.environ.get("HOROVOD_GLOO_IFACE", "lo")


def addresses() -> list[str]:
    """A free HOST:PORT of every rank. Collective."""
    rank, ranks = launched_as()
    host = next(own.address for own in psutil.net_if_addrs()[interface()] if own.family == socket.AF_INET)
    # Held until all have theirs, or two ranks of a host could get the same port.
    with socket.socket() as reserved:
        reserved.bind((host, 0))
        own = f"{host}:{reserved.getsockname()[1]}"
        if ranks == 1:
            return [own]
        _ask_launcher("PUT", f"address-{rank}", own)
        return [_ask_launcher("GET", f"address-{other}") for other in range(ranks)]


def _ask_launcher(method: str, key: str, value: str | None = None) -> str:
    if "HOROVOD_GLOO_RENDEZVOUS_ADDR" not in os.environ:
        raise UserError("Start a peer with horovodrun --gloo: its ranks find each other through that launcher.")
    place = os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"], int(os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"])
    deadline_s = time.monotonic() + _WAIT_S
    while time.monotonic() < deadline_s:
        with contextlib.closing(http.client.HTTPConnection(*place, timeout=_WAIT_S)) as connection:
            connection.request(method, f"/hvbench/{key}", value)
            if (answer := connection.getresponse()).status == HTTPStatus.OK:
                return answer.read().decode()
        time.sleep(_PAUSE_S)
    raise UserError(f"The launcher had no {key} within {_WAIT_S:.0f} s: that rank did not start.")
