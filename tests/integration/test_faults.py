"""Ranks that die, hang or go wrong, and hosts that come and go."""

import os
import random
import shutil
import signal
import sys

import numpy as np
import psutil
import pytest

from benchmarks.soak import SETTINGS as SOAK_SETTINGS
from benchmarks.soak import VICTIMS, is_alive, kill_once
from hvbench.data.idx import read_idx, write_idx
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support import faulty
from tests.support.launch import (
    gloo,
    is_gone,
    lab_shell,
    line_count,
    needs_lab,
    needs_mpi,
    on_hosts,
    run,
    sets,
    started,
    wait_until,
)

SMALL = sets({"batch.size": 4, "checkpoint.every_steps": 5, "faults.silent_s": 8, "faults.stall_s": 10})
ENDLESS = ["--steps", 10**6]
TRAIN = ["train", "deep-mnist", *SMALL]


def wait_for_steps(path, launch=0):
    wait_until(lambda: line_count(path / f"launch-{launch}/host-0/steps-rank-0.csv") > 12, timeout_s=300)


@pytest.mark.launch
def test_random_kills_lose_nothing(tmp_path, cli, two_ranks):
    killed = tmp_path / "killed"
    dice = random.Random(1)
    for victim in VICTIMS:
        kill = kill_once(killed, victim, dice)
        assert kill.survivors == []
        assert kill.status != "running"
        if victim.startswith("rank") and kill.when != "in start-up":
            assert kill.blamed == victim

    steps = cli.json("report", killed)["run"]["steps"] + 5
    train = ["train", "deep-mnist", "--steps", steps, *SOAK_SETTINGS]
    two_ranks(*train, "--run-dir", killed, "--resume")
    two_ranks(*train, "--run-dir", tmp_path / "whole")
    assert len(read_run(killed).launches) > 2
    assert cli.json("checkpoint", "diff", killed, tmp_path / "whole", "--all")["identical"]
    for rank in (0, 1):
        assert read_run(killed)[tables.STEPS].query(f"rank == {rank}")["step"].tolist() == list(range(steps))


@pytest.mark.launch
def test_a_rank_that_raises_is_named_with_its_phase(tmp_path, cli):
    faulty_hvbench = [sys.executable, "-P", faulty.__file__, "raise", 1, 7]
    errors = run(*gloo(2), *faulty_hvbench, *TRAIN, "--run-dir", tmp_path, status=None).stderr
    report = cli.json("report", tmp_path)
    assert [report["run"]["fault"][key] for key in ("rank", "step", "phase")] == [1, 7, "compute"]
    assert "failed" in report["run"]["message"]
    assert report["run"]["message"][:40] in errors
    assert "faulty_compute" in (tmp_path / "launch-0/host-0/rank-1.log").read_text()
    assert "--resume continues from the checkpoint of step 5" in " ".join(cli.text("report", tmp_path).split())


@pytest.mark.launch
def test_a_frozen_rank_0_is_named_by_another(tmp_path):
    with started(*gloo(2), "hvbench", "train", "deep-mnist", "--run-dir", tmp_path, *SMALL, *ENDLESS) as job:
        wait_for_steps(tmp_path)
        everything = job.children(recursive=True)
        psutil.Process(read_run(tmp_path).last.ranks[0].pid).send_signal(signal.SIGSTOP)
        job.communicate(timeout=120)
        wait_until(lambda: all(map(is_gone, everything)))
    fault = read_run(tmp_path).last.fault
    assert (fault.kind, fault.rank) == ("silent", 0)


def test_one_ranks_overflow_is_skipped_by_all_and_never_saved(tmp_path, cli, two_ranks):
    two_ranks(*TRAIN, "--run-dir", tmp_path, "--steps", 10, fault=("overflow", 1, 7))
    stored = read_run(tmp_path)
    assert stored[tables.STEPS].query("skipped == 1")[["step", "rank"]].sort_values("rank").to_numpy().tolist() == [
        [7, 0],
        [7, 1],
    ]
    assert cli.json("checkpoint", "verify", tmp_path)["ok"]
    assert not stored.last.notes


def test_a_replica_that_drifts_is_found_and_set_right(tmp_path, cli, two_ranks):
    two_ranks(*TRAIN, "--run-dir", tmp_path, "--steps", 20, fault=("drift", 1, 7))
    (note,) = cli.json("report", tmp_path)["run"]["notes"]
    assert "At step 10, output/bias had drifted on rank 1" in note


@pytest.mark.launch
def test_a_late_and_slow_rank_shares_the_folder_the_last_step_and_a_tiny_test_set(toy_digits, tmp_path, three_ranks):
    data = shutil.copytree(toy_digits, tmp_path / "data")
    for name, dimensions in (("t10k-images-idx3-ubyte", 3), ("t10k-labels-idx1-ubyte", 1)):
        write_idx(data / name, read_idx(data / name, dimensions)[:2])
    train = ["train", "deep-mnist", "--data", data, "--mode", "train_eval", *SMALL[:1], "--set=target.budget_s=3"]
    secrets = {"AWS_SECRET_ACCESS_KEY": "hunter2", "HTTPS_PROXY": "http://me:hunter2@localhost:1"}
    named = "--set=tracking.job=https://me:hunter2@example.org/?access_token=hunter2"
    three_ranks(*train, named, fault=("slow", 2, 0), cwd=tmp_path, env=secrets)
    (path,) = (tmp_path / "runs").iterdir()
    stored = read_run(path)
    assert stored.last.status == "complete"
    assert stored[tables.STEPS].groupby("rank")["step"].max().nunique() == 1
    assert stored[tables.EVALUATIONS].query("split == 'test'")["examples"].tolist() == [2]
    assert stored.last.hosts[0].environment["HOROVOD_GLOO_TIMEOUT_SECONDS"] == "300"
    run("hvbench", "report", path, env=secrets)
    assert not [file for file in path.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


@pytest.mark.launch
def test_a_stop_does_not_wait_for_an_evaluation(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    for stem, count in (("train", 16), ("t10k", 60_000)):
        write_idx(data / f"{stem}-images-idx3-ubyte", np.zeros((count, 28, 28), np.uint8))
        write_idx(data / f"{stem}-labels-idx1-ubyte", np.zeros(count, np.uint8))
    settings = {"eval.every_steps": 13, "eval.test": "always", "eval.batch_size": 1, "data.hold_out": "false"}
    train = ["hvbench", "train", "deep-mnist", "--data", data, "--run-dir", tmp_path, "--mode", "train_eval"]
    with started(*gloo(2), *train, *SMALL[:1], *sets(settings), env={"HOROVOD_GLOO_TIMEOUT_SECONDS": "77"}) as job:
        wait_until(lambda: line_count(tmp_path / "launch-0/host-0/steps-rank-1.csv") > 13, timeout_s=300)
        psutil.Process(read_run(tmp_path).last.ranks[1].pid).send_signal(signal.SIGTERM)
        assert "without the evaluation at step 13" in job.communicate(timeout=300)[0]
        assert job.returncode == 0
    stored = read_run(tmp_path)
    assert stored.last.status == "stopped"
    assert stored[tables.SAVES]["name"].iloc[-1] == "step-14"
    assert stored[tables.EVALUATIONS].query("split == 'test'").empty
    assert stored.last.hosts[0].environment["HOROVOD_GLOO_TIMEOUT_SECONDS"] == "77"


@pytest.mark.parametrize(
    ("controller", "number"),
    [("--gloo", signal.SIGINT), pytest.param("--mpi", signal.SIGKILL, marks=needs_mpi)],
    ids=["Ctrl-C", "kill -9 under MPI"],
)
@pytest.mark.launch
def test_no_rank_outlives_horovodrun(tmp_path, cli, controller, number):
    train = ["hvbench", "train", "deep-mnist", "--run-dir", tmp_path, *SMALL, *ENDLESS]
    with started("horovodrun", controller, "-np", 2, *train, start_new_session=True) as job:
        wait_for_steps(tmp_path)
        everything = job.children(recursive=True)
        try:
            (os.killpg if number == signal.SIGINT else os.kill)(job.pid, number)
            wait_until(lambda: all(map(is_gone, everything)), timeout_s=60)
        finally:
            for process in filter(is_alive, everything):
                process.kill()
    assert cli.json("report", tmp_path)["run"]["status"] == "stopped"
    assert cli.json("checkpoint", "verify", tmp_path)["ok"]


@needs_lab
@pytest.mark.cluster
def test_a_full_disk_keeps_the_last_checkpoint_and_the_run_resumes_with_more_room(tmp_path):
    """A checkpoint takes 39 MB."""
    script = """
        mount -t tmpfs -o size=60m disk "$1" && cd "$1" && shift && ! "$@" --set=checkpoint.keep=1 &&
        hvbench checkpoint verify run && cat /dev/zero > filler; hvbench report run && rm filler &&
        mount -o remount,size=200m . && "$@" --resume --steps 8
    """
    train = [*gloo(2), "hvbench", "train", "deep-mnist", "--run-dir", "run", *SMALL]
    ended = run("unshare", "--mount", "--map-root-user", "sh", "-c", script, "sh", tmp_path, *train)
    assert "Could not write the checkpoint" in ended.stderr
    assert "No space left" in ended.stdout
    assert "Resuming at step 5" in ended.stdout
    assert "Finished at step 8" in ended.stdout


@needs_lab
@pytest.mark.cluster
def test_a_cut_link_ends_the_job_on_both_hosts(tmp_path):
    path = tmp_path / "run"
    with lab_shell(tmp_path) as shell:
        ended = shell.start(*on_hosts("a:1,b:1"), "hvbench", "train", "deep-mnist", "--run-dir", path, *SMALL, *ENDLESS)
        wait_for_steps(path)
        ranks = [
            process
            for process in shell.process.children(recursive=True)
            if process.name() == "hvbench" and "train" in process.cmdline()
        ]
        shell.run("ip", "link", "set", "eth0", "down")
        status, output = ended()
        wait_until(lambda: all(map(is_gone, ranks)))
    assert status
    assert len(ranks) == 2
    assert "Rank 1 on b was silent for 8 s" in output
    assert read_run(path).last.message.startswith("Rank 1 on b was silent")


@needs_lab
@pytest.mark.cluster
def test_an_elastic_run_goes_on_when_a_host_is_lost_and_when_one_joins(tmp_path, cli):
    path = tmp_path / "run"
    hosts = tmp_path / "hosts"
    discover = tmp_path / "discover"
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
    report = cli.json("report", path)
    kept = first.hosts[0].name
    lost = first.hosts[1].name
    assert status == 0, output
    assert [launch["hosts"] for launch in report["launches"]] == [[kept, lost], [kept], [kept, "c"]], output
    assert read_run(path)[tables.STEPS].query("rank == 0")["step"].tolist() == list(range(report["run"]["steps"]))
    text = " ".join(cli.text("report", path).split())
    assert f"Rank 1 on {lost} was killed" in text
    assert f"without {lost}" in text
    assert "with c" in text
