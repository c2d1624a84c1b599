"""Logs with local times, through a change to or from summer time."""

import pytest

from tests.importers.logs import INPUTS, NMON, SAR, table

BACK = ["02:40:00", "02:50:00", "02:00:00", "02:10:00"]
FORWARD = ["01:40:00", "01:50:00", "03:00:00", "03:10:00"]


def query(times):
    return "timestamp, index, power.draw [W]\n" + "".join(f"2024/10/27 {time}.000, 0, 60.00 W\n" for time in times)


def tables(times):
    return "".join(table(60, date=f"Sun Oct 27 {time} 2024") for time in times)


def dmon(times):
    return "#Time gpu pwr\n" + "".join(f"{time} 0 60\n" for time in times)


def dated_dmon(times):
    return "#Date Time gpu pwr\n" + "".join(f"20241027 {time} 0 60\n" for time in times)


def sar(times):
    rows = "".join(f"{time} eth0 1.00 2.00\n" for time in times[1:])
    return f"{SAR.splitlines()[0]}\n{times[0]} IFACE rxkB/s txkB/s\n{rows}"


def nmon(times):
    rows = (f"ZZZZ,T{n:04},{time},27-OCT-2024\nNET,T{n:04},0.0,1.0,0.0,2.0\n" for n, time in enumerate(times, 1))
    return "".join(line for line in NMON.splitlines(True) if line.startswith(("AAA,host", "NET,Net"))) + "".join(rows)


@pytest.mark.parametrize("times", [BACK, FORWARD], ids=["back", "forward"])
@pytest.mark.parametrize("log", [query, tables, dmon, dated_dmon, sar, nmon])
def test_half_an_hour_stays_half_an_hour(imported, log, times):
    result = imported(log(times))
    assert result.wall_s == 1800
    assert "Its local clock went" in result.notes


def test_energy_through_the_repeated_hour(imported):
    findings = imported(INPUTS / "clocks-go-back.csv").findings
    assert findings["run"]["wall_s"] == 4 * 3600
    assert findings["energy"]["gpu_j"] == 400 * 3600


@pytest.mark.parametrize(
    ("times", "wall_s"),
    [
        (["13:40:00", "13:50:00", "15:00:00", "15:10:00"], 5400),
        (["01:10:00", "01:20:00", "02:30:00", "02:40:00"], 5400),
        (["01:00:00", "02:00:00", "03:00:01", "04:00:00"], 10_800),
    ],
    ids=["by day", "not on the hour", "hourly samples"],
)
def test_other_gaps_are_real(imported, times, wall_s):
    assert imported(query(times)).wall_s == wall_s


def test_a_missing_hour_in_july_is_a_pause(imported):
    assert imported(query(FORWARD).replace("2024/10/27", "2024/07/10")).wall_s == 5400


def test_another_jump_back_is_named(imported):
    assert "Its times go back by" in imported(query(["13:40:00", "13:50:00", "13:35:00", "13:45:00"])).notes
