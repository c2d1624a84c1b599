"""Launches whose ranks are threads, with real agents on loopback. Host b cannot see the run directory."""

import dataclasses
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from hvbench.config.run import MonitorConfig
from hvbench.recording import launch_link
from hvbench.recording.rank_group import Device, RankGroup
from hvbench.recording.recorder import Recorder
from hvbench.rundir import tables
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import read_launches
from tests.support.launch import is_gone, line_count, wait_until


class ThreadRank(RankGroup):
    def __init__(self, rank, hosts, barrier, values):
        self._name = hosts[rank]
        self._barrier = barrier
        self._values = values
        self.may_talk = True
        super().__init__(Device("cpu", 1), rank, len(hosts))

    def all_gather(self, value):
        assert self.may_talk, "a collective after the start"
        self._values[self.rank] = value
        self._barrier.wait()
        gathered = list(self._values)
        self._barrier.wait()
        return gathered

    def _host_name(self):
        return self._name


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Runs `work(recorder, rank)` on a rank for each letter of `hosts`, and gives the manifest."""
    monkeypatch.setenv("HOROVOD_GLOO_IFACE", "lo")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "a").mkdir()

    def run(hosts, work, samples=True, with_heartbeats=False):
        barrier = threading.Barrier(len(hosts), timeout=120)
        values = [None] * len(hosts)

        def one_rank(rank):
            group = ThreadRank(rank, hosts, barrier, values)
            folder = RunDirectory(tmp_path / hosts[rank])
            recorder = Recorder(group, folder, 0, MonitorConfig(enabled=samples), command=[], started_s=time.time())
            if with_heartbeats:
                recorder.channels = recorder.link.connect_ranks()
            group.may_talk = False
            with recorder.recording():
                work(recorder, rank)

        with ThreadPoolExecutor(len(hosts)) as pool:
            list(pool.map(one_rank, range(len(hosts))))
        return read_launches(RunDirectory(tmp_path / "a"))[0]

    return run


def take_a_step(recorder, rank):
    recorder.record(tables.STEPS, {"time_s": recorder.clock.now_s(), "step": 0, "rank": rank})


def agent_of(recorder):
    return psutil.Process(recorder.link._agent._process.pid)


def kill_agent(recorder):
    agent = agent_of(recorder)
    agent.kill()
    wait_until(lambda: is_gone(agent))


@pytest.mark.parametrize("samples", [True, False])
def test_records_arrive_during_the_launch_and_all_of_them_by_its_end(launch, tmp_path, samples):
    from_b = tmp_path / "a/launch-0/host-1"
    secrets = set()

    def work(recorder, rank):
        secrets.add(recorder.link._invitation.secret)
        take_a_step(recorder, rank)
        if rank == 2:  # The others have left by then.
            wait_until(lambda: line_count(from_b / "steps-rank-2.csv") == 2)
            time.sleep(0.5)
            take_a_step(recorder, rank)

    manifest = launch("abb", work, samples)
    assert manifest.status == "complete"
    assert manifest.notes == []
    assert line_count(from_b / "steps-rank-1.csv") == 2
    assert line_count(from_b / "steps-rank-2.csv") == 3
    assert (from_b / "cpu.csv").exists() == samples
    assert not Path(manifest.hosts[1].spool).exists()
    assert manifest.hosts[1].clock_offset_s == 0
    assert manifest.hosts[1].clock_error_s > 0
    (secret,) = secrets
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()]


def test_a_job_on_one_host_listens_on_loopback_alone(launch, monkeypatch):
    monkeypatch.delenv("HOROVOD_GLOO_IFACE")
    listening = []

    def work(recorder, rank):
        if rank == 0:
            connections = agent_of(recorder).net_connections()
            listening.extend(found.laddr.ip for found in connections if found.status == psutil.CONN_LISTEN)

    launch("aa", work)
    assert listening == ["127.0.0.1"]


def test_a_hosts_times_are_put_on_rank_0s_clock(launch, monkeypatch):
    first_call = launch_link.LaunchLink._first_call

    def with_b_ahead(link, wall_clock):
        return first_call(link, launch_link.Clock(wall_clock.anchor_s + 500 * link._group.host))

    monkeypatch.setattr(launch_link.LaunchLink, "_first_call", with_b_ahead)
    anchors_s = {}
    manifest = launch("ab", lambda recorder, rank: anchors_s.update({rank: recorder.clock.anchor_s}))
    error_s = manifest.hosts[1].clock_error_s + 0.01
    assert manifest.hosts[1].clock_offset_s == pytest.approx(500, abs=error_s)
    assert anchors_s[1] == pytest.approx(anchors_s[0], abs=error_s)


def test_a_host_that_cannot_reach_the_port_keeps_its_records_and_the_user_is_told_once(launch, monkeypatch, capsys):
    share_invitation = launch_link.share_invitation
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))

        def closed_to_b(group, of_chief):
            invitation = share_invitation(group, of_chief)
            return dataclasses.replace(invitation, port=closed_port.getsockname()[1]) if group.host else invitation

        monkeypatch.setattr(launch_link, "share_invitation", closed_to_b)
        manifest = launch("abb", take_a_step, with_heartbeats=True)
    assert manifest.status == "complete"
    assert manifest.hosts[1].clock_offset_s is None
    assert line_count(Path(manifest.hosts[1].spool, "steps-rank-2.csv")) == 2
    (note,) = manifest.notes
    assert f"scp -- 'b:{manifest.hosts[1].spool}/*' " in note
    assert capsys.readouterr().out == f"Warning: {note}\n"


def test_without_rank_0s_agent_the_records_stay_in_the_spool_and_the_ranks_still_hear_each_other(launch):
    is_dead = threading.Event()

    def work(recorder, rank):
        if rank == 0:
            kill_agent(recorder)
            is_dead.set()
            assert recorder.channels[1].receive(60) == {"beat": 1}
        else:
            is_dead.wait(120)
            recorder.channels[0].offer({"beat": 1})
        take_a_step(recorder, rank)

    manifest = launch("ab", work, with_heartbeats=True)
    assert manifest.status == "complete"
    assert line_count(Path(manifest.hosts[1].spool, "steps-rank-1.csv")) == 2
    (note,) = manifest.notes
    assert note.startswith("Not all records of b arrived.")


def test_the_records_of_a_host_whose_agent_died_arrive_at_the_end(launch, tmp_path):
    steps_file = tmp_path / "a/launch-0/host-1/steps-rank-1.csv"

    def work(recorder, rank):
        take_a_step(recorder, rank)
        if rank == 1:
            wait_until(lambda: line_count(steps_file) == 2)
            kill_agent(recorder)
            take_a_step(recorder, rank)

    assert launch("ab", work).notes == []
    assert line_count(steps_file) == 3
