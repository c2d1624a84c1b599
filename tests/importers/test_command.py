"""Options, hosts, output and refusals."""

import lzma
from pathlib import Path

import pytest

from hvbench.importers.options import parameter_count
from hvbench.importers.source import MAX_FILE_BYTES
from tests.importers.logs import DMON, FACTS, NMON, OPENSEQ2SEQ, QUERY, SAR, table

STATED = ("--parameters", "60,880,896", "--ranks", 4, "--hosts", 2, "--step-time", 1.714, "--link", "1gbit")


def test_two_pasted_tables_are_two_hosts(imported):
    result = imported(f"# Were the GPUs busy?\n```\n{table(43, 44)}{table(45, 46)}```\n", *STATED)
    launch = result.launch
    assert result.column("gpus", "power_w", host="host-1") == [45, 46]
    assert "one from each host" in result.notes
    assert [(rank.host, rank.device) for rank in launch.ranks] == [(0, "gpu"), (0, "gpu"), (1, "gpu"), (1, "gpu")]
    assert (launch.parameters, launch.stated.step_s, launch.stated.link_bits_per_s) == (60_880_896, 1.714, 1e9)
    assert result.wall_s == 0
    assert launch.hosts[0].links == []
    assert launch.hosts_known


def test_one_table_is_the_first_hosts(imported):
    result = imported(table(43, 44), *STATED)
    assert [len(host.gpus) for host in result.launch.hosts] == [2, 0]
    assert "HOST=FILE" in result.notes


def test_what_nothing_says_stays_unknown(imported):
    launch = imported(NMON).launch
    assert (launch.ranks, launch.parameters, launch.collectives) == ([], None, None)
    assert launch.hosts_known is False


def test_the_launchs_facts_are_shown_in_its_config(imported):
    launch = imported(table(40) * 3).launch
    assert (launch.hosts_known, launch.dated, launch.gpu_times_known, launch.step_unit) == (False, False, False, "step")
    facts = ("hosts_known", "dated", "gpu_times_known", "step_unit")
    assert launch.config == {f"import.{fact}": getattr(launch, fact) for fact in facts}


def test_files_find_their_hosts_in_any_order(imported):
    Path("gpu.txt").write_text(DMON)
    result = imported(SAR, "right=gpu.txt", NMON, FACTS)
    assert result.hosts == ["left", "right"]
    assert set(result.column("gpus", "host")) == {"right"}
    assert set(result.column("cpu", "host")) == {"left"}
    assert result.column("nics", "received_bytes", host="right")[-1] == 3005 * 1024
    assert "may not show the same job" in result.notes
    assert "names none of the job's hosts" in imported.error("third=gpu.txt", FACTS)


def test_one_tools_files_from_the_same_time_are_from_two_hosts(imported):
    assert imported(QUERY, QUERY).hosts == ["host-0", "host-1"]
    assert imported(QUERY, QUERY.replace(" 12:", " 13:")).hosts == ["host-0"]


def test_counters_for_the_same_host_and_time_are_not_interleaved(imported):
    result = imported(NMON, NMON)
    assert result.column("cpu", "busy_s") == [0, 1, 21]
    assert "left out" in result.notes
    assert imported(NMON, NMON.replace("15-MAR", "16-MAR")).column("cpu", "busy_s") == [0, 1, 21, None, 0, 1, 21]


def test_an_option_wins_and_the_disagreement_is_noted(imported):
    result = imported(OPENSEQ2SEQ, SAR, "--hosts", "a:1,b:3", "--parameters", "6k", "--step-time", 1, "--link", "1G")
    assert (result.hosts, result.launch.parameters) == (["a", "b"], 6000)
    assert [rank.host for rank in result.launch.ranks] == [0, 1, 1, 1]
    for words in ("hosts left, right", "2 ranks", "5,000 parameters", "2.5 s a step", "link of 10 Gbit/s"):
        assert words in result.notes


def test_output_and_a_second_import(imported, cli):
    Path("a.nmon").write_text(NMON)
    assert cli.text("import", "a.nmon", "--run-dir", "my run").splitlines() == [
        "a.nmon (nmon): 2 snapshots of CPU, disks, 2 interfaces",
        "Next: hvbench report 'my run'",
    ]
    assert "already holds a run" in cli.error("import", "a.nmon", "--run-dir", "my run")
    result = cli.json("import", "a.nmon", "a.nmon", "--run-dir", "other")
    assert ([file["kind"] for file in result["files"]], result["hosts"], result["ranks"]) == (["nmon"], ["left"], None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["absent.log"], "absent.log does not exist"),
        ([b""], "file-1 is empty"),
        (["Dear diary\n"], "file-1 is not an OpenSeq2Seq log"),
        ([bytes(range(256))], "file-1 is not an OpenSeq2Seq log"),
        ([lzma.compress(b"log")], "Unpack it"),
        ([QUERY.splitlines(True)[0]], "no whole reading"),
        ([NMON.replace("100.5", "many")], "line 18: 'many' is not a number"),
        (["--ranks", 0], "--ranks 0"),
        (["--ranks", 1, "--hosts", 2], "fewer than the 2 hosts"),
        (["--ranks", 5, "--hosts", "a:2,b:2"], "more than the 4 slots"),
        (["--hosts", "a:2,b"], "all have slots"),
        (["--parameters", "60.880"], "not a count"),
        (["--step-time", "nan"], "--step-time nan"),
        (["--link", "1000"], "with a unit"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(imported, given, message):
    assert message in imported.error(SAR, *given)


def test_an_oversized_file_is_refused_unread(imported):
    with Path("huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    assert "the limit is 2 GB" in imported.error("huge")


@pytest.mark.parametrize("text", ["60900000", "60,900,000", "60_900_000", "60.9M", "6.09e7"])
def test_parameter_counts(text):
    assert parameter_count(text) == 60_900_000
