import numpy as np
import pandas as pd
import pytest

from hvbench.analysis.learning.curve import judge_curve
from hvbench.analysis.learning.target import time_to_target
from hvbench.analysis.measures.network import expected_bytes_per_step
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import STARTUP_S, findings_of, report_of, write_launch


def test_warm_up_saving_and_time_between_launches_are_not_step_time(tmp_path):
    write_launch(tmp_path, pause_every=25)
    findings = findings_of(tmp_path, number=1, start_step=50, pause_every=25)
    assert [findings["step_time"][key] for key in ("mean_s", "p95_s", "timed_steps")] == pytest.approx([1.1, 1.1, 80])
    assert findings["throughput"]["examples_per_s"] == pytest.approx(200 / 1.1)
    assert findings["throughput"]["target_tokens_per_s"] is None
    expected = {"startup_s": 2 * STARTUP_S, "compute_s": 120, "communication_s": 10, "saving_s": 12}
    parts = {key: seconds for key, seconds in findings["time_account"].items() if (seconds or 0) > 1e-3}
    assert parts == pytest.approx(expected, abs=1e-3)
    assert "wall_clock" not in findings
    assert (findings["run"]["wall_s"], findings["run"]["steps"]) == (pytest.approx(152), 100)
    assert findings["monitoring"][1]["core_share"] == pytest.approx(0.004, rel=1e-3)


def test_a_score_has_the_time_of_the_steps_before_it_or_none_if_some_are_missing(tmp_path):
    write_launch(tmp_path, pause_every=25)
    learning = findings_of(tmp_path, number=1, start_step=40, validation=[(60, 2.0)])["learning"]
    assert learning["validation"]["training_s"] == pytest.approx(60 * 1.1 + 2 * 10)
    (tmp_path / "launch-0/host-0/steps-rank-0.csv").unlink()
    assert report_of(read_run(tmp_path))["learning"]["validation"]["training_s"] is None


def test_speed_describes_the_last_arrangement_of_ranks_only(tmp_path):
    write_launch(tmp_path)
    findings = findings_of(tmp_path, number=1, start_step=50, compute_s=(2.0, 2.0))
    assert findings["throughput"]["examples_per_s"] == pytest.approx(100 / 2.1)


def test_bytes_are_those_of_the_one_interface_that_carried_them(tmp_path):
    network = findings_of(tmp_path, exchange_s=0.5)["network"]
    assert (network["expected_bytes_per_step"], network["interface"]) == (150e6, "eth0")
    assert network["measured_bytes_per_step"] == pytest.approx(150e6, rel=0.005)


def test_infiniband_ports_are_added_up(tmp_path):
    folder = write_launch(tmp_path, sent_bytes_per_step=1000) / "launch-0/host-0"
    times_s = pd.read_csv(folder / "cpu.csv")["time_s"].tolist()
    tables.TableWriter(folder, tables.INFINIBAND).append(
        {"time_s": time_s, "name": port, "sent_bytes": 1e6 * (time_s - times_s[0])}
        for time_s in times_s
        for port in ("mlx5_0:1", "mlx5_1:1")
    )
    network = report_of(read_run(tmp_path))["network"]
    assert (network["interface"], network["measured_bytes_per_step"]) == ("infiniband", pytest.approx(2.2e6, rel=1e-3))


@pytest.mark.parametrize(("hosts", "gradients"), [([0, 0], 0), ([0, 1], 1), ([0, 0, 1, 1], 1.5), ([0, 1, 0, 1], 3)])
def test_a_ring_crosses_the_link_once_per_change_of_host(tmp_path, hosts, gradients):
    launch = read_run(write_launch(tmp_path, steps=1, compute_s=(1.0,) * len(hosts))).last
    for rank, host in zip(launch.ranks, hosts, strict=True):
        rank.host = host
    assert expected_bytes_per_step(launch, 1.0) == gradients


@pytest.mark.parametrize("lag_s", [0.0, 0.5, -0.5])
def test_the_lag_and_the_fold_find_where_the_traffic_is(tmp_path, lag_s):
    settings = {"compute_s": (3.07,) * 4, "exchange_s": 1.0, "traffic_lag_s": lag_s}
    correlation = findings_of(tmp_path, **settings)["network"]["correlation"]
    assert correlation["lag_s"] == pytest.approx(lag_s, abs=0.01)
    assert correlation["exchange_r"] > 0.99
    folded = np.array(correlation["folded_bytes_per_s"])
    assert folded[int((3.57 + lag_s) % 4.07 / 4.07 * 40)] == pytest.approx(150e6, rel=0.05)
    assert folded[15] == 0


def test_step_time_is_not_correlated_with_a_rate_that_follows_from_it(tmp_path):
    uneven = {"compute_s": (3.0,) * 4, "changed": (range(0, 50, 2), {"compute_s": (4.0,) * 4})}
    assert findings_of(tmp_path, **uneven)["network"]["correlation"]["step_time_r"] is None

    for file in tmp_path.glob("launch-0/*/steps*"):
        steps = pd.read_csv(file)
        steps.assign(exchanged_bytes=np.where(steps["step"] % 2, 1e8, 2e8)).to_csv(file, index=False)
    assert report_of(read_run(tmp_path))["network"]["correlation"]["step_time_r"] == pytest.approx(1)


def test_steps_shorter_than_the_sampling_are_not_correlated(tmp_path):
    correlation = findings_of(tmp_path, compute_s=(0.1,) * 4)["network"]["correlation"]
    assert (correlation["resolved"], correlation["exchange_r"], correlation["folded_bytes_per_s"]) == (
        False,
        None,
        None,
    )


def test_what_was_not_measured_is_null(tmp_path):
    unsampled = findings_of(tmp_path / "unsampled", sampled=False)
    assert unsampled["network"]["measured_bytes_per_step"] is None
    assert unsampled["machines"][0]["cores_used_by_ranks"] is None
    assert unsampled["monitoring"][0]["core_share"] is None
    one_step = findings_of(tmp_path / "one step", steps=1)
    assert one_step["step_time"]["mean_s"] is None
    assert one_step["throughput"]["examples_per_s"] is None
    (gpu, _) = findings_of(tmp_path / "mig", gpu={"power_w": 43.0})["gpus"]
    assert [gpu[key] for key in ("power_mean_w", "utilization_mean_pct", "memory_peak_bytes")] == [43, None, None]


STEPS = np.arange(100, 3100, 100)
FALLING = pd.Series(0.1 + 3 * np.exp(-np.arange(3000) / 1000))


@pytest.mark.parametrize(
    ("curve", "training", "verdict"),
    [
        (1 + 3 * np.exp(-STEPS / 1500), FALLING, "improving"),
        (1 + 3 * np.exp(-STEPS / 200), FALLING, "converged"),
        (1 + 3 * np.exp(-STEPS / 200) + STEPS / 8000, FALLING, "overfitting"),
        (1 + STEPS / 500, pd.Series(1 + np.arange(3000) / 500), "diverged"),
    ],
)
def test_the_learning_verdict_survives_noise(curve, training, verdict):
    noisy = [pd.Series(curve + np.random.RandomState(seed).normal(0, 0.01, 30), STEPS) for seed in range(100)]
    assert sum(judge_curve(validation, training, False)[0] == verdict for validation in noisy) >= 90


@pytest.mark.parametrize("count", [6, 10, 20])
def test_a_noisy_plateau_with_few_validations_is_seldom_called_overfitting_or_improving(count):
    steps = np.linspace(3000 / count, 3000, count)
    curves = 1 + 3 * np.exp(-steps / 200) + np.random.RandomState(0).normal(0, 0.05, (100, count))
    verdicts = [judge_curve(pd.Series(curve, steps), FALLING, False)[0] for curve in curves]
    assert verdicts.count("overfitting") + verdicts.count("improving") <= 5


def test_a_flat_start_is_not_convergence_and_one_spike_is_not_overfitting():
    flat = pd.Series(np.full(30, 3.1), STEPS)
    assert judge_curve(flat, pd.Series(np.full(3000, 3.1)), False)[0] == "unknown"
    spiked = pd.Series(1 + 3 * np.exp(-STEPS / 200) + (STEPS == 3000), STEPS)
    assert judge_curve(spiked, FALLING, False)[0] != "overfitting"


def test_a_curve_too_noisy_to_judge_is_not_called_converged():
    noisy = [pd.Series(1 + 3 * np.exp(-STEPS / 200) + 0.2 * np.sin(STEPS * turn), STEPS) for turn in (1.55, 1.23)]
    assert [judge_curve(curve, FALLING, False)[0] for curve in noisy] == ["unknown", "unknown"]


def test_another_arrangement_without_timed_steps_does_not_borrow_the_old_ones(tmp_path):
    write_launch(tmp_path, exchange_s=2.0)
    findings = findings_of(tmp_path, number=1, start_step=50, steps=1, hosts=["a"], compute_s=(1.0,))
    assert (findings["step_time"]["mean_s"], findings["bottleneck"]["cause"]) == (None, "unknown")


def test_an_accuracy_beside_a_loss_of_nan_reaches_no_target(tmp_path):
    def racing(launch):
        launch.config["target.validation"] = 0.4

    path = write_launch(tmp_path, validation=[(10, float("nan")), (20, float("inf")), (30, 1.0)], facts=racing)
    assert time_to_target(read_run(path)).validation.step == 30
