"""Real launches over real ssh. Host b sees neither the run directory nor host a's cache."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support import faulty
from tests.support.launch import lab, needs_lab, needs_mpi, on_hosts, run, sets

pytestmark = [pytest.mark.cluster, needs_lab]


def on_two_hosts(folder, *command, options=(), **expectations):
    hidden = ["--private", folder, "--private", os.environ["HVBENCH_CACHE"]]
    return run(*lab(*hidden, *options), *command, cwd="/", **expectations)


def assert_everything_came_from_b(path, ranks_on_b, steps):
    stored = read_run(path)
    assert stored.last.hosts[1].spool
    assert not Path(stored.last.hosts[1].spool).exists()
    from_b = {name: frame[frame["host"] == "b"] for name, frame in stored.frames.items()}
    assert from_b["steps"].groupby("rank").size().to_dict() == dict.fromkeys(ranks_on_b, steps)
    assert set(from_b["processes"]["rank"]) == set(ranks_on_b)
    last_step = stored[tables.STEPS].iloc[-1]
    for name in ("nics", "cpu", "disk", "sidecar"):
        assert from_b[name]["time_s"].max() >= last_step["time_s"] + last_step["step_s"] - 0.1, name
    assert (path / f"launch-0/host-1/rank-{ranks_on_b[-1]}.log").exists()
    return stored


@pytest.mark.exhaustive
def test_transformer_base_on_multi30k(shared, tmp_path, cli):
    path = tmp_path / "run"
    train = ["hvbench", "train", "transformer-base", "--data", shared / "data/multi30k", "--run-dir", path]
    launched = on_two_hosts(tmp_path, *on_hosts("a:2,b:2"), *train, "--steps", 4, "--set=batch.size=16")
    try:
        assert "<stderr>" not in launched.stderr
        assert "step 4/4" in launched.stdout
        assert_everything_came_from_b(path, [2, 3], 4)
        report = cli.json("report", path)
        size = cli.json("checkpoint", "size", path)
    finally:
        shutil.rmtree(path / "checkpoints")
    overview = [report["run"][key] for key in ("status", "steps", "ranks", "hosts", "parameters", "synthetic_data")]
    assert overview == ["complete", 4, 4, ["a", "b"], 60_880_896, False]
    assert report["network"]["expected_bytes_per_step"] == 4 * 60_880_896
    assert report["network"]["measured_bytes_per_step"] == pytest.approx(4 * 60_880_896, rel=0.05)
    assert size["total_bytes"] == pytest.approx(12 * 60_880_896, rel=1e-4)


@pytest.mark.alone
def test_a_capped_link_is_measured_and_blamed_and_clocks_line_up(toy_digits, tmp_path, cli):
    path = tmp_path / "run"
    settings = sets({"batch.size": 4, "exchange.factors": "false"})
    train = ["hvbench", "train", "deep-mnist", "--data", toy_digits, "--run-dir", path, *settings]
    options = ["--link", "200mbit", "--clock-skew", 5000]
    on_two_hosts(tmp_path, *on_hosts("a:2,b:2"), *train, "--steps", 6, options=options)
    on_two_hosts(tmp_path, *on_hosts("a:1,b:1"), *train, "--steps", 18, "--resume", options=options)
    steps = read_run(path)[tables.STEPS]
    assert steps.groupby("step").size().tolist() == [4] * 6 + [2] * 12
    assert steps.groupby("step")["time_s"].agg(lambda times_s: times_s.max() - times_s.min()).median() < 1
    report = cli.json("report", path)
    assert report["network"]["measured_bytes_per_step"] == pytest.approx(4 * 3_274_634, rel=0.05)
    assert report["network"]["exchange_bytes_per_s"] < 1.1 * 200e6 / 8
    assert report["network"]["hidden_exchange_s"] > 0
    assert report["bottleneck"]["cause"] == "link"
    assert "advertises 10 Gbit/s" in report["bottleneck"]["summary"]
    assert report["network"]["reconciliation"] == "matches"
    assert report["throughput"]["model_flop_utilization"] > 0
    # At half the rate, the gradients spend as long again on the wire.
    wire_s = 8 * 4 * 3_274_634 / 200e6
    slower_s = cli.json("predict", path, "--link", "100mbit")["step_s"]
    assert slower_s - report["step_time"]["mean_s"] == pytest.approx(wire_s, rel=0.2)
    assert [machine["hosts"] for machine in report["machines"]] == [["a", "b"]]


def test_a_rank_that_hangs_on_b_is_named_with_its_phase_while_samples_still_arrive(tmp_path, cli):
    path = tmp_path / "run"
    hangs_at_step_7 = [sys.executable, "-P", faulty.__file__, "sleep", 1, 7]
    settings = sets({"batch.size": 4, "checkpoint.every_steps": 5, "faults.stall_s": 12})
    train = ["train", "deep-mnist", "--run-dir", path, *settings]
    errors = on_two_hosts(tmp_path, *on_hosts("a:1,b:1"), *hangs_at_step_7, *train, status=None).stderr
    overview = cli.json("report", path)["run"]
    assert [overview["fault"][key] for key in ("rank", "step", "phase")] == [1, 7, "compute"]
    assert "made no progress for 12 s" in overview["message"]
    assert overview["message"][:40] in errors
    assert "--resume continues from the checkpoint of step 5" in " ".join(cli.text("report", path).split())
    stored = read_run(path)
    assert stored.last.hosts[1].spool
    assert stored.last.fault.kind == "hung"
    assert stored.last.fault.host == "b"
    steps_of_b = stored[tables.STEPS].query("host == 'b'")
    assert steps_of_b["step"].tolist() == list(range(7))
    hung_at_s = (steps_of_b["time_s"] + steps_of_b["step_s"]).max()
    assert stored.samples(tables.CPU, "b")["time_s"].max() > hung_at_s + 8
    assert "faulty_compute" in (path / "launch-0/host-1/rank-1.log").read_text()


@needs_mpi
@pytest.mark.exhaustive
def test_under_mpi_with_uneven_hosts(tmp_path, cli):
    train = ["hvbench", "train", "deep-mnist", "--run-dir", tmp_path / "run", "--steps", 8, "--benchmark"]
    launched = on_two_hosts(tmp_path, "horovodrun", "--start-timeout", 120, "-np", 3, "-H", "a:1,b:2", *train)
    assert "Synthetic data" in launched.stdout
    assert assert_everything_came_from_b(tmp_path / "run", [1, 2], 8).last.collectives == "mpi"
    assert "--benchmark" in cli.error("checkpoint", "size", tmp_path / "run")


def test_data_that_b_lacks_is_named_once_and_leaves_no_run(toy_digits, tmp_path):
    train = ["hvbench", "train", "deep-mnist", "--data", toy_digits, "--run-dir", tmp_path / "run"]
    refused = on_two_hosts(tmp_path, *on_hosts("a:1,b:1"), *train, options=["--private", toy_digits], status=None)
    assert refused.stderr.count("Error: On host b: ") == 1
    assert not (tmp_path / "run").exists()


def test_data_that_differs_on_b_is_refused(toy_digits, tmp_path):
    script = """
        cd "$1" && tar c train-* | ssh b tar x -C "$1" && cd / &&
        horovodrun --gloo --start-timeout 120 --network-interfaces eth0 -np 2 -H a:1,b:1 \\
            hvbench train deep-mnist --data "$1" --run-dir "$2" --steps 1
    """
    refused = run(*lab("--private", toy_digits), "sh", "-c", script, "sh", toy_digits, tmp_path, status=None)
    assert "differs between a and b" in refused.stderr
