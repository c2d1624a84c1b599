"""nvidia-smi, nmon and sar."""

import pytest

from tests.importers.logs import DMON, INPUTS, MIB, NMON, NOON_S, QUERY, SAR, table

BARE = "2024/03/15 12:00:00.000, 90 %, 60.50 W\n2024/03/15 12:00:01.000, 80 %, 61.50 W\n"


def test_repeated_tables_keep_their_times(imported):
    result = imported(table(40, date="Fri Mar 15 12:00:00 2024") + table(42, date="Fri Mar 15 12:00:02 2024"))
    assert result.column("gpus", "time_s") == [NOON_S, NOON_S + 2]
    assert result.column("gpus", "power_w") == [40, 42]
    assert result.column("gpus", "memory_used_bytes") == [9000 * MIB] * 2
    (gpu,) = result.launch.hosts[0].gpus
    assert (gpu.name, gpu.power_limit_w, gpu.memory_total_bytes) == ("Tesla T4", 70, 15360 * MIB)


def test_prompts_say_whose_table_follows(imported):
    result = imported(f"me@left:~$ nvidia-smi\n{table(40)}me@left:~$ ssh right nvidia-smi\n{table(50)}")
    assert result.hosts == ["left", "right"]
    assert result.column("gpus", "power_w", host="right") == [50]


def test_samples_without_times_give_a_duration_only_with_an_interval(imported):
    assert imported(table(40) * 3).wall_s == 0
    result = imported(table(40) * 3, "--interval", 5)
    assert result.column("gpus", "time_s") == [result.launch.started_s + after_s for after_s in (0, 5, 10)]
    assert result.wall_s == 10


@pytest.mark.parametrize(
    "text", [QUERY, QUERY.replace(", ", ";").replace(".50", ",50"), QUERY.replace(" %", "").replace(" W", "")]
)
def test_query(imported, text):
    result = imported(text)
    assert result.column("gpus", "power_w", index=0) == [60.5, 61.5]
    assert result.column("gpus", "throttle_reasons", index=0) == [0x24, 0]
    assert result.column("gpus", "utilization_pct", index=1) == [None, None]
    assert result.column("gpus", "time_s", index=0) == [NOON_S, NOON_S + 5]


def test_rows_without_an_index_are_told_apart_by_their_times(imported):
    result = imported(QUERY.replace(" index,", "").replace(" 0,", "").replace(" 1,", ""))
    assert result.column("gpus", "power_w", index=1) == [30.25, 31.25]


def test_a_query_without_a_header_needs_its_columns_named(imported):
    assert "--columns" in imported.error(BARE)
    assert "has 3 columns" in imported.error(BARE, "--columns", "timestamp,power.draw")
    assert "line 1: utilization.gpu is in %" in imported.error(
        BARE, "--columns", "timestamp,power.draw,utilization.gpu"
    )
    fields = "timestamp,utilization.gpu,power.draw"
    assert imported(BARE, "--columns", fields).column("gpus", "power_w") == [60.5, 61.5]
    pasted = f"$ nvidia-smi --query-gpu={fields} --format=csv,noheader -l 1\n{BARE}"
    assert imported(pasted).column("gpus", "utilization_pct") == [90, 80]
    assert imported("90, 60.50\n", "--columns", "utilization.gpu,power.draw").column("gpus", "power_w") == [60.5]


def test_an_ambiguous_date_is_refused(imported):
    assert "line 2: in '03/04/2024 12:00:00.000' the day" in imported.error(QUERY.replace("2024/03/15", "03/04/2024"))
    assert imported(QUERY.replace("2024/03/15", "15.03.2024")).launch.started_s == NOON_S


def test_dmon_past_midnight(imported):
    result = imported(DMON)
    assert result.wall_s == 2
    assert result.column("gpus", "sm_clock_mhz") == [1590, 1575]
    assert result.column("gpus", "memory_activity_pct") == [None, None]


@pytest.mark.parametrize(
    "text", [NMON, "".join(sorted(NMON.splitlines(True))), NMON.replace(",", ";").replace("0.5", "0,5")]
)
def test_nmon_rates_become_counters(imported, text):
    result = imported(text)
    assert result.column("nics", "time_s", name="eth0") == [NOON_S - 1, NOON_S, NOON_S + 10]
    assert result.column("nics", "sent_bytes", name="eth0") == [0, 2 * 1024, 2002 * 1024]
    assert result.column("nics", "received_bytes", name="eth0") == [0, 1024, 1006 * 1024]
    assert result.column("cpu", "busy_s") == [0, 1, 21]
    assert result.column("cpu", "memory_used_bytes") == [None, 250 * MIB, 350 * MIB]
    assert result.column("disk", "read_bytes") == [0, 3 * 1024, 303 * 1024]
    assert result.column("disk", "written_bytes") == [None] * 3
    (host,) = result.launch.hosts
    assert (host.name, host.cores, host.memory_bytes) == ("left", 4, 1000 * MIB)


@pytest.mark.parametrize(
    "text",
    [
        SAR,
        SAR.replace("11:59:50 PM", "23:59:50")
        .replace("12:00:00 AM", "00:00:00")
        .replace("12:00:10 AM", "00:00:10")
        .replace("03/15/2024", "2024-03-15")
        .replace(".", ","),
        SAR.replace("12:00:10 AM", SAR.splitlines()[2] + "\n12:00:10 AM"),
        SAR.replace("100.50", "100.5k"),
    ],
)
def test_sar_past_midnight(imported, text):
    result = imported(text)
    assert result.column("nics", "time_s") == [NOON_S + 12 * 3600 + after_s for after_s in (-10, 0, 10)]
    assert result.column("nics", "received_bytes") == [0, 1005 * 1024, 3005 * 1024]
    assert [(link.name, link.advertised_bits_per_s) for link in result.launch.hosts[0].links] == [("eth0", 1e10)]


def test_real_nvidia_smi_output(imported, shared):
    folder = shared / "samples/nvidia-smi"
    result = imported(*sorted(folder.glob("h100/load-*")))
    assert sorted(result.column("gpus", "power_w")) == [629, 631, 631.95, 633, 634, 634, 636]
    assert set(imported(folder / "h100-mig").column("gpus", "utilization_pct")) == {None}
    assert imported(folder / "nounits-with-na.csv").column("gpus", "power_w") == [9.31]
    assert imported(folder / "driver-418-table.txt").column("gpus", "utilization_pct") == [63]
    assert imported(folder / "rtx2080-windows").launch.hosts[0].gpus[0].name == "NVIDIA GeForce RTX 2080 SUPER"
    fields = "timestamp,utilization.gpu,utilization.memory,memory.used,memory.free,temperature.gpu,power.draw"
    utilization_pct = imported(folder / "no-header.csv", "--columns", fields).column("gpus", "utilization_pct")
    assert (len(utilization_pct), max(utilization_pct)) == (1923, 98)


def test_real_nmon(imported, shared):
    result = imported(shared / "samples/nmon/linux.nmon")
    assert result.wall_s == 126
    assert len(result.column("cpu", "busy_s")) == 121
    assert result.column("nics", "sent_bytes", name="eth0")[:3] == [0, round(0.9 * 1024), round(1.9 * 1024)]


def test_real_sar_with_a_restart(imported, shared):
    result = imported(shared / "samples/sar/dev.txt")
    assert result.column("nics", "received_bytes", name="enp6s0") == [0, 0, 659149, 659149, 91707699, None, 0, 0]
    assert result.launch.hosts[0].links[0].advertised_bits_per_s == 1e9


@pytest.mark.parametrize(("log", "powers_w"), [(table(40), [40]), (QUERY, [60.5, 61.5, 30.25, 31.25])])
def test_a_fields_help_is_no_header(imported, log, powers_w):
    help_text = (INPUTS / "field-help-then-table.txt").read_text().partition("mira@alder:~$ nvidia-smi\n")[0]
    assert imported(help_text + log).column("gpus", "power_w") == powers_w


def test_prose_after_a_query_of_one_field(imported):
    result = imported("power.draw [W]\n60.50 W\n61.50 W\nThat was run number\n2\n")
    assert result.column("gpus", "power_w") == [60.5, 61.5]


def test_a_dated_line_of_prose_is_no_row_of_a_query(imported):
    assert imported(f"2024/03/15 12:00:00, starting epoch 1\n{table(40)}").column("gpus", "power_w") == [40]


def test_titles_in_words(imported):
    text = QUERY.replace("clocks_throttle_reasons.active", "Clocks Throttle Reasons Active")
    assert imported(text).column("gpus", "throttle_reasons", index=0) == [0x24, 0]


@pytest.mark.parametrize("text", [QUERY.replace("2000 MiB", "2.000 MiB"), NMON.replace("1000.0", "1.000")])
def test_a_point_that_may_mark_thousands_is_refused(imported, text):
    assert "may mark thousands or decimals" in imported.error(text)
