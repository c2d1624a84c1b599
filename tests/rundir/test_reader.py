import json
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hvbench.errors import UserError
from hvbench.rundir import tables
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.lock import take_lock
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import write_launch


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    path = write_launch(tmp_path_factory.mktemp("run"), steps=4, sampled=False, ended=False)
    file = path / "launch-0/host-1/steps-rank-3.csv"
    return path, file, file.read_bytes()


@settings(max_examples=30)
@given(st.data())
def test_a_table_cut_at_any_byte_gives_its_whole_rows(short_run, data):
    path, file, content = short_run
    kept = content[: data.draw(st.integers(0, len(content)))]
    file.write_bytes(kept)
    steps = read_run(path)[tables.STEPS]
    assert steps.loc[steps["rank"] == 3, "skipped"].tolist() == [0] * max(0, kept.count(b"\n") - 1)


@pytest.mark.parametrize(
    "edited",
    [
        lambda lines: [*lines[:2], "\n", *lines[2:]],
        lambda lines: [*lines[:2], ",\n", *lines[2:]],
        lambda lines: [lines[0].replace("\n", ",later\n"), *(line.replace("\n", ",1\n") for line in lines[1:])],
        lambda lines: [*lines[:-1], lines[-1].replace(",\n", ',""\n').rstrip()],
    ],
    ids=["blank-line", "empty-row", "another-header", "no-last-line-end"],
)
def test_one_odd_file_among_many_leaves_each_row_with_its_host(tmp_path, edited):
    before = read_run(write_launch(tmp_path, steps=4, sampled=False))[tables.STEPS]
    file = tmp_path / "launch-0/host-0/steps-rank-1.csv"
    file.write_text("".join(edited(file.read_text().splitlines(keepends=True))))
    after = read_run(tmp_path)[tables.STEPS]
    assert after.groupby("rank")["host"].agg(set).tolist() == [{"a"}, {"a"}, {"b"}, {"b"}]
    pd.testing.assert_frame_equal(after, before)


def test_a_name_that_looks_like_a_number_stays_text(tmp_path):
    write_launch(tmp_path, steps=2, sampled=False)
    (tmp_path / "launch-0/host-0/energy.csv").write_text("time_s,name\n1.5,0\n")
    (tmp_path / "launch-0/host-1/energy.csv").write_text("time_s,name,energy_j\n1.5,package,2\n")
    assert list(read_run(tmp_path).series(tables.ENERGY)) == [("a", "0"), ("b", "package")]


def test_steps_redone_after_a_kill_count_once(tmp_path):
    write_launch(tmp_path, steps=15, ended=False, validation=[(10, 2.0), (15, 1.0)])
    run = read_run(write_launch(tmp_path, number=1, start_step=10, steps=10))
    chief = run[tables.STEPS].query("rank == 0")
    assert chief["step"].tolist() == list(range(20))
    assert chief["launch"].tolist() == [0] * 10 + [1] * 10
    assert run[tables.EVALUATIONS]["step"].tolist() == [10]
    assert [launch.status for launch in run.launches.values()] == ["failed", "complete"]


def test_the_lock_tells_running_from_killed_and_keeps_a_second_job_out(tmp_path):
    run = RunDirectory(write_launch(tmp_path, ended=False))
    with take_lock(run):
        assert read_run(tmp_path).last.status == "running"
        with pytest.raises(UserError, match="Another job"):
            take_lock(run)
    assert read_run(tmp_path).last.status == "failed"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", json.dumps({"format_version": 2, "created_s": 0}), "Upgrade hvbench"),
        ("launch-0/launch.json", "{", "launch.json is damaged"),
        ("launch-0/launch.json", "[]", "launch.json is damaged"),
        ("launch-0/host-0/cpu.csv", "time_s;busy_s\n1;2\n", "cpu.csv is damaged"),
        ("launch-0/host-0/cpu.csv", "time_s,busy_s\n1e999,2\n", "time_s is out of range"),
        ("launch-0/host-0/steps-rank-0.csv", "time_s,step,rank\n1,0,0\n2,0,0\n", "step 0 of rank 0 is there twice"),
        ("launch-0/host-0/steps-rank-0.csv", "time_s,step,rank\n1,0,9\n", "step 0 of rank 9"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, cli, name, content, message):
    (write_launch(tmp_path, steps=2) / name).write_text(content)
    assert message in cli.error("report", tmp_path)


def test_a_run_without_the_later_columns_and_keys_gives_the_same_verdict(tmp_path, cli):
    write_launch(tmp_path, compute_s=(1.0, 1.0, 1.6, 1.0))
    later_columns = (
        "compute_cpu_s wait_cpu_s span_steps allreduce_s state allowed_cores thread_running_s thread_queued_s"
    )
    for file in tmp_path.glob("launch-0/*/*.csv"):
        pd.read_csv(file).drop(columns=later_columns.split(), errors="ignore").to_csv(file, index=False)
    launch = json.loads((manifest := tmp_path / "launch-0/launch.json").read_text())
    later_keys = ("source", "allreduce_latency_s", "stated", "imported", "notes")
    manifest.write_text(json.dumps({key: value for key, value in launch.items() if key not in later_keys}))
    assert cli.json("report", tmp_path)["bottleneck"]["ranks"] == [2]
    assert cli.json("predict", tmp_path, "--no-straggler")["step_s"] == pytest.approx(1.1, rel=0.01)


def _times_in_whole_seconds(content):
    return re.sub(rb"(?m)^(\d{10})\.\d+", rb"\1", content)


@pytest.mark.parametrize(
    "saved_again",
    [
        lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n").rstrip(),
        lambda content: content.rstrip(),
        lambda content: content.replace(b",", b", "),
    ],
    ids=["bom-crlf-and-no-last-line-end", "no-last-line-end", "spaces"],
)
def test_tables_that_were_saved_again_read_the_same(tmp_path, saved_again):
    before = read_run(write_launch(tmp_path, steps=4, validation=[(2, 2.0), (4, 1.0)]))
    for file in tmp_path.glob("launch-0/*/*.csv"):
        file.write_bytes(saved_again(file.read_bytes()))
    after = read_run(tmp_path)
    for table in tables.TABLES:
        pd.testing.assert_frame_equal(after[table], before[table])


@pytest.mark.parametrize(
    ("name", "saved_again", "cause"),
    [
        ("steps-rank-0.csv", _times_in_whole_seconds, "rounded its times"),
        ("nics.csv", lambda content: content + b"1700000099.5,eth0,1.23457E+11,0,0,0\n", "rounded its counters"),
        ("nics.csv", lambda content: content.replace(b"\n", b"\r"), "carriage returns alone"),
        ("nics.csv", lambda content: content.replace(b",", b";"), "commas between the names"),
    ],
)
def test_a_table_that_a_spreadsheet_spoilt_is_refused_with_the_cause(tmp_path, cli, name, saved_again, cause):
    file = write_launch(tmp_path, steps=4) / "launch-0/host-0" / name
    file.write_bytes(saved_again(file.read_bytes()))
    assert cause in cli.error("report", tmp_path)
