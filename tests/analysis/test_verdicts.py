import numpy as np
import pandas as pd
import pytest

from hvbench.analysis.evidence.stretches import slow_stretches
from hvbench.rundir.reader import read_run
from tests.analysis.verdict_cases import CASES
from tests.support.made_up_run import EPOCH_S, STARTUP_S, findings_of, report_of, write_launch


@pytest.mark.parametrize("case", CASES)
def test_the_cause_its_ranks_and_its_words(tmp_path, case):
    settings, cause, ranks, words = CASES[case]
    bottleneck = findings_of(tmp_path, **settings)["bottleneck"]
    assert (bottleneck["cause"], bottleneck["ranks"]) == (cause, ranks), bottleneck
    assert words in bottleneck["summary"]
    assert "nan" not in bottleneck["summary"]


def test_an_ordinary_exchange_is_listed_at_its_whole_cost(tmp_path):
    bottleneck = findings_of(tmp_path, exchange_s=0.35, exchange_cpu_s=0.34)["bottleneck"]
    assert bottleneck["cause"] == "compute"
    assert "nothing else" not in bottleneck["summary"]
    (other,) = bottleneck["others"]
    assert other["cause"] == "communication"
    assert other["share"] == pytest.approx(0.35 / 1.35, abs=1e-3)


def test_the_account_covers_the_wall_clock_and_prices_the_cause(tmp_path):
    findings = findings_of(tmp_path, compute_s=(1.0, 1.0, 1.8, 1.0), input_s=(0.1,) * 4, exchange_s=0.3, pause_every=25)
    expected = dict.fromkeys(findings["time_account"], 0) | {"startup_s": STARTUP_S, "saving_s": 6}
    expected |= {"input_s": 5, "compute_s": 60 + 10, "straggler_wait_s": 30, "communication_s": 15}
    assert findings["time_account"] == pytest.approx(expected, abs=1e-3)
    assert sum(findings["time_account"].values()) == pytest.approx(findings["run"]["wall_s"])
    assert findings["bottleneck"]["cost_s"] == pytest.approx(40 * 0.8)


@pytest.mark.parametrize(
    ("change", "cause", "ranks", "main"),
    [
        ({"compute_s": (1.0, 2.5, 1.0, 1.0)}, "straggler", [1], "straggler"),
        ({"compute_s": (1.5,) * 4}, "unknown", [], "compute"),
    ],
)
def test_a_slowdown_is_placed_in_time(tmp_path, change, cause, ranks, main):
    findings = findings_of(tmp_path, steps=100, changed=(range(40, 65), change))
    (slowdown,) = findings["slowdowns"]
    assert [slowdown[key] for key in ("first_step", "last_step", "cause", "ranks")] == [40, 64, cause, ranks]
    assert slowdown["started_s"] == pytest.approx(EPOCH_S + STARTUP_S + 10 + 40 * 1.1, abs=0.01)
    assert findings["bottleneck"]["cause"] == main
    assert ("Steps 40 to 64 (1 min 5 s from 2023-11-14 22:14:19 UTC)" in findings["bottleneck"]["summary"]) == (
        main != "compute"
    )


def test_short_stretches_are_found_in_a_long_noisy_run_and_noise_is_not_one():
    step_s = np.random.RandomState(0).lognormal(0, 0.1, 50_000)
    assert slow_stretches(step_s) == []
    step_s[7000:7100] *= 5
    step_s[8000:8300] *= 1.6
    step_s[30_000] = 200
    found = [end for stretch in slow_stretches(step_s) for end in (stretch.start, stretch.stop)]
    assert found == pytest.approx([7000, 7100, 8000, 8300, 30_000, 30_001], abs=2)


@pytest.mark.parametrize(
    ("settings", "reconciliation", "foreign_bytes"),
    [
        ({}, "matches", None),
        ({"foreign_bytes_per_s": 50e6}, "foreign_traffic", 55e6),
        ({"foreign_bytes_per_s": 200e6, "queue_bytes": 0, "sent_bytes_per_step": 100e6}, "foreign_traffic", 220e6),
        ({"sent_bytes_per_step": 1e6}, "other_path", None),
        (
            {"sent_bytes_per_step": 1e8, "facts": lambda launch: setattr(launch, "collectives", "mpi")},
            "other_algorithm",
            None,
        ),
    ],
)
def test_bytes_are_reconciled(tmp_path, settings, reconciliation, foreign_bytes):
    network = findings_of(tmp_path, **settings)["network"]
    assert network["reconciliation"] == reconciliation
    assert network["foreign_bytes_per_step"] == (foreign_bytes and pytest.approx(foreign_bytes, rel=0.02))


@pytest.mark.parametrize(
    ("gpu", "waiting"),
    [
        ({"utilization_pct": 100, "power_w": 43.0}, 1),
        ({"utilization_pct": 100, "power_w": 230.0}, 0),
        ({"utilization_pct": 5, "power_w": 43.0}, 0),
        ({"utilization_pct": 100, "power_w": 130.0, "sm_activity_pct": 9.0}, 1),
        ({"utilization_pct": 100}, None),
    ],
)
def test_gpus_that_only_wait(tmp_path, gpu, waiting):
    assert findings_of(tmp_path, gpu=gpu)["gpus"][0]["waiting_share"] == waiting


def test_energy_and_what_was_spent_after_the_best_validation(tmp_path):
    path = tmp_path / "run"
    findings_of(path, gpu={"power_w": 200.0}, validation=[(20, 1.0), (50, 2.0)])
    evaluations = path / "launch-0/host-0/evaluations.csv"
    pd.read_csv(evaluations).assign(time_s=[EPOCH_S + 37, EPOCH_S + 70]).to_csv(evaluations, index=False)
    findings = report_of(read_run(path))
    assert findings["energy"] == {
        "gpu_j": pytest.approx(400 * 70.5, rel=0.01),
        "cpu_j": None,
        "measured_j": findings["energy"]["gpu_j"],
    }
    assert findings["after_best"] == pytest.approx({"steps": 30, "time_s": 33, "energy_j": 400 * 33.5}, rel=0.02)
    assert findings_of(tmp_path / "no readings")["energy"]["measured_j"] is None


@pytest.mark.parametrize(
    ("rss_bytes", "growing"),
    [(lambda age_s: 1e9 + 1e6 * age_s, True), (lambda age_s: 1e9 + 2e7 * min(age_s, 45), False)],
)
def test_a_leak_is_told_from_a_cache_that_fills(tmp_path, rss_bytes, growing):
    growth = findings_of(tmp_path, process=lambda rank, age_s: {"rss_bytes": rss_bytes(age_s * (rank == 3))})[
        "memory_growth"
    ]
    assert growth["growing"] is growing
    if growing:
        assert (growth["where"], growth["bytes_per_hour"]) == ("rank 3 on b", pytest.approx(3.6e9))


def of_a_users_loop(path, edit, **settings):
    write_launch(path, facts=lambda launch: setattr(launch, "source", "api"), **settings)
    for file in path.glob("launch-0/*/steps*"):
        edit(pd.read_csv(file)).to_csv(file, index=False)


def test_a_loop_that_keeps_its_own_allreduce_is_told_what_is_missing(tmp_path):
    of_a_users_loop(tmp_path, lambda steps: steps.drop(columns=["compute_s", "wait_s", "update_s", "exchanged_bytes"]))
    bottleneck = report_of(read_run(tmp_path))["bottleneck"]
    assert bottleneck["cause"] == "unknown"
    assert "`allreduce`" in bottleneck["advice"]


def sleeping_in(phase, ranks=range(4), **more_columns):
    """Moves 0.6 s of the ranks' compute into another phase, and lets the other ranks wait for as long."""

    def edit(steps):
        elsewhere = phase if steps["rank"].iloc[0] in ranks else "wait_s"
        steps = steps.assign(compute_s=steps["compute_s"] - 0.6, compute_cpu_s=0.4)
        steps[elsewhere] += 0.6
        return steps.assign(**more_columns) if elsewhere == phase else steps

    return edit


def without_input(steps):
    return steps.drop(columns="input_s")


def with_long_breaks_between_epochs(steps):
    return steps.assign(time_s=steps["time_s"] + 8 * (steps["step"] // 10))


@pytest.mark.parametrize(
    ("edit", "cause", "ranks", "words"),
    [
        (
            sleeping_in("other_s", user_code_s=0.6, user_code_cpu_s=0.0),
            "user_code",
            [],
            "600 ms of a 1.1 s step on every rank",
        ),
        (sleeping_in("other_s", [2], user_code_s=0.6, user_code_cpu_s=0.0), "user_code", [2], "rank 2 on b"),
        (sleeping_in("other_s", user_code_s=0.6, user_code_cpu_s=0.6), "unknown", [], "`run.log` after the update"),
        (sleeping_in("update_s", update_cpu_s=0.0), "unknown", [], "in the update phase"),
        (sleeping_in("update_s", update_cpu_s=0.6), "compute", [], "takes 1 s"),
        (sleeping_in("other_s"), "unknown", [], "only 36% of the time"),
        (without_input, "unknown", [], "steps_per_execution=1"),
        (with_long_breaks_between_epochs, "user_code", [], "Between epochs, 24 s"),
    ],
)
def test_time_in_a_users_loop_that_is_not_compute(tmp_path, edit, cause, ranks, words):
    of_a_users_loop(tmp_path, edit, cpu_share=(1,) * 4)
    bottleneck = report_of(read_run(tmp_path))["bottleneck"]
    assert (bottleneck["cause"], bottleneck["ranks"]) == (cause, ranks), bottleneck
    assert words in bottleneck["summary"]


def test_an_update_whose_cpu_time_was_not_recorded_is_judged_by_the_samples(tmp_path):
    of_a_users_loop(tmp_path, sleeping_in("update_s"), process=lambda rank, age_s: {"user_s": 0.37 * age_s})
    assert "in the update phase" in report_of(read_run(tmp_path))["bottleneck"]["summary"]


def test_a_save_on_rank_0_alone_is_not_the_others_wait(tmp_path):
    def wait_it_out(steps):
        waited_s = 3.0 * ((steps["rank"] > 0) & (steps["step"] == 25))
        longer = steps.assign(step_s=steps["step_s"] + waited_s, wait_s=steps["wait_s"] + waited_s)
        return longer.assign(time_s=steps["time_s"] - waited_s)

    of_a_users_loop(tmp_path, wait_it_out, pause_every=25)
    assert report_of(read_run(tmp_path))["step_time"]["phases"]["wait_s"] == pytest.approx(0.1, abs=1e-4)


@pytest.mark.parametrize(("columns", "cause"), [({}, "checkpoint"), ({"user_code_s": 0.0}, "user_code")])
def test_time_around_a_save_is_the_saves_unless_the_loop_has_code_of_a_users(tmp_path, columns, cause):
    def with_longer_pauses(steps):
        return steps.assign(time_s=steps["time_s"] + 20 * (steps["step"] // 10), **columns)

    of_a_users_loop(tmp_path, with_longer_pauses, pause_every=10)
    assert report_of(read_run(tmp_path))["bottleneck"]["cause"] == cause


def test_the_ranks_own_bytes_are_whole_beside_many_pauses(tmp_path):
    network = findings_of(tmp_path, pause_every=2, queue_bytes=0)["network"]
    assert network["hosts"][0]["own_bytes_per_step"] == pytest.approx(150e6, rel=0.02)


@pytest.mark.parametrize(
    ("changes", "is_full"),
    [
        ({}, True),
        ({"facts": lambda launch: setattr(launch, "collectives", "mpi")}, True),
        ({"queued_share": 0.25}, False),
        ({"hidden_s": None}, False),
        ({"exchange_cpu_s": 0.7}, False),
        ({"exchange_s": 0.3}, False),
    ],
)
def test_a_full_link_may_idle_between_buckets_if_the_step_waits_for_it(tmp_path, changes, is_full):
    settings = {"exchange_s": 1.1, "hidden_s": 0.5, "exchange_cpu_s": 0.1, "queue_bytes": 900_000, "queued_share": 0.55}
    assert findings_of(tmp_path, **settings | changes)["network"]["link_full"] is is_full


def test_under_wait_free_exchange_the_rate_counts_all_of_it_and_the_verdict_only_what_is_waited_for(tmp_path):
    full_link = {"exchange_cpu_s": 0.02, "queue_bytes": 900_000}
    hidden = findings_of(tmp_path / "hidden", exchange_s=0.05, hidden_s=0.55, **full_link)
    assert hidden["network"]["exchange_bytes_per_s"] == pytest.approx(150e6 / 0.6, rel=0.02)
    assert (hidden["network"]["link_full"], hidden["bottleneck"]["cause"]) == (True, "compute")
    verdict = findings_of(tmp_path / "exposed", exchange_s=0.9, hidden_s=0.6, **full_link)["bottleneck"]
    assert verdict["cause"] == "link"
    assert "besides 600 ms during the backward pass" in verdict["summary"]
    assert "exchange.mode" not in verdict["advice"]
    assert "exchange.compression=fp16" not in verdict["advice"]
    slower = findings_of(tmp_path / "slower", exchange_s=3.0, **full_link)["bottleneck"]
    assert "exchange.compression=fp16" in slower["advice"]
    assert "exchange.mode=wait_free" in str(
        findings_of(tmp_path / "vanilla", exchange_s=1.5, **full_link)["bottleneck"]
    )
