"""Verdicts from a job's figures alone."""

import shlex

import pytest

from tests.importers.logs import INPUTS
from tests.importers.traces import ALLREDUCE, trace

SIXTEEN = ("--parameters", "25M", "--ranks", 16, "--hosts", 2, "--step-time", 2.3)
BENCHMARK = INPUTS / "nccl-tests.txt"
CASES = {
    "a ring needs 77%": (
        ("--parameters", 25_557_032, "--ranks", 4, "--hosts", 2, "--step-time", 1.6, "--link", "1gbit"),
        ("link", None, "767 Mbit/s"),
    ),
    "a ring needs 65%": ((*SIXTEEN, "--link", "1gbit"), ("link", None, "tree in place of a ring it would be 35%")),
    "a ring needs 7%": ((*SIXTEEN, "--link", "10gbit"), ("unknown", None, "--baseline-step-time")),
    "more bytes than can cross the link": (
        (*SIXTEEN, "--parameters", "7B", "--link", "1gbit"),
        ("unknown", None, "only the parameters that are trained"),
    ),
    "one host is much faster": (
        (*SIXTEEN, "--link", "1gbit", "--baseline-step-time", 0.25),
        ("link", 0.891, "scaling costs 89%"),
    ),
    "and the link has room": (
        (*SIXTEEN, "--link", "100gbit", "--baseline-step-time", 0.25),
        ("communication", 0.891, "explains less than half"),
    ),
    "and the link is not known": (
        ("--step-time", 2, "--baseline-step-time", 1),
        ("communication", 0.5, "Import again with --parameters"),
    ),
    "one host is as slow": (
        (*SIXTEEN, "--link", "1gbit", "--baseline-step-time", 2.2),
        ("unknown", None, "whatever limits one host"),
    ),
    "a benchmark shows a faster link": (
        (BENCHMARK, *SIXTEEN, "--link", "1gbit"),
        ("unknown", None, "benchmarked at 8.8 Gbit/s"),
    ),
    "a benchmark shows a slower link": (
        (BENCHMARK, *SIXTEEN, "--step-time", 0.2, "--link", "100gbit"),
        ("link", None, "benchmarked at 8.8 Gbit/s and stated as 100 Gbit/s"),
    ),
    "measured traffic has room": (
        (INPUTS / "link-a-fifth-full.sar", *SIXTEEN, "--link", "100gbit", "--baseline-step-time", 1.15),
        ("communication", 0.5, "20% of the link"),
    ),
    "sockets": (
        (INPUTS / "nccl-over-sockets.txt", "--step-time", 1, "--baseline-step-time", 0.5),
        ("communication", 0.5, "TCP sockets on eth0"),
    ),
}


@pytest.mark.parametrize(("given", "expected"), CASES.values(), ids=CASES)
def test_the_verdict_states_what_it_rests_on(imported, given, expected):
    cause, share, words = expected
    bottleneck = imported(*given).findings["bottleneck"]
    assert (bottleneck["cause"], bottleneck["share"]) == (cause, pytest.approx(share, abs=0.001))
    assert bottleneck["reason"] == ("rate" if cause == "link" else None)
    assert words in bottleneck["summary"]
    assert bool(bottleneck["remedies"]) == (cause != "unknown")


def test_a_faster_link_cannot_beat_one_host(imported):
    report = imported.report(*SIXTEEN, "--link", "1gbit", "--baseline-step-time", 0.25)
    (faster,) = [remedy for remedy in report["bottleneck"]["remedies"] if "10 Gbit/s" in remedy["change"]]
    assert 1.5 < faster["speedup_low"] < faster["speedup"] < faster["speedup_high"] < 2.3 / 0.25
    assert (report["run"]["ranks"], report["run"]["steps"], report["alerts"]) == (16, None, [])


@pytest.mark.parametrize("baseline", [(), ("--baseline-step-time", 0.25)])
def test_a_remedys_gain_is_what_its_command_predicts(imported, cli, baseline):
    result = imported(*SIXTEEN, "--link", "1gbit", *baseline)
    remedies = result.findings["bottleneck"]["remedies"]
    assert len(remedies) >= 3
    for remedy in remedies:
        predicted = cli.json(*shlex.split(remedy["command"])[1:])["points"][-1]
        for key in ("speedup_low", "speedup", "speedup_high"):
            assert remedy[key] == pytest.approx(predicted[key], rel=1e-4)


@pytest.mark.parametrize(("link", "cause"), [("25gbit", "link"), ("400gbit", "communication")])
def test_a_stated_link_is_held_against_a_traced_exchange(imported, link, cause):
    traced = trace([("gemm", 0, 50), (ALLREDUCE, 50, 99)], size=16)
    assert (
        imported(traced, "--parameters", "20M", "--hosts", 2, "--link", link).findings["bottleneck"]["cause"] == cause
    )


def test_one_ranks_wait_for_data_stands_for_all_ranks(imported):
    bottleneck = imported(INPUTS / "data-time-per-step.log", "--ranks", 4).findings["bottleneck"]
    assert (bottleneck["cause"], bottleneck["share"], bottleneck["ranks"]) == ("input", pytest.approx(0.8), [])
    assert "num_workers" in bottleneck["advice"]


def test_too_few_figures_and_swapped_ones_are_refused(imported):
    assert "swapped" in imported.error("--step-time", 0.25, "--baseline-step-time", 2.3)
    assert "--step-time" in imported.error("--parameters", "25M")


@pytest.mark.parametrize("typed", ["0.4", "400ms", "400 ms", "0,4 s", "0.4sec", "400ms/step", "0.4s/it", "2.5it/s"])
def test_a_time_as_it_is_typed(imported, typed):
    assert imported("--step-time", typed).launch.stated.step_s == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("typed", "words"),
    [("1,200ms", "thousands or decimals"), ("fast", "not a time"), ("0it/s", "not a time"), ("9GB", "not a time")],
)
def test_a_time_in_doubt_is_refused(imported, typed, words):
    assert words in imported.error("--step-time", typed)
