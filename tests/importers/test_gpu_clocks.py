"""Throttling and MIG in nvidia-smi's logs, which have only the fields that their authors asked for."""

import pytest

FIELDS = "name, power.draw [W], power.limit [W], clocks.current.sm [MHz], clocks_throttle_reasons.active"
T4 = "Tesla T4, 69 W, 70 W, 1050 MHz, 0x0000000000000004"
H100 = "H100, 690 W, 700 W, 1700 MHz, 0x0000000000000004"
CAPPED_H100 = "H100, 350 W, 350 W, 1100 MHz, 0x0000000000000004"
WITH_STOCK = f"{FIELDS}, power.default_limit [W], clocks.max.sm [MHz]"


def query(fields, *gpus):
    rows = [
        f"2024/03/01 10:00:0{second}.000, {index}, 99 %, {gpu}\n"
        for second in range(6)
        for index, gpu in enumerate(gpus)
    ]
    return f"timestamp, index, utilization.gpu [%], {fields}\n{''.join(rows)}"


def dmon(*gpus):
    rows = [f"{index} {power_w} 99 {clock_mhz}\n" for _ in range(6) for index, (power_w, clock_mhz) in enumerate(gpus)]
    return f"# gpu pwr sm pclk\n{''.join(rows)}\n"


LOGS = {
    "T4s": (query(FIELDS, T4, T4), "compute", ""),
    "T4s with their top clock": (query(f"{FIELDS}, clocks.max.sm [MHz]", f"{T4}, 1590 MHz"), "compute", ""),
    "T4s with their stock limit": (query(WITH_STOCK, f"{T4}, 70 W, 1590 MHz"), "compute", ""),
    "a limit that may be the stock one": (query(FIELDS, CAPPED_H100), "compute", ""),
    "a lowered limit": (query(WITH_STOCK, f"{CAPPED_H100}, 700 W, 1980 MHz"), "gpu_throttle", "from the stock 700 W"),
    "a limit under the others'": (query(FIELDS, H100, CAPPED_H100, H100), "gpu_throttle", "under that of other GPUs"),
    "a set clock": (
        query(FIELDS, H100, "H100, 300 W, 700 W, 900 MHz, 0x0000000000000002"),
        "gpu_throttle",
        "a clock setting 100% of the time, to 900 MHz",
    ),
    "reasons one by one": (
        query(
            "clocks_event_reasons.sw_power_cap, clocks_event_reasons.hw_thermal_slowdown",
            "Active, Not Active",
            "Not Active, Active",
        ),
        "gpu_throttle",
        "`nvidia-smi -i 1 -q",
    ),
    "a low clock in dmon": (dmon((650, 1900), (300, 900), (650, 1900)), "gpu_throttle", "a low clock"),
    "a hard worker in dmon": (dmon((35, 1590), (70, 1000), (35, 1590)), "unknown", ""),
}


@pytest.mark.parametrize("name", LOGS)
def test_the_verdict(imported, name):
    log, cause, words = LOGS[name]
    bottleneck = imported(log).findings["bottleneck"]
    assert bottleneck["cause"] == cause
    assert words in bottleneck["summary"]


def test_reasons_that_were_asked_for_one_by_one_become_nvmls_bits(imported):
    fields = "clocks_throttle_reasons.hw_slowdown, clocks_throttle_reasons.sw_power_cap"
    result = imported(query(fields, "Active, Active", "Not Active, Not Active", "[N/A], [N/A]"))
    assert [result.column("gpus", "throttle_reasons", index=index)[0] for index in range(3)] == [0xC, 0, None]


def test_a_log_of_more_gpus_than_ranks_warns_of_other_jobs(imported):
    summary = imported(query(FIELDS, *[H100] * 8), "--ranks", 2, "--hosts", 1).findings["bottleneck"]["summary"]
    assert "8 GPUs are judged for 2 ranks" in summary


@pytest.mark.parametrize("file", ["load-query-gpu.csv", "load-table.txt"])
def test_a_real_split_card_is_told_from_a_whole_one(imported, shared, file):
    split = imported(shared / "samples/nvidia-smi/h100-mig" / file).findings
    assert (split["gpus"][0]["has_mig"], split["gpus"][0]["power_mean_w"]) == (True, None)
    assert "no utilisation for a MIG slice" in split["bottleneck"]["summary"]
    assert not imported(shared / "samples/nvidia-smi/h100" / file).launch.hosts[0].gpus[0].has_mig


def test_a_real_query_gives_the_stock_limit_and_the_top_clock(imported, shared):
    [gpu] = imported(shared / "samples/nvidia-smi/h100/load-query-gpu.csv").launch.hosts[0].gpus
    assert (gpu.default_power_limit_w, gpu.max_sm_clock_mhz) == (700, 1980)
