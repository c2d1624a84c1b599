import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.launch import is_gone, lab, needs_lab, run, started, wait_until

pytestmark = [pytest.mark.cluster, needs_lab]

SEND_TO_B = """
import json, os, socket, subprocess, sys, threading, time
from hvbench.monitors.connections import ConnectionSampler
from hvbench.monitors.sampler import Watch

listen = "import socket; s = socket.create_server(('b', 9000)); print(flush=True); s.accept()[0].makefile('rb').read()"
server = subprocess.Popen(["ssh", "b", f'{sys.executable} -c "{listen}"'], stdout=subprocess.PIPE)
server.stdout.readline()
with socket.create_connection(("b", 9000)) as connection:
    sampler = ConnectionSampler(Watch("", 1, 0, [(0, os.getpid())], [], has_other_hosts=True))
    started_s = time.monotonic()
    connection.sendall(bytes(5_000_000))
    (busy,) = rows = sampler.sample()
    while not rows or rows[0]["queued_bytes"]:
        time.sleep(0.02)
        rows = sampler.sample()
print(json.dumps([busy, rows[0], time.monotonic() - started_s]))
"""

SEND_TO_B_AND_C = """
import json, os, socket, subprocess, sys, time
from hvbench.monitors.connections import PeerSampler
from hvbench.monitors.sampler import Watch

listen = "import socket; s = socket.create_server(('', 9000)); print(flush=True); s.accept()[0].makefile('rb').read()"
connections = []
for host in "bc":
    server = subprocess.Popen(["ssh", host, f'{sys.executable} -c "{listen}"'], stdout=subprocess.PIPE)
    server.stdout.readline()
    connections.append(socket.create_connection((host, 9000)))
sampler = PeerSampler(Watch("", 1, 0, [(0, os.getpid())], [], has_other_hosts=True))
for connection in connections:
    connection.sendall(bytes(int(sys.argv[1])))
while not (rows := sampler.sample()) or any(row["queued_bytes"] for row in rows):
    time.sleep(0.05)
print(json.dumps(sorted(rows, key=lambda row: row["name"])))
"""


def test_hosts_have_names_and_real_ssh_and_the_command_keeps_its_status(tmp_path):
    (tmp_path / "only on a").touch()
    script = 'hostname; ssh c "hostname; ls /sys/class/net; ls $0; ssh a hostname"; exit 7'
    done = run(*lab("--hosts", 3, "--private", tmp_path), "sh", "-c", script, tmp_path, status=7)
    assert done.stdout.split() == ["a", "c", "eth0", "lo", "a"]


def test_a_capped_link_holds_its_rate_and_the_sampler_sees_the_queue():
    busy, drained, seconds = json.loads(run(*lab("--link", "40mbit"), sys.executable, "-c", SEND_TO_B).stdout)
    assert seconds > 0.95
    assert busy["queued_bytes"] > 0
    # The handshake counts as one byte. The ssh client's connection is another process's.
    assert (drained["name"], drained["sent_bytes"]) == ("eth0", 5_000_001)


def peers_of_a(sent_bytes, *options):
    """What the sampler of peers sees once host a has sent so much to b, and to c."""
    return json.loads(run(*lab("--hosts", 3, *options), sys.executable, "-c", SEND_TO_B_AND_C, sent_bytes).stdout)


def test_a_slow_host_alone_has_the_delay_and_the_cap():
    to_b, to_c = peers_of_a(2_000_000, "--delay", "10ms", "--link", "40mbit", "--slow-host", "c")
    assert [(row["own_address"], row["name"]) for row in (to_b, to_c)] == [
        ("10.99.0.1", "10.99.0.2"),
        ("10.99.0.1", "10.99.0.3"),
    ]
    assert to_b["round_trip_s"] < 0.01 < 0.02 <= to_c["round_trip_s"] <= to_c["recent_round_trip_s"]
    assert to_c["busy_s"] > 0.35
    assert to_c["sent_bytes"] == 2_000_001


def test_without_a_slow_host_every_path_has_the_delay():
    assert all(0.02 <= row["round_trip_s"] < 0.04 for row in peers_of_a(200_000, "--delay", "10ms"))


def test_a_slow_host_alone_loses_packets():
    def loss_share(row):
        return (row["retransmissions"] - row["needless_retransmissions"]) / row["packets"]

    to_b, to_c = peers_of_a(100_000_000, "--loss", "2%", "--slow-host", "c")
    assert loss_share(to_b) < 0.003 < loss_share(to_c) < 0.08


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_is_left_after_a_kill(number):
    def state_of_the_machine():
        return (
            Path("/proc/self/mounts").read_text(),
            Path("/etc/hosts").read_text(),
            sorted(Path("/sys/class/net").iterdir()),
        )

    before = state_of_the_machine()
    with started(*lab(), "sh", "-c", "ssh b 'setsid sleep 600 >/dev/null 2>&1 &'; echo up; exec sleep 600") as outer:
        assert outer.stdout.readline() == "up\n"
        wait_until(
            lambda: [child.name() for child in outer.children(recursive=True) if child.is_running()].count("sleep") == 2
        )
        inside = outer.children(recursive=True)
        outer.send_signal(number)
        wait_until(lambda: all(map(is_gone, inside)), timeout_s=30)
    assert state_of_the_machine() == before


def test_missing_privileges_are_named(cli, monkeypatch):
    refused = run("setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin", *lab(), "true", status=2)
    assert "SYS_ADMIN" in refused.stderr
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "needs root" in cli.error("lab", "--", "true")
