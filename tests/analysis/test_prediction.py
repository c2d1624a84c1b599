import json

import pytest

from hvbench.units import link_bits_per_s
from tests.support.made_up_run import write_launch

# 150 MB a step. A link of 1 Gbit/s carries that in 1.275 s, after Ethernet's and TCP's headers.
FREE = {"exchange_s": 0.1, "exchange_cpu_s": 0.1, "queue_bytes": 0}
CAPPED = {"exchange_s": 1.315, "exchange_cpu_s": 0.125, "queue_bytes": 900_000}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    settings = {
        "free": FREE,
        "capped": CAPPED,
        "wait-free": CAPPED | {"exchange_s": 0.715, "hidden_s": 0.6},
        "straggler": FREE | {"compute_s": (1.0, 1.0, 2.0, 1.0)},
        "alone": {"hosts": ["a"], "compute_s": (1.0,), "exchange_s": 0.0},
        "halved": CAPPED
        | {"facts": lambda launch: (launch.config.update(compression="fp16"), setattr(launch, "source", "api"))},
        "too short": {"steps": 1},
    }
    return {name: write_launch(tmp_path_factory.mktemp("run"), **own) for name, own in settings.items()}


@pytest.mark.parametrize(
    ("run", "flags", "step_s"),
    [
        ("free", [], 1.1),
        ("capped", [], 2.315),
        ("free", ["--link", "1gbit"], 2.315),
        ("capped", ["--link", "100gbit"], 1.1),
        ("capped", ["--compression", "fp16"], 1.12 + 1.275 / 2),
        ("halved", ["--compression", "fp16"], 2.315),
        ("halved", ["--compression", "none"], 1 + 0.04 / 3 + 2 * 1.275),
        ("capped", ["--accumulation", 4], 5.315),
        ("wait-free", [], 1.715),
        ("wait-free", ["--link", "500mbit"], 1.04 + 2 * 1.275 - 0.6),
        ("wait-free", ["--link", "100gbit"], 1.1),
        ("wait-free", ["--accumulation", 4], 4.715),
        ("wait-free", ["--ranks", 1], 1.0),
        ("straggler", ["--no-straggler"], 1.1),
        ("capped", ["--ranks", 1], 1.0),
        ("capped", ["--hosts", 1, "--ranks", 2], 1 + 0.1 / 1.5),
        ("free", ["--hosts", 1, "--ranks", 4], 2.2),
        ("capped", ["--ranks", 8], 1 + 1.315 * 1.75 / 1.5),
    ],
)
def test_the_predicted_step(cli, runs, run, flags, step_s):
    predicted = cli.json("predict", runs[run], *flags)
    assert predicted["step_s"] == pytest.approx(step_s, rel=0.01)
    assert predicted["low_s"] < predicted["step_s"] < predicted["high_s"]
    assert predicted["scaling_efficiency_low"] <= predicted["scaling_efficiency"] + 1e-9
    assert predicted["scaling_efficiency"] <= predicted["scaling_efficiency_high"] + 1e-9


def test_more_ranks_are_an_extrapolation_whose_efficiency_falls_and_whose_range_widens(cli, runs):
    same, more, most = (cli.json("predict", runs["capped"], "--ranks", ranks) for ranks in (4, 64, 1024))
    assert [(p["hosts"], p["extrapolation"]) for p in (same, more, most)] == [(2, False), (32, True), (512, True)]
    assert same["scaling_efficiency"] == pytest.approx(1 / 2.315, rel=0.01)
    assert same["scaling_efficiency"] > more["scaling_efficiency"] > most["scaling_efficiency"]
    assert same["high_s"] / same["low_s"] < more["high_s"] / more["low_s"] < most["high_s"] / most["low_s"]
    assert cli.text("predict", runs["capped"], "--hosts", 8).startswith("Extrapolated to 16 ranks on 8 hosts")


def write_netbench(folder, largest_bytes=1 << 26, **changes):
    unused = dict.fromkeys(("repeats", "low_s", "high_s", "algbw_bytes_per_s", "busbw_bytes_per_s"), 1)
    sizes = [{"bytes": n, "time_s": 0.005 + n / 50e6, "cpu_s": n / 1e9} | unused for n in (4, largest_bytes)]
    result = {"format": "hvbench-netbench", "ranks": 2, "hosts": ["x", "y"], "device": "cpu", "collectives": "gloo"}
    file = folder / "net.json"
    file.write_text(json.dumps(result | {"cycle_time_s": 0.005, "latency_s": 0.005, "sizes": sizes} | changes))
    return file


def test_netbench_replaces_what_a_single_rank_must_assume(cli, runs, tmp_path):
    assert "10 Gbit/s is assumed" in cli.text("predict", runs["alone"], "--ranks", 2)
    predicted = cli.json("predict", runs["alone"], "--calibration", write_netbench(tmp_path))
    assert (predicted["hosts"], predicted["step_s"]) == (2, pytest.approx(3.005, rel=0.002))
    assert "assumed" not in " ".join(predicted["assumptions"])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "2 ranks on x, y, and the run had 4 ranks on a, b"),
        ({"hosts": ["a", "b"]}, "2 ranks on a, b, and the run had 4 ranks on a, b"),
        ({"collectives": "mpi"}, "over mpi, and the run over gloo"),
    ],
)
def test_a_calibration_of_another_cluster_is_named_as_that(cli, runs, tmp_path, changes, words):
    assert words in cli.text("predict", runs["free"], "--calibration", write_netbench(tmp_path, **changes))


def test_a_calibration_of_the_runs_own_cluster_needs_no_remark(cli, runs, tmp_path):
    file = write_netbench(tmp_path, hosts=["b", "a"], ranks=4)
    assert cli.json("predict", runs["free"], "--calibration", file)["assumptions"] == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"device": "gpu"}, "measured on GPUs, and the run trained on CPUs"), ({"largest_bytes": 4096}, "--max-size")],
)
def test_a_calibration_that_says_nothing_about_the_run_is_refused(cli, runs, tmp_path, changes, words):
    assert words in cli.error("predict", runs["free"], "--calibration", write_netbench(tmp_path, **changes))


@pytest.mark.parametrize(
    ("run", "flags", "message"),
    [
        ("too short", [], "no timed steps"),
        ("free", ["--ranks", 2, "--hosts", 3], "needs a rank"),
        ("free", ["--hosts", 600], "up to 1,024"),
    ],
)
def test_what_cannot_be_predicted(cli, runs, run, flags, message):
    assert message in cli.error("predict", runs[run], *flags)


def test_link_rates_as_people_write_them():
    spellings = ("1gbit", "1 Gbit/s", "1000Mbps", "1G", "1GbE", "1gb/s", "125MB/s", "1e9bit")
    assert {link_bits_per_s(text) for text in spellings} == {1e9}


def test_half_the_batch_halves_the_compute_and_leaves_the_exchange(cli, tmp_path):
    result = cli.json("predict", write_launch(tmp_path), "--batch", 25)
    assert (result["work_s"], result["exchange_s"]) == pytest.approx((0.5, 0.1))
    assert result["speedup"] == pytest.approx(0.5 * 1.1 / 0.6)
