"""The table of points as people save it: the same rows, or a message that names the line."""

import json
import re

import pytest
from hypothesis import HealthCheck, Phase, given, settings

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers import points
from hvbench.rundir.points import Choice
from tests.support.damage import damaged

HEADER = "hosts,ranks,batch,link,transport,gradient_bytes,name,price_per_host_hour,step_s\n"
TABLE = HEADER + "1,4,1024,10gbit,tcp,440425712,one,3.06,0.455\n2,8,1024,100gbit,rdma,440425712,two,12.5,1.225\n"
COMMON = {"batch": 1024, "gradient_bytes": 440425712}
ROWS = [
    (
        Choice(hosts=1, ranks=4, link_bits_per_s=1e10, transport="tcp", name="one", price_per_host_hour=3.06, **COMMON),
        0.455,
    ),
    (
        Choice(
            hosts=2, ranks=8, link_bits_per_s=1e11, transport="rdma", name="two", price_per_host_hour=12.5, **COMMON
        ),
        1.225,
    ),
]


def each_line(change):
    return "".join(change(line) + "\n" for line in TABLE.splitlines())


def read(folder, content):
    (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return points.read_measured_points(folder / "t.csv")


SAVED = {
    "plain": TABLE,
    "bom and crlf": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": TABLE.replace("\n", "\r"),
    "excel's unicode text": TABLE.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": "sep=;\n" + TABLE.replace(",", ";").replace(".", ","),
    "spaces after commas": TABLE.replace(",", " , "),
    "aligned with spaces": each_line(lambda line: "  " + line.replace(",", "   ")),
    "markdown": each_line(lambda line: f"| {line.replace(',', ' | ')} |").replace("|\n", "|\n|---|---|\n", 1),
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "title and empty rows": "Steps on hosts of four GPUs,,\n,,\n" + TABLE.replace("\n", "\n,,,\n\n"),
    "comments": "# hosts are g4dn\n# " + TABLE + "# the end, for now\n",
    "capitals": TABLE.replace(HEADER, HEADER.title().replace("_", " ")).replace("rdma", "InfiniBand"),
    "pandas' index": each_line(lambda line: ("," if line[0] == "h" else "7,") + line).replace("1024", "1024.0"),
    "a column of notes": each_line(lambda line: line + (",notes" if line[0] == "h" else ',"a, b\nc"')),
    "empty columns": each_line(lambda line: line + ",,"),
    "joined files": TABLE.replace("\n2", "\n" + HEADER + "2").rstrip(),
    "units": TABLE.replace("0.455", "455 ms").replace("3.06", "$3.06").replace("10gbit", "10 Gbit/s"),
    "thousands": TABLE.replace("1024", '"1,024"').replace("440425712", '"440,425,712"'),
    "points for thousands": TABLE.replace("440425712", "440.425.712"),
    "in a fence": f"```csv\n{TABLE}```\n",
    "powers of ten": TABLE.replace("440425712", "4.40425712E+08"),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_it_was_saved_it_has_the_same_rows(tmp_path, name):
    assert [(row.choice, row.step_s) for row in read(tmp_path, SAVED[name]).rows] == ROWS


def test_what_is_left_out_is_said(cli, tmp_path):
    table = read(tmp_path, "hosts,ranks,batch_size,link,step_s\n1,1,8,,0.5\n2,2,8,n/a\n1,2,8,-,0.6\n")
    assert [row.choice for row in table.rows] == [Choice(hosts=1, ranks=ranks) for ranks in (1, 2)]
    said = " ".join(cli.json("predict", table.path)["assumptions"])
    assert "not used: batch_size" in said
    assert "left out: 3" in said


def test_a_table_of_choices_needs_only_a_size_and_ignores_steps(tmp_path):
    (tmp_path / "a.csv").write_text("ranks,step_s\n8,?\n")
    (row,) = points.read_asked_points(tmp_path / "a.csv").rows
    assert row.step_s is None
    assert row.choice == Choice(ranks=8)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        (b"PK\x03\x04...", "Save the table as CSV"),
        ("step,rank,step_s\n1,0,0.5\n", "no header"),
        (HEADER, "no rows"),
        ("hosts,ranks,step_ms\n1,1,500\n", "no column step_s"),
        ("hosts,ranks,step_s\n1,1,\n", "no row with a step_s"),
        ("hosts,ranks,step_s,ranks\n1,1,1,1\n", "line 1: the column ranks is there twice"),
        ("hosts,ranks,step_s\n1,1,0,5\n", "line 2: it has 4 cells"),
        ("hosts,ranks,step_s\n\n4,1,0.5\n", "line 3: it has 4 hosts for 1 ranks"),
        ("hosts,ranks,step_s\n,1,0.5\n", "line 2: it has no hosts"),
        (TABLE.replace("1.225", "-1"), "line 3: in the column step_s"),
        (TABLE.replace("1.225", "slow"), "line 3: in the column step_s"),
        (TABLE.replace("2,8", "2,8.5"), "line 3: in the column ranks"),
        (TABLE.replace("1024", "1.024"), "may mark thousands or decimals"),
        (TABLE.replace("12.5", '"1,250"'), "may mark thousands or decimals"),
        (TABLE.replace("10gbit", "10"), "line 2: in the column link"),
        (TABLE.replace("rdma", "udp"), "is not tcp or rdma"),
        (TABLE.replace("one", '"one'), "line 2: a quotation mark is not closed"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_the_limits_are_stated(tmp_path, monkeypatch):
    monkeypatch.setattr(points, "MAX_MEASURED_ROWS", 1)
    with pytest.raises(UserError, match="over 1 rows"):
        read(tmp_path, TABLE)
    monkeypatch.setattr(points, "MAX_TABLE_BYTES", 100)
    with pytest.raises(UserError, match="over 100 B"):
        read(tmp_path, TABLE)


@settings(max_examples=20, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(content=damaged(TABLE))
@pytest.mark.parametrize("is_asked", [False, True])
def test_a_damaged_table_gives_ordered_ranges_or_one_message(cli, tmp_path, content, is_asked):
    (tmp_path / "good.csv").write_text(TABLE)
    (tmp_path / "bad.csv").write_bytes(content)
    sources = [tmp_path / "good.csv", "--at"] * is_asked
    outcome = cli("predict", *sources, tmp_path / "bad.csv", "--steps", 10, "--json")
    if outcome.status:
        assert (outcome.status, outcome.err[:7], outcome.err.count("\n")) == (2, "Error: ", 1)
    else:
        assert all(0 < p["low_s"] <= p["step_s"] <= p["high_s"] for p in json.loads(outcome.out)["points"])


@pytest.mark.parametrize("typed", ["3.90", "$3.90", "3,90 €", "3.90 USD", "$3.90/h", "US$ 3.90 per hour"])
def test_a_price_as_it_is_typed(typed):
    assert units.price(typed, "--price") == 3.9


@pytest.mark.parametrize(("typed", "words"), [(".90", "a shell"), ("1,250", "thousands"), ("$900/month", "an hour")])
def test_a_price_in_doubt_is_refused(typed, words):
    with pytest.raises(UserError, match=words):
        units.price(typed, "--price")


def test_the_option_takes_a_currency_sign(cli, tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    answer = cli.json("predict", tmp_path / "t.csv", "--hosts", 2, "--steps", 10, "--price", "$3.90")
    assert answer["price_per_host_hour"] == 3.9


def test_one_host_is_shown_once_whatever_the_links(cli, tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    shown = cli.text("predict", tmp_path / "t.csv", "--ranks", "4,8", "--link", "10gbit,25gbit,100gbit")
    assert re.findall(r"^\W*(\d) +[48] +1,024", shown, re.MULTILINE) == ["1", "2", "2", "2"]
