"""The one process that hvbench keeps on each host. It samples the host, and holds its end of the link.

The host's first rank starts it and gives it orders over its standard input. When that closes, however the rank
ended, the agent takes a last sample, lets the last records travel, and ends. Run as a module, this is that process.
"""

import contextlib
import dataclasses
import logging
import select
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from hvbench.launch.commands import python_module
from hvbench.launch.signals import stop_signals_blocked
from hvbench.monitors.link.channel import Channel, Message
from hvbench.monitors.link.collector import Collection, Collector
from hvbench.monitors.link.handshake import Invitation
from hvbench.monitors.link.server import allow_many_connections
from hvbench.monitors.link.uploader import Uploader
from hvbench.monitors.sampler import Watch
from hvbench.monitors.sampling import Sampling

LAST_RECORDS_S = 30.0
"""How long an agent goes on sending or collecting records after its rank has ended."""
_LAST_SAMPLE_S = 15.0


class Agent:
    """The rank's handle on its host's agent. No order waits for the agent, or fails if it has died."""

    def __init__(self, folder: Path, sockets: Sequence[socket.socket] = ()) -> None:
        """Starts the process, which logs into `folder` and inherits `sockets`."""
        rank_end, agent_end = socket.socketpair()
        self._orders = Channel(rank_end)
        # A child that shares the rank's output would keep horovodrun waiting; one in its process group would die
        # of Ctrl-C before the rank has finished. Slurm signals every process of a job, and the agent must watch
        # the rank's last moments.
        with agent_end, (folder / "sidecar.log").open("ab") as log, stop_signals_blocked():
            self._process = subprocess.Popen(
                python_module(__name__),
                stdin=agent_end.fileno(),
                stdout=log,
                stderr=log,
                pass_fds=[inherited.fileno() for inherited in sockets],
                start_new_session=True,
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def collect(self, collection: Collection, listener: socket.socket, to_rank_0: socket.socket) -> None:
        """Has the agent listen for the other hosts. It must have inherited both sockets."""
        descriptors = [listener.fileno(), to_rank_0.fileno()]
        self._orders.offer({"collect": dataclasses.asdict(collection), "descriptors": descriptors})

    def upload(self, spool: Path, host: int, invitation: Invitation) -> None:
        """Has the agent send the files in `spool` to the collector as they grow."""
        self._orders.offer({"upload": str(spool), "host": host, "invitation": dataclasses.asdict(invitation)})

    def sample(self, watch: Watch) -> None:
        self._orders.offer({"sample": dataclasses.asdict(watch)})

    def sample_now(self) -> None:
        """Asks for an extra sample of the network at the edge of a phase, so that no bytes are spread across it."""
        self._orders.offer({})

    def send_now(self) -> None:
        self._orders.offer({"send_now": True})

    def stop(self, wait_s: float = LAST_RECORDS_S) -> None:
        """Waits for the last sample, and then at most `wait_s` for the last records, which may go on travelling."""
        with self._orders:
            self._orders.stop_sending()
            try:
                self._orders.receive(_LAST_SAMPLE_S)
            except OSError:  # It has died, or is stuck in a driver.
                self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(wait_s)


class _Duties:
    """What the agent's process has been ordered to do."""

    def __init__(self) -> None:
        self.sampling: Sampling | None = None
        self.link_end: Collector | Uploader | None = None

    def take(self, order: Message) -> None:
        if "sample" in order:
            self.sampling = Sampling(Watch(**order["sample"]))
        elif "upload" in order:
            self.link_end = Uploader(Path(order["upload"]), order["host"], Invitation(**order["invitation"]))
        elif "send_now" in order and isinstance(self.link_end, Uploader):
            self.link_end.send_now()
        elif "collect" in order:
            allow_many_connections()
            sockets = [socket.socket(fileno=descriptor) for descriptor in order["descriptors"]]
            self.link_end = Collector(Collection(**order["collect"]), *sockets)


def serve_until_orders_end(rank: Channel) -> None:
    duties = _Duties()
    while True:
        sleep_s = duties.sampling.until_due_s() if duties.sampling else None
        is_readable = bool(select.select([rank.connection], [], [], sleep_s)[0])
        orders = rank.receive_ready() if is_readable else []
        if orders is None:
            break
        for order in orders:
            duties.take(order)
        if duties.sampling:
            duties.sampling.sample()
    if duties.sampling:
        duties.sampling.finish()
    rank.offer({"has_sampled": True})
    if duties.link_end:
        duties.link_end.finish(LAST_RECORDS_S)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    serve_until_orders_end(Channel(socket.socket(fileno=0)))
