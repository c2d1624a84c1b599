"""A `monitor`'s connection to its host's agent, and the environment through which the job's probes find that agent."""

import contextlib
import hashlib
import os
import select
import socket
import threading
import time
from pathlib import Path

import hvbench.probe
from hvbench.launch.commands import python_module
from hvbench.launch.signals import stop_signals_blocked
from hvbench.monitors.agent import LAST_RECORDS_S
from hvbench.monitors.link.channel import Channel, Message
from hvbench.probe.agent_client import start_agent
from hvbench.probe.messages import SETTINGS_VARIABLE, Settings, agent_address, peer_pid
from hvbench.watching.protocol import RunInvitation

_BOOT_FOLDER = str(Path(hvbench.probe.__file__).parent / "boot")
_AGENT_STARTS_S = 60.0
# mpirun gives other hosts only the variables that it is told to. Unlike `mca_base_env_list`, this goes with -x.
_OPEN_MPI_LIST = "OMPI_MCA_mca_base_env_list_internal"


def probe_settings(invitation: RunInvitation) -> Settings:
    name = hashlib.sha256(invitation.token.encode()).hexdigest()[:24]
    return Settings(
        agent_name=f"hvbench-{name}",
        agent_command=python_module("hvbench.watching.agent"),
        agent_python_path=os.pathsep.join(_python_path()),
        invitation=invitation.for_other_hosts().model_dump(),
    )


def environment_with_probe(settings: Settings) -> dict[str, str]:
    forwarded = [*filter(None, [os.environ.get(_OPEN_MPI_LIST)]), "PYTHONPATH", SETTINGS_VARIABLE]
    return {
        **os.environ,
        **settings.as_variables(),
        "PYTHONPATH": os.pathsep.join([_BOOT_FOLDER, *_python_path()]),
        _OPEN_MPI_LIST: ";".join(forwarded),
    }


def _python_path() -> list[str]:
    """The user's PYTHONPATH, without what a `monitor` around this one has added."""
    text = os.environ.get("PYTHONPATH")
    return [entry for entry in text.split(os.pathsep) if entry != _BOOT_FOLDER] if text else []


class AgentLine:
    """If the agent does not start or dies, every method does nothing, and the job goes on."""

    def __init__(self, settings: Settings) -> None:
        self.joined: dict[str, RunInvitation] = {}
        """The runs whose leaders have answered the agent, by their token."""
        self.is_told_to_end_job = False
        self._sending = threading.Lock()
        self._channel = _connect(settings)
        if self._channel is None:
            with stop_signals_blocked():  # A scheduler signals every process, and the agent must see the job's end.
                start_agent(settings)
        deadline_s = time.monotonic() + _AGENT_STARTS_S
        while self._channel is None and time.monotonic() < deadline_s:
            time.sleep(0.02)
            self._channel = _connect(settings)

    @property
    def is_alive(self) -> bool:
        return self._channel is not None

    def join(self, invitation: RunInvitation) -> None:
        self.tell({"join": invitation.model_dump()})

    def tell(self, news: Message) -> None:
        with self._sending:
            if self._channel:
                self._channel.offer({"monitor": news})

    def listen(self, within_s: float) -> None:
        """Takes in what the agent says, and returns as soon as it has said anything."""
        channel = self._channel
        if channel is None:
            time.sleep(within_s)
            return
        if not select.select([channel.connection], [], [], within_s)[0]:
            return
        messages = channel.receive_ready()
        if messages is None:
            with self._sending:
                channel.connection.close()
                self._channel = None
        for message in messages or []:
            if "joined" in message:
                invitation = RunInvitation(**message["joined"])
                self.joined[invitation.token] = invitation
            self.is_told_to_end_job |= "end_job" in message

    def leave(self) -> None:
        """Waits until the agent hangs up: at once if others need it, and otherwise when its records are delivered."""
        if self._channel:
            self._channel.stop_sending()
        deadline_s = time.monotonic() + LAST_RECORDS_S
        while self._channel and time.monotonic() < deadline_s:
            self.listen(0.5)


def _connect(settings: Settings) -> Channel | None:
    connection = socket.socket(socket.AF_UNIX)
    with contextlib.suppress(OSError):
        connection.connect(agent_address(settings.agent_name))
        peer_pid(connection)
        return Channel(connection)
    connection.close()
    return None
