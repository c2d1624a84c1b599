"""Long CSV files of nvidia-smi, which are read in blocks and whose samples are added many at once."""

import math
from datetime import datetime, timedelta

import pandas as pd
import pytest

from hvbench.importers import source
from hvbench.importers.parsing import gpu_log
from hvbench.rundir import tables

HEADER = "timestamp, index, name, power.draw [W]\n"
QUERIES = 400


def queries(name="Tesla T4", start="2024-07-01 12:00", prefix=""):
    """The rows of two GPUs every 10 s, query by query. The power is the query's number."""
    found = []
    for number in range(QUERIES):
        moment = datetime.fromisoformat(start) + timedelta(seconds=10 * number)
        found.append("".join(f"{prefix}{moment:%Y/%m/%d %H:%M:%S}.250, {gpu}, {name}, {number} W\n" for gpu in (0, 1)))
    return found


def in_turns(*logs):
    return "".join(query for turn in zip(*logs, strict=True) for query in turn)


PLAIN = HEADER + "".join(queries())
LOGS = {
    "plain": (PLAIN, 1),
    "a header for each query": ("".join(HEADER + query for query in queries()), 1),
    "joined": (PLAIN + PLAIN, 2),
    "two models in turns": (HEADER + in_turns(queries(), queries("NVIDIA L4")), 2),
    "ranks in turns": (HEADER + in_turns(queries(prefix="[0]<stdout>:"), queries("L4", prefix="[1]<stdout>:")), 2),
    "host column": ("host, " + HEADER + in_turns(queries(prefix="left, "), queries(prefix="right, ")), 2),
    "no index": (PLAIN.replace(" index,", "").replace(", 0,", ",").replace(", 1,", ","), 1),
    "summer time ends": (HEADER + "".join(queries(start="2024-10-27 02:30")).replace(" 03:", " 02:"), 1),
    "quoted": (PLAIN.replace("Tesla T4", '"Tesla, T4"'), 1),
    "among prose": (HEADER + "".join(query + "# busy\nepoch 3, loss 2\n" for query in queries()), 1),
}


@pytest.mark.parametrize(("text", "host_count"), LOGS.values(), ids=LOGS)
def test_blocks_give_what_single_rows_give(imported, monkeypatch, text, host_count):
    monkeypatch.setattr(gpu_log, "_FEWEST_AT_ONCE", math.inf)
    singly = imported(text)
    monkeypatch.setattr(gpu_log, "_FEWEST_AT_ONCE", 8)
    monkeypatch.setattr(source, "_CHUNK_CHARACTERS", 5000)
    in_blocks = imported(text)
    assert len(in_blocks.hosts) == host_count
    assert in_blocks.wall_s == 10 * (QUERIES - 1)
    for host in in_blocks.hosts:
        assert in_blocks.column("gpus", "power_w", host=host, index=1) == list(range(QUERIES))
    pd.testing.assert_frame_equal(in_blocks.run[tables.GPUS], singly.run[tables.GPUS])
    assert in_blocks.notes.replace("file-3", "file-1") == singly.notes


def test_the_first_bad_cell_is_named_by_its_line(imported, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_CHARACTERS", 5000)
    text = PLAIN.replace(" 300 W", " 300 MiB").replace("1, Tesla T4, 301", "x, Tesla T4, 301")
    assert "line 602: power.draw is in W" in imported.error(text)


def test_a_bad_cell_of_a_field_that_is_not_needed_is_passed_over(imported):
    text = "power.draw [W], power.draw.instant [W]\n60.00 W, wrong\n[N/A], 70.00 W\n"
    assert imported(text).column("gpus", "power_w") == [60, 70]


@pytest.mark.parametrize("year", ["", "0024", "9024"])
def test_a_damaged_year_is_named_with_its_line(imported, year):
    rows = queries()[:3]
    rows[1] = rows[1].replace("2024", year, 1)
    assert "line 4" in imported.error(HEADER + "".join(rows))


@pytest.mark.parametrize("moment", ["2024/02/30 12:00:10.250", "2024/07/01 25:00:10.250"])
def test_a_date_that_cannot_be_is_named_with_its_line(imported, moment):
    assert "line 4" in imported.error(PLAIN.replace("2024/07/01 12:00:10.250", moment, 1))


def test_times_of_several_forms_may_share_a_file(imported):
    text = PLAIN.replace("12:00:10.250", "12:00:10.250125").replace("2024/07/01 12:00:20.250", "2024-07-01 12:00:20.5")
    times_s = imported(text).column("gpus", "time_s", index=0)
    assert [time_s - times_s[0] for time_s in times_s[:4]] == pytest.approx([0, 10.000125, 20.25, 30], abs=1e-6)
