"""Faults in the network between the lab's hosts a and b."""

import sys

from benchmarks.verdicts.faults.job import Fault, Job, running
from hvbench.lab.cluster import cap_link, must_run, program

_SINK = """
import socket
connection, _ = socket.create_server(("b", 9009)).accept()
while connection.recv(1 << 20):
    pass
"""
_FLOOD = """
import socket, time
time.sleep(0.3)
connection = socket.create_connection(("b", 9009))
while True:
    connection.send(bytes(65536))
"""
_FULL_BITS_PER_S = 10e9


def capped_link(mbit_per_s: float) -> Fault:
    """Host b's link is capped in both directions."""

    def apply(job: Job) -> None:
        cap_link("b", mbit_per_s * 1e6)

    return apply


def capped_uplink(mbit_per_s: float) -> Fault:
    """What host b sends is capped, and what it receives is not."""

    def apply(job: Job) -> None:
        cap_link("b", mbit_per_s * 1e6)
        must_run(program("tc"), "-n", "switch", "qdisc", "replace", "dev", "port-b", "root", "noqueue")

    return apply


def wavering_link(mbit_per_s: float, share: float, period_s: float) -> Fault:
    """Host b's link is capped for a share of every period, and has its full rate for the rest."""

    def apply(job: Job) -> None:
        while not job.ended.is_set():
            cap_link("b", mbit_per_s * 1e6)
            job.ended.wait(period_s * share)
            # To remove the cap would drop the packets in its queue.
            cap_link("b", _FULL_BITS_PER_S)
            job.ended.wait(period_s * (1 - share))

    return apply


def flooded_link(mbit_per_s: float) -> Fault:
    """Host b's link is capped, and another program sends all it can over it."""

    def apply(job: Job) -> None:
        cap_link("b", mbit_per_s * 1e6)
        sink = [program("nsenter"), "--net=/run/netns/b", sys.executable, "-c", _SINK]
        flood = [sys.executable, "-c", _FLOOD]
        with running([sink, flood]):
            job.ended.wait()

    return apply


def small_packets(mtu_bytes: int) -> Fault:
    """Both hosts have a small MTU and no segmentation offload, so they handle every packet singly."""

    def apply(job: Job) -> None:
        for host in ("a", "b"):
            must_run(program("ip"), "-n", host, "link", "set", "eth0", "gso_max_segs", "1", "mtu", str(mtu_bytes))

    return apply
