"""Reports on sweeps whose right answers are known."""

import csv
import gc
import math
import shutil
import statistics
import weakref

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from hvbench.reports.sweep import loading
from hvbench.rundir import tables
from tests.support.made_up_sweep import REPEAT_FACTORS, made_up_sweep
from tests.support.sweeps import plan, write_sweep

HOSTILE = "=cmd|<img src=x onerror=alert(1)>"
BOTH = ["vanilla", "wait_free"]


def growing_exchange_s(point):
    return {1: 0.0, 2: 0.1, 4: 0.25, 8: 1.0}[point.ranks] * (0.2 if point.exchange == "wait_free" else 1)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def scaled_sweep(tmp_path_factory):
    matrix = {"name": HOSTILE, "ranks": [1, 2, 4, 8], "exchange": BOTH}
    return made_up_sweep(tmp_path_factory.mktemp("scaled") / "sweep", matrix, growing_exchange_s)


def test_speed_up_efficiency_and_gain_follow_their_formulas(cli, scaled_sweep):
    findings = cli.json("report", scaled_sweep)
    vanilla, wait_free = findings["studies"][0]["series"]
    assert [row["speedup"] for row in vanilla["points"]] == pytest.approx([1, 2 / 1.1, 4 / 1.25, 8 / 2])
    assert [row["efficiency"] for row in wait_free["points"]] == pytest.approx([1, 1 / 1.02, 1 / 1.05, 1 / 1.2])
    assert [row["gain"] for row in wait_free["points"][1:]] == pytest.approx([0.08 / 1.1, 0.16, 0.4])
    assert (vanilla["pays"]["up_to_ranks"], vanilla["pays"]["within_noise_of_ranks"]) == (4, [])
    assert (wait_free["pays"]["up_to_ranks"], wait_free["pays"]["is_largest"]) == (8, True)

    alone = findings["points"][0]
    students_t = 4.303  # 95%, two degrees of freedom
    spread = math.exp(students_t * statistics.stdev(REPEAT_FACTORS) / math.sqrt(3))
    assert [alone[f"run_time{end}_s"] for end in ("_low", "", "_high")] == pytest.approx(
        [100 / spread, 100, 100 * spread], rel=1e-4
    )
    assert alone["bottleneck"]["cause"] == "compute"
    assert findings["points"][-2]["waiting_share"] == pytest.approx(0.5)
    assert findings["points"][-2]["bottleneck"]["cause"] in ("communication", "link")


def test_the_predicted_curve_is_that_of_the_predict_command(cli, scaled_sweep):
    prediction = cli.json("report", scaled_sweep)["studies"][0]["series"][0]["prediction"]
    assert prediction["from_ranks"] == 8
    assert prediction["points"][-1]["ranks"] == 16
    for row in prediction["points"]:
        asked = cli.json(
            "predict", scaled_sweep / "runs" / prediction["from_run"], "--ranks", row["ranks"], "--hosts", row["hosts"]
        )
        assert row["run_time_s"] == pytest.approx(100 * asked["step_s"])


def test_every_form_names_the_scaling_and_keeps_text_as_text(cli, scaled_sweep):
    out = " ".join(cli.text("report", scaled_sweep).split())
    assert "Beyond 4 ranks with Horovod vanilla; not within the 8 ranks that ran with Horovod wait-free." in out
    assert "Wait-free saves up to 40% of the run time, on 8 ranks." in out
    for text in (out, (scaled_sweep / "report.md").read_text(), (scaled_sweep / "report.html").read_text()):
        assert "weak scaling" in text
    assert "<img src=x" not in (scaled_sweep / "report.html").read_text()
    rows = rows_of(scaled_sweep / "results.csv")
    assert {(row["name"], row["scaling"]) for row in rows} == {(f"'{HOSTILE}", "weak")}
    assert [float(row["run_time_s"]) for row in rows[:4]] == [100, 110, 125, 200]
    assert len(rows_of(scaled_sweep / "runs.csv")) == 21


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_shows_four_plots_wide_and_narrow(cli, scaled_sweep):
    cli.text("report", scaled_sweep)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto((scaled_sweep / "report.html").as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        assert HOSTILE in page.inner_text(".answers")
        browser.close()


def test_dividing_the_steps_keeps_the_work(cli, tmp_path):
    folder = made_up_sweep(tmp_path / "s", {"ranks": [2, 4], "scaling": "strong_steps"})
    findings = cli.json("report", folder)
    assert [point["run_time_s"] for point in findings["points"]] == pytest.approx([50, 25])
    (series,) = findings["studies"][0]["series"]
    assert series["baseline_ranks"] == 2
    assert series["points"][1]["efficiency"] == pytest.approx(1)


def test_points_with_fewer_cores_than_ranks_are_marked(cli, tmp_path):
    folder = made_up_sweep(tmp_path / "s", {"ranks": [2, 4]}, cores=2)
    assert [point["fewer_cores_than_ranks"] for point in cli.json("report", folder)["points"]] == [False, True]
    assert "4 †" in cli.text("report", folder)


def test_a_point_has_the_verdict_and_the_remedies_of_its_runs(cli, tmp_path):
    folder = made_up_sweep(tmp_path / "s", {"ranks": 8}, lambda point: 1.3, link_bits_per_s=1e9)
    report = cli.json("report", folder)
    of_the_run = cli.json("report", folder / report["runs"][0]["path"])["bottleneck"]
    assert of_the_run["remedies"]
    assert report["points"][0]["bottleneck"] == {
        "cause": "link",
        "summary": of_the_run["summary"],
        "repeats": 3,
        "inferred": False,
        "remedies": of_the_run["remedies"],
    }


def sweep_without_phases(folder, busy_share, **matrix):
    """One rank alone keeps a core busy. Each of several ranks waits, off its core, for the rest of a step."""

    def process(rank, age_s):
        return {"user_s": age_s}

    def engine(launch):
        launch.engine = "plain_horovod"

    matrix = {"ranks": [1, 2], "engine": "plain_horovod"} | matrix
    made_up_sweep(
        folder,
        matrix,
        exchange_s=lambda point: 0.0 if point.ranks == 1 else 1 / busy_share - 1,
        process=process,
        facts=engine,
    )
    for path in folder.glob("runs/*/launch-*/host-*/steps-rank-*.csv"):
        steps = pd.read_csv(path)
        steps[[*tables.PHASES, "wait_cpu_s"]] = math.nan
        steps.to_csv(path, index=False)
    for path in folder.glob("runs/*2ranks*/launch-*/host-*/processes.csv"):
        samples = pd.read_csv(path)
        samples["user_s"] *= busy_share
        samples.to_csv(path, index=False)
    return folder


def bottlenecks_of(report):
    return [point["bottleneck"] for point in report["points"]]


def test_a_run_without_phases_is_judged_against_the_same_step_on_one_rank(cli, tmp_path):
    folder = sweep_without_phases(tmp_path / "s", busy_share=0.5)
    alone, together = bottlenecks_of(cli.json("report", folder))
    assert not alone["inferred"]
    assert together["cause"] == "communication"
    assert together["inferred"]
    assert "(inferred)" in (folder / "report.md").read_text()


def test_ranks_that_are_as_busy_as_one_alone_are_not_said_to_wait(cli, tmp_path):
    folder = sweep_without_phases(tmp_path / "s", busy_share=0.97)
    alone, together = bottlenecks_of(cli.json("report", folder))
    assert together["cause"] == alone["cause"]


@pytest.mark.parametrize("matrix", [{"scaling": "strong"}, {"ranks": [2, 4]}], ids=["divided batch", "no single rank"])
def test_nothing_is_inferred_without_the_same_step_on_one_rank(cli, tmp_path, matrix):
    folder = sweep_without_phases(tmp_path / "s", busy_share=0.5, **matrix)
    largest = cli.json("report", folder)["points"][-1]["bottleneck"]
    assert largest["cause"] == "unknown"
    assert not largest["inferred"]


def test_only_one_run_is_in_memory_at_a_time(cli, scaled_sweep, monkeypatch):
    read_run = loading.read_run
    references = []

    def read_after_the_others_are_gone(*arguments, **options):
        gc.collect()
        assert [reference for reference in references if reference() is not None] == []
        run = read_run(*arguments, **options)
        references.append(weakref.ref(run))
        return run

    monkeypatch.setattr(loading, "read_run", read_after_the_others_are_gone)
    cli.json("report", scaled_sweep)
    assert len(references) == 21 + 2  # Each series' curve reads one run again.


def test_a_lost_run_is_named_and_the_others_count(cli, tmp_path):
    folder = made_up_sweep(tmp_path / "s", {"ranks": 1})
    next(folder.glob("runs/*-2/run.json")).write_text("{")
    shutil.rmtree(next(folder.glob("runs/*-3/")))
    findings = cli.json("report", folder)
    assert [run["status"] for run in findings["runs"]] == ["complete", "unusable", "unusable"]
    assert findings["points"][0]["repeats"] == 1
    assert findings["sweep"]["status"] == "incomplete"
    assert "ran only once" in cli.text("report", folder)


def test_a_sweep_that_has_run_nothing_has_a_report(cli, tmp_path):
    sweep, _ = plan(write_sweep(tmp_path / "s.json", {"ranks": [1, 2]}), tmp_path / "sweep")
    assert "Nothing was measured" in cli.text("report", sweep.path)
    assert [row["run_time_s"] for row in rows_of(sweep.path / "results.csv")] == ["", ""]


def test_sweeps_accumulate_and_only_a_slow_node_and_a_slow_date_are_flagged(cli, tmp_path):
    def suite(name, compute_s, hosts="a,b,c", **launch):
        made_up_sweep(
            tmp_path / name, {"each_host": True}, compute_s=lambda on: compute_s[on[0]], hosts=hosts, **launch
        )

    def later(days):
        def edit(launch):
            launch.started_s -= days * 86_400
            launch.hosts[0].versions = {"tensorflow": f"2.{days}"}

        return edit

    suite("first", {"a": 1.0, "b": 1.03, "c": 1.3}, facts=later(2))
    suite("second", {"a": 1.0, "b": 1.2, "c": 1.3}, facts=later(1))
    suite("third", {"a": 1.0, "d": 1.0, "e": 1.0}, hosts="a,d,e")
    suite("smaller", {"z": 4.0}, hosts="z", cores=2)
    shutil.copytree(tmp_path / "first", tmp_path / "first-copy")

    out = " ".join(cli.text("report", tmp_path).split())

    rows = rows_of(tmp_path / "hardware.csv")
    assert len(rows) == 10
    assert len({row["hardware_fingerprint"] for row in rows}) == 2
    flagged = {(row["sweep"], row["hosts"]): row["slow"] for row in rows if row["slow"]}
    assert flagged == {("first", "c"): "node", ("second", "c"): "node", ("second", "b"): "node, date"}
    assert "with other software" in out
    assert "It is a copy of first" in out
