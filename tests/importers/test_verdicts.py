"""What the report makes of imported samples."""

import pytest

from tests.importers.logs import INPUTS, OPENSEQ2SEQ, table, timeline

LARGE_JOB = ("--parameters", "250M", "--step-time", 0.18, "--link", "100gbit")
SIXTEEN_RANKS = ("--ranks", 16, "--hosts", "alder,birch")
ONE_HOST = ("--ranks", 2, "--hosts", 1)
A_FIFTH_FULL = (INPUTS / "link-a-fifth-full.sar").read_text()
SPARE_GPUS = (INPUTS / "one-host-spare-gpus.txt").read_text()


def answer(report, key):
    return next(f"{one['answer']} {one['detail']}" for one in report["answers"] if one["id"] == key)


def test_measured_traffic_outweighs_the_estimate(imported):
    report = imported.report(A_FIFTH_FULL, *LARGE_JOB, *SIXTEEN_RANKS)
    assert report["bottleneck"]["cause"] == "unknown"
    assert "20% of the link's 100 Gbit/s" in report["bottleneck"]["summary"]
    assert answer(report, "network").startswith("Not the link of eth0")


@pytest.mark.parametrize(
    ("options", "cause", "words"),
    [
        (["--link", "25gbit"], "link", "80% of the link's 25 Gbit/s"),
        (["--link", "1gbit"], "unknown", "the link is faster than the stated 1 Gbit/s"),
        (["--link", "25gbit", *ONE_HOST], "unknown", "80% of the link's 25 Gbit/s"),
    ],
)
def test_a_link_is_the_limit_only_if_it_is_full_and_can_carry_gradients(imported, options, cause, words):
    bottleneck = imported(A_FIFTH_FULL, *options).findings["bottleneck"]
    assert bottleneck["cause"] == cause
    assert words in bottleneck["summary"]


def test_a_timelines_short_allreduce_outweighs_the_estimate(imported):
    findings = imported(timeline().replace("[10, 20]", "[1000, 500]"), "--hosts", 3, "--link", "12mbit").findings
    assert 8 * findings["network"]["needed_bytes_per_s"] == pytest.approx(0.89 * 12e6, rel=0.01)
    assert findings["bottleneck"]["cause"] == "unknown"


def test_an_estimate_says_what_it_assumes(imported):
    report = imported.report(INPUTS / "nccl-16-ranks.txt", *LARGE_JOB)
    assert [file["kind"] for file in report["imported"]] == ["nccl"]
    assert answer(report, "network").startswith("Probably, if float32 gradients go round a ring")
    assert "busy for 83% of each step. With float16 gradients it would be 42%." in report["bottleneck"]["summary"]


@pytest.mark.parametrize("name", ["lo0", "lo", "lo1", "docker0", "veth12ab"])
def test_traffic_within_the_host_is_not_the_links(imported, name):
    findings = imported((INPUTS / "aix-loopback.nmon").read_text().replace("lo0", name), "--link", "1gbit").findings
    (host,) = findings["network"]["hosts"]
    assert (host["interface"], host["mean_bytes_per_s"]) == ("en0", 1_024_000)
    assert findings["bottleneck"]["cause"] == "unknown"


def test_memory_on_aix(imported):
    (machine,) = imported(INPUTS / "aix-loopback.nmon").findings["machines"]
    assert (machine["memory_bytes"], machine["memory_peak_bytes"]) == (16 * 2**30, 12 * 2**30)


def test_an_idle_gpu_is_named(imported):
    report = imported.report(INPUTS / "one-idle-gpu.txt", *ONE_HOST)
    assert "GPU 1 on host-0 is idle, while GPU 0 on host-0 is at 80%" in report["bottleneck"]["summary"]
    assert answer(report, "hardware").startswith("No, GPU 1 on host-0 stood idle.")


def test_waiting_gpus_on_one_host_have_no_link_to_blame(imported):
    report = imported.report(SPARE_GPUS, *ONE_HOST)
    summary = report["bottleneck"]["summary"]
    assert "GPUs 0, 1 on host-0 show 100% utilisation at only 45 W" in summary
    assert "GPUs 2, 3 on host-0 hold no part of the job" in summary
    assert "A hang looks like this" in summary
    assert "faster link" not in summary
    assert answer(report, "hardware").startswith("Probably not: they are busy, but do little.")


@pytest.mark.parametrize(
    ("options", "spare", "cause"),
    [
        ([], [2, 3], "compute"),
        (["--ranks", 1], [2, 3], "compute"),
        (["--ranks", 3, "--hosts", 1], [3], "unknown"),
        (["--ranks", 4, "--hosts", 1], [], "unknown"),
    ],
)
def test_only_the_jobs_gpus_are_judged(imported, options, spare, cause):
    findings = imported(SPARE_GPUS.replace(" 46W", "240W").replace(" 45W", "240W"), *options).findings
    assert [gpu["index"] for gpu in findings["gpus"] if gpu["spare"]] == spare
    assert findings["bottleneck"]["cause"] == cause


def test_spare_gpus_take_none_of_the_jobs_energy(imported):
    findings = imported(SPARE_GPUS + SPARE_GPUS.replace("15:40:09", "15:40:19"), *ONE_HOST).findings
    assert findings["energy"]["gpu_j"] == 10 * (46 + 45)


@pytest.mark.parametrize("given", [OPENSEQ2SEQ, table(35)])
def test_without_evidence_the_verdict_is_unknown_and_says_what_to_record(imported, given):
    bottleneck = imported(given).findings["bottleneck"]
    assert bottleneck["cause"] == "unknown"
    assert "nvidia-smi --query-gpu=" in bottleneck["advice"]
    assert "sar -n DEV 1" in bottleneck["advice"]


def traffic(*mbits_per_s):
    rows = (f"10:{minute:02}:00 eth0 1.00 {mbit * 1e6 / 8192:.2f}\n" for minute, mbit in enumerate(mbits_per_s, 1))
    return "10:00:00 IFACE rxkB/s txkB/s\n" + "".join(rows)


@pytest.mark.parametrize(
    ("mbits_per_s", "cause"),
    [
        ([0] * 6 + [940] * 5 + [0], "link"),
        ([940, 0, 0] * 4, "unknown"),
        ([940] * 3 + [0] * 20, "unknown"),
    ],
    ids=["a capture longer than the job", "bursts", "a download"],
)
def test_the_quiet_ends_of_a_capture_do_not_hide_a_full_link(imported, mbits_per_s, cause):
    assert imported(traffic(*mbits_per_s), "--link", "1gbit").findings["bottleneck"]["cause"] == cause


def test_traffic_too_small_for_gradients_outweighs_nothing(imported):
    summary = imported(traffic(1, 1, 1), *LARGE_JOB, *SIXTEEN_RANKS).findings["bottleneck"]["summary"]
    assert "the gradients may go another way" in summary


WORKS = "98 %, 350 W"
WAITS = "100 %, 80 W"
IDLES = "0 %, 50 W"


def each_minute(readings):
    rows = (f"2024/03/15 12:{minute:02}:00.000, 0, {reading}, 400 W\n" for minute, reading in enumerate(readings))
    return "timestamp, index, utilization.gpu [%], power.draw [W], power.limit [W]\n" + "".join(rows)


@pytest.mark.parametrize(
    ("readings", "kinds"),
    [
        ([WORKS] * 40 + [WAITS] * 10, ["standstill"]),
        ([WORKS] * 40 + [IDLES] * 10, []),
        ([WORKS] * 2 + [WAITS] * 40, []),
        (([WORKS] + [WAITS] * 7) * 6, []),
    ],
    ids=["hung", "finished", "waits from its start on", "waits in every step"],
)
def test_gpus_that_worked_and_then_only_wait_may_have_hung(imported, readings, kinds):
    assert [alert["kind"] for alert in imported(each_minute(readings), "--ranks", 2).findings["alerts"]] == kinds


@pytest.mark.parametrize(
    ("readings", "words"),
    [
        ([WAITS, WORKS] * 3, "at low power in 50% of the samples"),
        ([IDLES] * 3, "Every sampled GPU of the job is idle"),
    ],
)
def test_the_summary_says_what_the_gpus_did(imported, readings, words):
    assert words in imported(each_minute(readings), "--ranks", 1).findings["bottleneck"]["summary"]
