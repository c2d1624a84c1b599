"""The probe's end of its connection to the host's agent. Nothing here waits for the agent."""

from __future__ import annotations

import json
import os
import select
import socket
import subprocess
from typing import Any

from .messages import Settings, agent_address, peer_pid

_MAX_UNSENT_BYTES = 8_000_000
# These would make the agent's Python load what was meant for the job's.
_JOBS_OWN_VARIABLES = ("PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "LD_PRELOAD")


class AgentGone(Exception):
    """The agent has died, or has no use for this process."""


class AgentClient:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connection: socket.socket | None = None
        self._unsent = b""
        self._has_started_agent = False

    def send(self, message: dict[str, Any]) -> None:
        """Sends what the socket takes now, and keeps the rest for the next call. With too much kept, it drops."""
        if len(self._unsent) < _MAX_UNSENT_BYTES:
            self._unsent += json.dumps(message).encode() + b"\n"
        self._flush()

    def wait_until_delivered(self, within_s: float) -> None:
        """For the process's end, after which a scheduler may kill the agent. The agent hangs up when it is done."""
        if self._connection is None:
            return
        self._connection.settimeout(within_s)
        self._connection.sendall(self._unsent, socket.MSG_NOSIGNAL)
        self._connection.shutdown(socket.SHUT_WR)
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        poller.poll(1000 * within_s)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _flush(self) -> None:
        if self._connection is None:
            self._connection = self._connect()
        if self._connection is None:
            return
        try:
            sent_bytes = self._connection.send(self._unsent, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return
        except OSError as error:
            raise AgentGone from error
        self._unsent = self._unsent[sent_bytes:]

    def _connect(self) -> socket.socket | None:
        connection = _call_agent(self._settings)
        if connection is None and not self._has_started_agent:
            self._has_started_agent = True
            start_agent(self._settings)
        return connection


def _call_agent(settings: Settings) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    try:
        connection.connect(agent_address(settings.agent_name))
        peer_pid(connection)
    except OSError:
        connection.close()
        return None
    return connection


def start_agent_if_missing(settings: Settings) -> None:
    connection = _call_agent(settings)
    if connection is None:
        start_agent(settings)
    else:
        connection.close()


def start_agent(settings: Settings) -> None:
    """Starts this host's agent, which ends at once if there is one already.

    A shell starts it and ends. So it is nobody's child, and a launcher that kills a rank's descendants spares it.
    """
    environment = {name: value for name, value in os.environ.items() if name not in _JOBS_OWN_VARIABLES}
    environment["PYTHONPATH"] = settings.agent_python_path
    subprocess.run(
        ["/bin/sh", "-c", '"$@" &', "sh", *settings.agent_command],
        env={**environment, **settings.as_variables()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        check=False,
    )
