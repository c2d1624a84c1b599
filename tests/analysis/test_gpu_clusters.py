"""Reports on the GPUs of real clusters, as their owners would read them. The runs and logs are made up."""

import pytest

from hvbench.reports.run.outline import run_outline
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.gpu_run import H100, T4, Card, write_gpu_run
from tests.support.made_up_run import EPOCH_S, report_of, worded_report_of, write_launch

BUSY = {"utilization_pct": 99, "memory_used_bytes": 9e9}
A_T4 = Card(T4, BUSY | {"power_w": [68, 72, 66], "throttle_reasons": 0x4, "sm_clock_mhz": [1050, 870, 1200, 780, 1125]})
AN_H100 = Card(H100, BUSY | {"power_w": 690, "throttle_reasons": [0x4, 0x4, 0], "sm_clock_mhz": [1700, 1650, 1980]})
A_SLICE = AN_H100.but({"has_mig": True, "mig_slices": ["MIG-1"]}, power_w=150, throttle_reasons=0, sm_clock_mhz=1980)
NO_STOCK_LIMIT = {"default_power_limit_w": None}
# Between their own steps' work, these spin at the top clock while they wait for a slower rank.
WAITING_T4 = A_T4.but(power_w=[70, 70, 35], throttle_reasons=[0x4, 0x4, 0], sm_clock_mhz=[1050, 1050, 1590])


def one_of_eight(compute_s=1.8, facts=None, **readings):
    return [*[AN_H100] * 5, AN_H100.but(facts, compute_s, **readings), *[AN_H100] * 2]


def held(reasons):
    return one_of_eight(throttle_reasons=reasons, sm_clock_mhz=900, power_w=300)


CASES = {
    "a T4 at its stock limit": ([A_T4], "compute", [], "busy for 99%"),
    "T4s whose stock limit was not recorded": ([A_T4.but(NO_STOCK_LIMIT, sm_clock_mhz=700)] * 4, "compute", [], ""),
    "H100s that touch their cap": ([AN_H100] * 8, "compute", [], "busy for 99%"),
    "a limit that is lowered a little": ([AN_H100.but({"power_limit_w": 650}, sm_clock_mhz=1800)], "compute", [], ""),
    "policies that hold all at the top": ([AN_H100.but(throttle_reasons=0x602, sm_clock_mhz=1965)], "compute", [], ""),
    "a hot GPU": (
        one_of_eight(1.6, throttle_reasons=0x6C, sm_clock_mhz=1050, power_w=380),
        "gpu_throttle",
        [5],
        "GPU 5 on a was slowed by heat 100% of the time, to 1,050 MHz, where healthy GPUs of the job work at 1,650",
    ),
    "hot memory": (one_of_eight(throttle_reasons=0x20), "gpu_throttle", [5], "cooling"),
    "a hot GPU that keeps up": (one_of_eight(1.0, throttle_reasons=0x20, sm_clock_mhz=1200), "compute", [], ""),
    "set clocks": (held(0x2), "gpu_throttle", [5], "`nvidia-smi -i GPU-5f -rgc`"),
    "a board limit": (held(0x200), "gpu_throttle", [5], "a policy of its board"),
    "a reliability policy": (held(0x400), "gpu_throttle", [5], "a policy of its board"),
    "a low clock for no reason": (held(0), "gpu_throttle", [5], "a low clock 100% of the time, to 900 MHz"),
    "a low clock whose reasons were not read": (held(None), "gpu_throttle", [5], "a low clock"),
    "one lowered limit": (
        one_of_eight(1.5, {"power_limit_w": 350}, throttle_reasons=0x4, sm_clock_mhz=1100, power_w=350),
        "gpu_throttle",
        [5],
        "`nvidia-smi -i GPU-5f -pl 700`",
    ),
    "all clocks set low": ([AN_H100.but(throttle_reasons=0x2, sm_clock_mhz=990)] * 2, "gpu_throttle", [], "2 of the"),
    "a cap far under the limit": ([AN_H100.but(sm_clock_mhz=345, power_w=120)], "gpu_throttle", [], "not been lowered"),
    "a weak T4": ([WAITING_T4] * 3 + [A_T4.but(compute_s=1.5, sm_clock_mhz=700)], "gpu_throttle", [3], "power limit"),
    "a T4 that is at its cap because it has more to do": (
        [A_T4.but(power_w=50, throttle_reasons=0, sm_clock_mhz=1590)] * 3 + [A_T4.but(compute_s=1.5)],
        "straggler",
        [3],
        "Its GPU runs at 1,0",
    ),
    "a slow rank at the others' clock": (one_of_eight(), "straggler", [5], "No throttling explains it"),
    "a slow rank whose clock explains little": (
        one_of_eight(3.0, throttle_reasons=0x2, sm_clock_mhz=1350),
        "straggler",
        [5],
        "1,350 MHz against their 1,7",
    ),
    "another model": (one_of_eight(facts={"name": "A100"}, sm_clock_mhz=1100), "straggler", [5], "The GPUs differ"),
    "a slice with its own load": ([A_SLICE.but(sm_activity_pct=80)], "compute", [], "busy for 99%"),
    "a slice on a card that draws little": ([A_SLICE], "compute", [], ""),
    "a slice without utilisation": ([A_SLICE.but(utilization_pct=None)], "unknown", [], "`dcgmi dmon -e 1001,1002`"),
}


def report_on(path, cards, **settings):
    return report_of(read_run(write_gpu_run(path, cards, steps=30, **settings)))


def answer_about(report, word):
    [answer] = [answer for answer in report["answers"] if word in answer["question"]]
    return f"{answer['answer']} {answer['detail']}"


@pytest.mark.parametrize("case", CASES)
def test_the_verdict(tmp_path, case):
    cards, cause, ranks, words = CASES[case]
    bottleneck = report_on(tmp_path, cards)["bottleneck"]
    assert (bottleneck["cause"], bottleneck["ranks"]) == (cause, ranks)
    assert words in bottleneck["summary"]
    if cause == "compute":
        assert bottleneck["others"] == []


def test_the_stock_cap_is_called_normal_although_the_clocks_waver(tmp_path):
    report = report_on(tmp_path, [A_T4] * 4)
    assert [(gpu["throttled_share"], gpu["power_capped_share"]) for gpu in report["gpus"]] == [(0, 1)] * 4
    assert "It is the stock limit, so that is normal" in answer_about(report, "GPUs")


def test_a_limit_that_is_lowered_on_all_costs_at_most_what_the_stock_power_would_buy(tmp_path):
    report = report_on(tmp_path, [A_T4.but({"power_limit_w": 56}, power_w=56, sm_clock_mhz=840)] * 2)
    # At 70 W the clock would be 1,050 MHz, and not the top of 1,590.
    assert report["bottleneck"]["cause"] == "gpu_throttle"
    assert report["bottleneck"]["share"] == pytest.approx(0.2 / 1.03, rel=0.01)
    assert "the most that it could be" in report["bottleneck"]["summary"]
    assert answer_about(report, "GPUs").startswith("They were busy 97% of the time, but not all at full speed.")


def test_seven_hot_gpus_are_priced_by_the_healthy_one(tmp_path):
    hot = AN_H100.but(compute_s=1.5, throttle_reasons=0x20, sm_clock_mhz=1100)
    bottleneck = report_on(tmp_path, [hot] * 7 + [AN_H100])["bottleneck"]
    assert (bottleneck["cause"], bottleneck["ranks"]) == ("gpu_throttle", list(range(7)))
    assert bottleneck["share"] == pytest.approx(0.5 / 1.53, rel=0.01)


def test_a_hot_gpu_is_found_where_the_ranks_did_not_say_which_is_theirs(tmp_path):
    def forget_the_ranks(launch):
        for gpu in launch.hosts[0].gpus:
            gpu.ranks = []

    bottleneck = report_on(tmp_path, held(0x40), edit=forget_the_ranks)["bottleneck"]
    assert (bottleneck["cause"], bottleneck["ranks"]) == ("gpu_throttle", [5])


def test_other_jobs_gpus_on_a_shared_node_count_for_nothing(tmp_path):
    others = AN_H100.but(compute_s=None, throttle_reasons=0x40, memory_used_bytes=lambda age_s: 1e9 * age_s)
    shared = report_of(read_run(write_gpu_run(tmp_path / "shared", [others] * 6 + [AN_H100] * 2)))
    alone = report_of(read_run(write_gpu_run(tmp_path / "alone", [AN_H100] * 2)))
    assert shared["bottleneck"]["evidence"] == alone["bottleneck"]["evidence"]
    assert shared["energy"] == alone["energy"]
    assert shared["memory_growth"]["growing"] is False


def test_a_slice_gets_no_share_of_the_cards_power(tmp_path):
    report = report_on(tmp_path, [A_SLICE])
    assert (report["energy"]["gpu_j"], report["gpus"][0]["energy_j"], report["gpus"][0]["power_mean_w"]) == (None,) * 3
    assert "all its tenants" in answer_about(report, "energy")


@pytest.mark.parametrize(("held_bytes", "is_full"), [(3.9e9, True), (1e9, False)])
def test_a_kill_at_the_jobs_memory_limit_says_so_unless_the_page_cache_filled_it(tmp_path, held_bytes, is_full):
    def limit(launch):
        launch.hosts[0].memory_limit_bytes = 4 * 10**9

    write_launch(tmp_path, ended=False, memory_bytes=10**12, facts=limit)
    sample = {"time_s": EPOCH_S + 60, "memory_bytes": 4e9, "memory_held_bytes": held_bytes}
    tables.TableWriter(tmp_path / "launch-0/host-0", tables.CGROUP).append([sample])
    alert = run_outline(worded_report_of(read_run(tmp_path))).alerts[0]
    assert ("Memory was full on a, at the job's limit of 4 GB" in alert) == is_full
