"""Ranks that die, hang or go wrong, and hosts that come and go."""

import signal
import sys

import psutil
import pytest

from benchmarks.soak import VICTIMS, soak
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support import faulty
from tests.support.launch import (
    gloo,
    is_gone,
    lab_shell,
    line_count,
    needs_lab,
    on_hosts,
    run,
    sets,
    started,
    wait_until,
)

SMALL = sets({"batch.size": 4, "checkpoint.every_steps": 5, "faults.silent_s": 8, "faults.stall_s": 10})
ENDLESS = ["--steps", 10**6]


def with_fault(kind, path, *options, ranks=2, **expectations):
    program = [sys.executable, "-P", faulty.__file__, kind, ranks - 1, 7]
    return run(*gloo(ranks), *program, "train", "deep-mnist", "--run-dir", path, *SMALL, *options, **expectations)


def wait_for_steps(path, launch=0):
    wait_until(lambda: line_count(path / f"launch-{launch}/host-0/steps-rank-0.csv") > 12, timeout_s=300)


def test_random_kills_lose_nothing(tmp_path):
    assert {victim for victim, _ in soak(tmp_path, kills=len(VICTIMS), seed=1)} == set(VICTIMS)


@pytest.mark.parametrize(("kind", "words"), [("sleep", "made no progress for 10 s"), ("raise", "failed")])
def test_a_rank_that_hangs_or_raises_is_named_with_its_phase(tmp_path, cli, kind, words):
    errors = with_fault(kind, tmp_path, status=None).stderr
    report = cli.json("report", tmp_path)
    assert [report["run"]["fault"][key] for key in ("rank", "step", "phase")] == [1, 7, "compute"]
    assert words in report["run"]["message"] and report["run"]["message"][:40] in errors
    assert "faulty_compute" in (tmp_path / "launch-0/host-0/rank-1.log").read_text()
    assert "--resume continues from the checkpoint of step 5" in " ".join(cli.text("report", tmp_path).split())


def test_a_frozen_rank_0_is_named_by_another(tmp_path):
    with started(*gloo(2), "hvbench", "train", "deep-mnist", "--run-dir", tmp_path, *SMALL, *ENDLESS) as job:
        wait_for_steps(tmp_path)
        everything = job.children(recursive=True)
        psutil.Process(read_run(tmp_path).last.ranks[0].pid).send_signal(signal.SIGSTOP)
        job.communicate(timeout=120)
        wait_until(lambda: all(map(is_gone, everything)))
    fault = read_run(tmp_path).last.fault
    assert (fault.kind, fault.rank) == ("silent", 0)


def test_one_ranks_overflow_is_skipped_by_all_and_never_saved(tmp_path, cli):
    with_fault("overflow", tmp_path, "--steps", 10)
    stored = read_run(tmp_path)
    assert stored[tables.STEPS].query("skipped == 1")[["step", "rank"]].sort_values("rank").to_numpy().tolist() == [
        [7, 0],
        [7, 1],
    ]
    assert cli.json("checkpoint", "verify", tmp_path)["ok"] and not stored.last.notes


def test_a_replica_that_drifts_is_found_and_set_right(tmp_path, cli):
    with_fault("drift", tmp_path, "--steps", 20)
    (note,) = cli.json("report", tmp_path)["run"]["notes"]
    assert "At step 10, output/bias had drifted on rank 1" in note


@needs_lab
def test_a_cut_link_ends_the_job_on_both_hosts(tmp_path):
    path = tmp_path / "run"
    with lab_shell(tmp_path) as shell:
        ended = shell.start(*on_hosts("a:1,b:1"), "hvbench", "train", "deep-mnist", "--run-dir", path, *SMALL, *ENDLESS)
        wait_for_steps(path)
        ranks = [
            own
            for own in shell.process.children(recursive=True)
            if own.name() == "hvbench" and "train" in own.cmdline()
        ]
        shell.run("ip", "link", "set", "eth0", "down")
        status, output = ended()
        wait_until(lambda: all(map(is_gone, ranks)))
    assert status and len(ranks) == 2 and "Rank 1 on b was silent for 8 s" in output
    assert read_run(path).last.message.startswith("Rank 1 on b was silent")


@needs_lab
def test_an_elastic_run_goes_on_when_a_host_is_lost_and_when_one_joins(tmp_path, cli):
    path, hosts, discover = tmp_path / "run", tmp_path / "hosts", tmp_path / "discover"
    hosts.write_text("a:1\nb:1\n")
    discover.write_text(f"#!/bin/sh\ncat {hosts}\n")
    discover.chmod(0o755)
    launcher = ["horovodrun", "-np", 2, "--min-np", 1, "--max-np", 3, "--host-discovery-script", discover]
    train = ["hvbench", "train", "deep-mnist", "--run-dir", path, *SMALL[:2], *ENDLESS]
    with lab_shell(tmp_path, "--hosts", 3) as shell:
        ended = shell.start(*launcher, "--network-interfaces", "eth0", "--start-timeout", 120, *train)
        wait_for_steps(path)
        first = read_run(path).last
        shell.run("kill", "-9", first.ranks[1].pid)
        wait_for_steps(path, 1)
        hosts.write_text("a:1\nb:1\nc:1\n")
        wait_for_steps(path, 2)
        shell.run("hvbench", "stop", path)
        status, output = ended()
    report, (kept, lost) = cli.json("report", path), (host.name for host in first.hosts)
    assert status == 0 and [launch["hosts"] for launch in report["launches"]] == [[kept, lost], [kept], [kept, "c"]], (
        output
    )
    assert read_run(path)[tables.STEPS].query("rank == 0")["step"].tolist() == list(range(report["run"]["steps"]))
    text = " ".join(cli.text("report", path).split())
    assert f"Rank 1 on {lost} was killed" in text and f"without {lost}" in text and "with c" in text
