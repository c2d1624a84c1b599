"""The agents' link on loopback, against a collector that each test starts."""

import contextlib
import json
import socket
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from hvbench.monitors.link import handshake
from hvbench.monitors.link import server as server_module
from hvbench.monitors.link.channel import MAX_MESSAGE_BYTES, Channel, LinkError
from hvbench.monitors.link.clock import measure_offset
from hvbench.monitors.link.collector import Collection, Collector
from hvbench.monitors.link.handshake import LOOPBACK, Caller, Invitation, call, random_text
from hvbench.monitors.link.spool import SpoolWriter
from hvbench.monitors.link.uploader import Uploader
from tests.support.launch import is_gone, line_count, started, wait_until

WAIT_S = 60.0
HOST_1 = Caller("records", 1)


@dataclass
class Link:
    collector: Collector
    invitation: Invitation
    launch_folder: Path

    def plain_connection(self):
        return Channel(socket.create_connection((LOOPBACK, self.invitation.port)))

    def copy_of(self, name):
        path = self.launch_folder / "host-1" / name
        return path.read_bytes() if path.exists() else None


@contextlib.contextmanager
def collecting(launch_folder):
    launch_folder.mkdir()
    listener = socket.create_server((LOOPBACK, 0))
    invitation = Invitation([LOOPBACK], listener.getsockname()[1], random_text())
    rank_0, to_rank_0 = socket.socketpair(type=socket.SOCK_SEQPACKET)
    collector = Collector(Collection(str(launch_folder), [1], 0.0, invitation.secret), listener, to_rank_0)
    with rank_0, to_rank_0:
        yield Link(collector, invitation, launch_folder)
        collector.finish(0.0)


@pytest.fixture
def link(tmp_path):
    with collecting(tmp_path / "launch-0") as link:
        yield link


@pytest.fixture
def spool(tmp_path):
    (tmp_path / "spool").mkdir()
    return tmp_path / "spool"


def piece(name, offset, content):
    return {"pieces": {name: {"offset": offset, "content": content}}}


def assert_hangs_up(channel):
    with pytest.raises(OSError, match=r"closed|reset"):
        channel.receive(WAIT_S)


def test_growing_files_arrive_byte_for_byte_and_the_spool_is_removed(link, spool):
    every_byte = bytes(range(256)) * 10_000
    (spool / "cpu.csv").write_bytes(b"first\n")
    (spool / "sidecar.log").touch()
    uploader = Uploader(spool, 1, link.invitation)
    wait_until(lambda: link.copy_of("cpu.csv") == b"first\n")
    with (spool / "cpu.csv").open("ab") as file:
        file.write(every_byte)
    uploader.finish(WAIT_S)
    assert link.copy_of("cpu.csv") == b"first\n" + every_byte
    assert link.copy_of("sidecar.log") == b""
    assert not spool.exists()


def test_a_piece_is_taken_only_at_the_end_of_its_file(link):
    with call(link.invitation, HOST_1) as channel:
        assert channel.ask(piece("cpu.csv", 0, "abc"), WAIT_S) == {"sizes": {"cpu.csv": 3}}
    with call(link.invitation, HOST_1) as channel:
        for offset in (0, 2, 4, -1):
            assert channel.ask(piece("cpu.csv", offset, "xyz"), WAIT_S) == {"sizes": {"cpu.csv": 3}}
        channel.ask(piece("cpu.csv", 3, "d"), WAIT_S)
    assert link.copy_of("cpu.csv") == b"abcd"


def test_an_answer_that_is_lost_with_its_connection_doubles_nothing(link, spool, monkeypatch):
    ask = Channel.ask
    lost_answers = []

    def ask_and_lose_two_answers(channel, message, within_s):
        answer = ask(channel, message, within_s)
        if len(lost_answers) < 2:
            lost_answers.append(answer)
            raise ConnectionResetError
        return answer

    monkeypatch.setattr(Channel, "ask", ask_and_lose_two_answers)
    content = b"".join(b"%d\n" % number for number in range(100_000))
    (spool / "cpu.csv").write_bytes(content)
    Uploader(spool, 1, link.invitation).finish(WAIT_S)
    assert len(lost_answers) == 2
    assert link.copy_of("cpu.csv") == content


def test_the_spool_is_kept_until_its_last_rank_has_stopped_writing(link, spool):
    slow_rank = SpoolWriter(spool)
    uploader = Uploader(spool, 1, link.invitation)
    uploader.finish(0.5)
    (spool / "rank-3.log").write_text("late")
    slow_rank.close()
    uploader.finish(WAIT_S)
    assert link.copy_of("rank-3.log") == b"late"
    assert not spool.exists()


def test_the_spool_is_kept_if_a_file_cannot_be_stored(link, spool):
    (link.launch_folder / "host-1/cpu.csv").mkdir(parents=True)
    rows = b"a row\n" * 100_000
    for name in ("cpu.csv", "disk.csv"):
        (spool / name).write_bytes(rows)
    Uploader(spool, 1, link.invitation).finish(WAIT_S)
    assert (spool / "cpu.csv").read_bytes() == rows
    assert link.copy_of("disk.csv") == rows


def test_an_agent_sends_the_rest_after_its_rank_is_killed(link, spool):
    script = """
import json, sys, time
from hvbench.monitors.agent import Agent, Invitation, Path
spool = Path(sys.argv[1])
agent = Agent(spool)
agent.upload(spool, 1, Invitation(**json.loads(input())))
with (spool / "rank-1.log").open("ab", buffering=0) as log, open(sys.argv[2], "ab", buffering=0) as witness:
    while True:
        witness.write(b"line\\n")
        log.write(b"line\\n")
        time.sleep(0.01)
"""
    witness = spool.parent / "witness"
    with started(sys.executable, "-c", script, spool, witness) as rank:
        print(json.dumps(vars(link.invitation)), file=rank.stdin, flush=True)
        wait_until(lambda: link.copy_of("rank-1.log"))
        (agent,) = rank.children()
        assert link.invitation.secret not in str([agent.cmdline(), agent.environ()])
        rank.suspend()
        wait_until(lambda: link.copy_of("rank-1.log") == (spool / "rank-1.log").read_bytes())
        rank.resume()
        lines_before = line_count(witness)
        wait_until(lambda: line_count(witness) > lines_before + 5)
        rank.kill()
        wait_until(lambda: is_gone(agent))
    assert line_count(witness) - link.copy_of("rank-1.log").count(b"\n") in (0, 1)
    assert not spool.exists()


def test_a_wrong_secret_writes_nothing_and_keeps_its_records(link, spool):
    wrong = replace(link.invitation, secret=random_text())
    with pytest.raises(LinkError):
        call(wrong, HOST_1)
    (spool / "cpu.csv").write_text("a row\n")
    Uploader(spool, 1, wrong).finish(WAIT_S)
    assert not list(link.launch_folder.iterdir())
    assert (spool / "cpu.csv").exists()


def test_a_greeting_holds_no_secret_and_is_good_for_one_connection(link, monkeypatch):
    sent = []
    send = Channel.send

    def note_and_send(channel, message, within_s):
        sent.append(message)
        send(channel, message, within_s)

    monkeypatch.setattr(Channel, "send", note_and_send)
    call(link.invitation, HOST_1).connection.close()
    assert link.invitation.secret not in json.dumps(sent) + repr(link.invitation)
    (greeting,) = [message for message in sent if "purpose" in message]
    with link.plain_connection() as channel:
        channel.receive(WAIT_S)
        channel.send(greeting, WAIT_S)
        assert_hangs_up(channel)


def test_a_caller_refuses_a_collector_that_lacks_the_secret(link, monkeypatch):
    def admit_anyone(channel, secret):
        greeting = channel.ask({"challenge": random_text()}, WAIT_S)
        channel.send({"proof": greeting["proof"]}, WAIT_S)
        return HOST_1

    monkeypatch.setattr(server_module, "admit", admit_anyone)
    with pytest.raises(LinkError, match="does not know this launch's secret"):
        call(link.invitation, HOST_1)


@pytest.mark.parametrize(
    "garbage",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\xff\xfe\x00\n",
        b"[]\n",
        b"x" * 600,
        json.dumps(piece("cpu.csv", 0, "abc")).encode() + b"\n",
        b'{"purpose": "records", "number": 1, "challenge": "\\ud800", "proof": "\\u00e9"}\n',
    ],
    ids=["HTTP", "binary", "no object", "no end", "records at once", "odd text"],
)
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_garbage_ends_only_its_own_connection(link, garbage):
    with link.plain_connection() as channel:
        channel.receive(WAIT_S)
        channel.connection.sendall(garbage)
        assert_hangs_up(channel)
    assert not list(link.launch_folder.iterdir())
    call(link.invitation, HOST_1).connection.close()


def test_callers_that_say_nothing_are_limited_in_number_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "MAX_STRANGERS", 1)
    monkeypatch.setattr(handshake, "ANSWER_S", 1.0)
    started_s = time.monotonic()
    with collecting(tmp_path / "launch-0") as link, link.plain_connection() as first, link.plain_connection() as second:
        first.receive(WAIT_S)
        second.receive(WAIT_S)
        assert time.monotonic() - started_s >= 1.0, "the second was served beside the first"
        assert_hangs_up(first)


@pytest.mark.parametrize("name", ["../launch.json", "../host-0/cpu.csv", "a/b.csv", ".log", "x.py", "cpu.csv\n", ""])
def test_only_the_names_of_records_are_taken(link, name):
    with call(link.invitation, HOST_1) as channel:
        channel.send(piece(name, 0, "abc"), WAIT_S)
        assert_hangs_up(channel)
    assert not list(link.launch_folder.iterdir())


@pytest.mark.parametrize("host", [0, 2, -1])
def test_only_a_host_with_a_spool_may_send(link, host):
    with call(link.invitation, Caller("records", host)) as channel, pytest.raises(OSError, match=r"closed|reset|pipe"):
        channel.ask(piece("cpu.csv", 0, "abc"), WAIT_S)
    assert not list(link.launch_folder.iterdir())


def test_a_symbolic_link_in_the_hosts_folder_is_not_followed(link, tmp_path):
    (link.launch_folder / "host-1").mkdir()
    (link.launch_folder / "host-1/cpu.csv").symlink_to(tmp_path / "elsewhere")
    with call(link.invitation, HOST_1) as channel:
        assert channel.ask(piece("cpu.csv", 0, "abc"), WAIT_S) == {"sizes": {"cpu.csv": None}}
    assert not (tmp_path / "elsewhere").exists()


def test_a_message_has_a_largest_size(link):
    with call(link.invitation, HOST_1) as channel, pytest.raises(OSError, match=r"closed|reset|pipe"):
        channel.ask(piece("cpu.csv", 0, "x" * MAX_MESSAGE_BYTES), WAIT_S)
    assert link.copy_of("cpu.csv") is None


@pytest.mark.parametrize(("ahead_s", "expected"), [(7.0, (7.0, 0.01)), (-7.0, (-7.0, 0.01)), (0.002, (0.0, 0.012))])
def test_a_clock_offset_is_bounded_by_the_quickest_way_there_and_the_quickest_way_back(ahead_s, expected):
    trips_s = iter([(0.01, 0.5), (0.3, 0.01), *[(0.2, 0.2)] * 6])
    now_s = 0.0

    def read_other_clock_s():
        nonlocal now_s
        there_s, back_s = next(trips_s)
        now_s += there_s + back_s
        return now_s - back_s + ahead_s

    assert measure_offset(read_other_clock_s, lambda: now_s) == pytest.approx(expected)
