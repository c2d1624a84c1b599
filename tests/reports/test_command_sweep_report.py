"""The report on a sweep of a user's commands, whose batch and steps only the records tell."""

import csv

import pandas as pd
import pytest

from hvbench.sweeps.command import hosts_for
from tests.support.made_up_run import write_launch
from tests.support.sweeps import plan, write_commands

HOSTS = "a:2,b:2"


def as_the_probe_saw_it(launch):
    launch.__dict__.update(source="monitor", config={}, preset=None, precision=None, data=None)


def made_up(tmp_path, matrix, batch=lambda point: 50, steps=lambda point: 12, compute_s=lambda point: 1.0):
    """One, two and four ranks, whose exchange takes 0.25 s."""
    file = write_commands(tmp_path / "s.json", {"command": "python train.py", "ranks": [1, 2, 4]} | matrix)
    sweep, manifest = plan(file, tmp_path / "sweep", HOSTS)
    for run in manifest.runs:
        point = run.point
        folder = write_launch(
            sweep.run_directory(run, 1).path,
            steps=steps(point),
            hosts=hosts_for(point, HOSTS),
            compute_s=(compute_s(point),) * point.ranks,
            exchange_s=0.25 if point.ranks > 1 else 0.0,
            exchange_cpu_s=0.0,
            cores=8,
            facts=as_the_probe_saw_it,
        )
        for table in folder.rglob("steps-rank-*.csv"):
            pd.read_csv(table).assign(examples=batch(point)).to_csv(table, index=False)
        sweep.set_state(run, status="complete", attempt=1)
    return sweep.path


def column(rows, key):
    return [row[key] for row in rows]


@pytest.mark.parametrize(
    ("matrix", "program", "scaling", "speeds", "run_times_s"),
    [
        ({"steps": 100}, {}, "weak", [50, 80, 160], [100, 125, 125]),
        ({"duration_s": 9}, {"steps": lambda p: 12 + p.ranks}, "weak", [50, 80, 160], [1000, 1250, 1250]),
        ({}, {"steps": lambda p: 48 // p.ranks}, "strong_steps", [50, 80, 160], [48, 30, 15]),
        (
            {},
            {"batch": lambda p: 48 // p.ranks, "compute_s": lambda p: 1 / p.ranks},
            "strong",
            [48, 64, 96],
            [12, 9, 6],
        ),
        ({}, {"batch": lambda p: 10 * p.ranks}, "other", [10, 32, 128], [12, 3.75, 0.9375]),
        ({}, {"batch": lambda p: None}, "weak", [1, 1.6, 3.2], [12, 15, 15]),
        ({"scaling": "strong"}, {"batch": lambda p: None}, "strong", [1, 0.8, 0.8], [12, 15, 15]),
    ],
    ids=["steps", "time", "epochs", "a global batch", "a growing batch", "no examples", "no examples, strong"],
)
def test_the_figures_follow_what_the_program_did(
    cli, no_plots, tmp_path, matrix, program, scaling, speeds, run_times_s
):
    report = cli.json("report", made_up(tmp_path, matrix, **program))

    (group,) = report["studies"]
    (series,) = group["series"]
    assert group["scaling"] == scaling
    assert column(report["points"], "speed") == pytest.approx(speeds)
    assert column(report["points"], "run_time_s") == pytest.approx(run_times_s)
    assert series["points"][-1]["efficiency"] == pytest.approx(speeds[-1] / speeds[0] / 4)
    assert report["points"][0]["bottleneck"]["cause"] == "compute"
    assert (report["points"][0]["precision"], report["points"][0]["synthetic_data"]) == (None, None)
    if scaling == "other" or speeds[-1] == 0.8:
        assert series["prediction"] is None
    else:
        assert column(series["prediction"]["points"], "ranks") == [1, 2, 4, 8]
        assert series["prediction"]["points"][2]["run_time_s"] == pytest.approx(run_times_s[-1], rel=0.05)


@pytest.mark.parametrize(
    ("batch", "notice"),
    [(lambda point: None, "could not count the examples"), (lambda point: 48 // point.ranks, "did not change with")],
)
def test_the_report_says_what_it_assumed_and_where_the_file_was_wrong(cli, no_plots, tmp_path, batch, notice):
    assert notice in " ".join(cli.text("report", made_up(tmp_path, {"ranks": [1, 2]}, batch)).split())


def test_commands_share_a_table_and_stay_text_in_every_file(cli, tmp_path):
    hostile = "=x '<script>alert(1)</script>' '$\\b$|'"
    folder = made_up(
        tmp_path,
        {"command": [hostile, "=x -b 100"], "ranks": [1, 2]},
        batch=lambda point: 100 if "100" in point.command.text else 50,
    )

    text = " ".join(cli.text("report", folder).split())

    assert "which command is fastest? On 2 ranks, -b 100" in text
    assert "-b 100 is 2 " in text
    assert "<script>alert" not in (folder / "report.html").read_text()
    assert "&lt;script&gt;alert" in (folder / "report.html").read_text()
    assert "<script>" not in (folder / "report.md").read_text().replace("\\<", "")
    for sheet in ("results.csv", "hardware.csv"):
        with (folder / sheet).open() as file:
            assert set(column(csv.DictReader(file), "command")) == {f"'{hostile}", "'=x -b 100"}
