"""Under Gloo, a host's gradients cross its link once, however many ranks it has."""

import json
import sys
from pathlib import Path

import pytest

from hvbench.rundir.reader import read_run
from tests.support.launch import lab, needs_lab, needs_torch, on_hosts, run, sets

pytestmark = [pytest.mark.cluster, needs_lab]
CHECKS = Path(__file__).parents[1] / "support/sums_by_host.py"


@needs_torch
@pytest.mark.parametrize(
    ("hosts", "most_hosts", "copies_of_a_sum"),
    [
        ("a:3,b:3", 2, 1.0),
        pytest.param("a:2,b:2,c:2", 4, 4 / 3, marks=pytest.mark.exhaustive),
        pytest.param("a:2,b:2,c:2", 2, 5 / 3, marks=pytest.mark.exhaustive),
        pytest.param("a:3,b:1", 4, 1.5, marks=pytest.mark.exhaustive),
    ],
)
def test_sums_and_gathers_are_right_and_send_what_is_expected(hosts, most_hosts, copies_of_a_sum):
    # A long cycle, so that Horovod's own messages add little on a slow machine.
    job = ["env", "HOROVOD_CYCLE_TIME=50", f"HOROVOD_GLOO_BY_HOST_UP_TO={most_hosts}", sys.executable, "-P", CHECKS]
    output = run(*lab("--hosts", hosts.count(":"), "--share-cores"), *on_hosts(hosts), *job).stdout
    copies = json.loads(output.partition("COPIES")[2].splitlines()[0])
    assert copies == pytest.approx({"sum": copies_of_a_sum, "gather": copies_of_a_sum / 2}, rel=0.1)


def test_training_sums_by_host_and_the_report_expects_those_bytes(toy_digits, tmp_path, cli, one_rank):
    def arguments(name, batch):
        settings = {"batch.size": batch, "exchange.factors": "false", "model.dropout": 0, "precision": "float32"}
        settings |= {"mode": "train", "optimizer.epsilon": 1e-4}
        return [
            "train",
            "deep-mnist",
            "--data",
            toy_digits,
            "--run-dir",
            tmp_path / name,
            "--steps",
            8,
            *sets(settings),
        ]

    output = run(*lab("--link", "500mbit"), *on_hosts("a:2,b:2"), "hvbench", *arguments("four", 4)).stdout
    one_rank(*arguments("one", 16))

    assert "these cross its link once" in output
    assert read_run(tmp_path / "four").last.sums_by_host
    network = cli.json("report", tmp_path / "four")["network"]
    assert network["expected_bytes_per_step"] == 4 * 3_274_634
    assert network["reconciliation"] == "matches"
    assert cli.json("checkpoint", "diff", tmp_path / "four", tmp_path / "one")["max_abs_difference"] < 5e-5


@pytest.mark.exhaustive
def test_hosts_that_would_send_differently_are_refused_and_do_not_hang(tmp_path):
    only_on_a = 'export HOROVOD_GLOO_BY_HOST_UP_TO=$((4 - 4 * HOROVOD_CROSS_RANK)); exec "$@"'
    train = ["hvbench", "train", "deep-mnist", "--run-dir", tmp_path / "run", "--steps", 2]
    ended = run(*lab(), *on_hosts("a:2,b:2"), "sh", "-c", only_on_a, "sh", *train, status=None)
    assert "Host b would send its gradients round a ring" in ended.stdout + ended.stderr
