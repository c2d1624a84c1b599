"""Measuring the rate of one TCP stream from one host to another."""

import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from hvbench.launch.host_connection import HostConnection

_CHUNK_BYTES = 1 << 20
_PATIENCE_S = 15.0
# TCP finds its pace in the first part, which is not counted.
_WARM_UP_S = 0.5
_COUNTED_S = 1.5

# On the receiving host, a socket waits here between the calls of `_listen` and `_receive`.
_server_by_port: dict[int, socket.socket] = {}


def measure_bytes_per_s(sender: HostConnection, receiver: HostConnection, receiver_address: str) -> float:
    port = receiver.call(_listen, receiver_address)
    with ThreadPoolExecutor(1) as pool:
        rate = pool.submit(receiver.call, _receive, port)
        sender.call(_send, receiver_address, port)
        return rate.result()


def _listen(address: str) -> int:
    """Opens a free port, and returns its number."""
    server = socket.create_server((address, 0))
    server.settimeout(_PATIENCE_S)
    port: int = server.getsockname()[1]
    _server_by_port[port] = server
    return port


def _receive(port: int) -> float:
    """Takes one connection on the port, and returns the bytes a second that it delivers."""
    with _server_by_port.pop(port) as server:
        connection, _ = server.accept()
    with connection:
        connection.settimeout(_PATIENCE_S)
        _receive_for(connection, _WARM_UP_S)
        started_s = time.monotonic()
        received_bytes = _receive_for(connection, _COUNTED_S)
        return received_bytes / (time.monotonic() - started_s)


def _receive_for(connection: socket.socket, seconds: float) -> int:
    buffer = bytearray(_CHUNK_BYTES)
    received_bytes = 0
    end_s = time.monotonic() + seconds
    while time.monotonic() < end_s:
        received_bytes += connection.recv_into(buffer)
    return received_bytes


def _send(address: str, port: int) -> None:
    """Sends zeros until the receiver hangs up."""
    chunk = bytes(_CHUNK_BYTES)
    with socket.create_connection((address, port), _PATIENCE_S) as connection, contextlib.suppress(ConnectionError):
        while True:
            connection.sendall(chunk)
