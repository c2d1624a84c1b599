"""The report goes by a run's records, and not by the name of the program that wrote them."""

import pandas as pd
import pytest

from hvbench.reports.answers.reply import AnswerState
from hvbench.rundir.manifest import DataFacts, ImportedFile
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import findings_of, report_of, worded_report_of, write_launch

STRAGGLER = {"compute_s": (1.0, 1.0, 2.0, 1.0), "exchange_s": 0.3}
GPU = {"utilization_pct": 99, "power_w": 240.0, "memory_used_bytes": 10**9}
MEASURED_SECTIONS = (
    "alerts",
    "time_account",
    "step_time",
    "throughput",
    "network",
    "machines",
    "gpus",
    "energy",
    "memory_growth",
    "after_best",
    "ranks",
    "monitoring",
)


def written_by(source):
    def facts(launch):
        launch.source = source

    return facts


def from_a_log(launch):
    launch.source = "import"
    launch.imported = [ImportedFile(path="train.log", bytes=1, kind="log", summary="steps")]


@pytest.mark.parametrize("source", ["api", "monitor", "import"])
def test_the_same_tables_give_the_same_figures_under_every_source(tmp_path, source):
    settings = STRAGGLER | {"gpu": GPU, "queue_bytes": 0, "validation": [(10, 1.0), (30, 1.1)]}
    trained = findings_of(tmp_path / "train", **settings)
    other = findings_of(tmp_path / source, facts=written_by(source), **settings)
    assert other["run"]["source"] == source
    for section in MEASURED_SECTIONS:
        assert other[section] == trained[section], section
    assert trained["energy"]["gpu_j"] > 0
    assert trained["after_best"]["energy_j"] > 0


def test_phases_from_files_count_although_samples_cannot_be_matched_to_them(tmp_path):
    report = findings_of(tmp_path, facts=from_a_log, **STRAGGLER)
    assert report["step_time"]["mean_s"] == pytest.approx(2.3)
    assert report["network"]["exchange_s"] == pytest.approx(0.3)
    assert report["step_time"]["straggler_wait_s"] == pytest.approx(0.75)
    assert report["network"]["correlation"] is None
    assert report["time_account"]["startup_s"] is None
    assert report["bottleneck"]["cause"] == "straggler"
    assert report["bottleneck"]["ranks"] == [2]


def test_a_log_of_rank_0_alone_counts_each_row_for_the_steps_that_it_spans(tmp_path):
    write_launch(tmp_path, steps=3, facts=from_a_log)
    first, *others = sorted(tmp_path.glob("launch-0/host-*/steps*"))
    for file in others:
        file.unlink()
    logged = pd.read_csv(first)[["time_s", "rank"]]
    logged.assign(step=[0, 100, 400], span_steps=[1, 100, 300], step_s=[None, 2.0, 1.0]).to_csv(first, index=False)
    step_time = report_of(read_run(tmp_path))["step_time"]
    assert step_time["mean_s"] == pytest.approx(1.25)
    assert step_time["timed_steps"] == 400
    assert step_time["median_s"] is None


def test_the_time_account_splits_waiting_as_the_mean_step_does(tmp_path):
    report = findings_of(tmp_path, steps=50, **STRAGGLER)
    account = report["time_account"]
    assert account["communication_s"] == pytest.approx(50 * report["network"]["exchange_s"])
    assert account["straggler_wait_s"] == pytest.approx(50 * report["step_time"]["straggler_wait_s"])
    assert account["straggler_wait_s"] == pytest.approx(50 * 0.75)


def states_of(path, **settings):
    report = worded_report_of(read_run(write_launch(path, **settings)))
    return {answer.id: answer.state for answer in report.answers}


def test_an_answer_says_whether_its_question_applies_and_was_measured(tmp_path):
    def on_synthetic_data(launch):
        launch.data = DataFacts.of_synthetic("images", {"train": 1000})

    alone = states_of(tmp_path / "alone", hosts=["a"], compute_s=(1.0,), facts=on_synthetic_data)
    for question in ("network", "correlation", "fully_trained", "overfitting", "data"):
        assert alone[question] is AnswerState.DOES_NOT_APPLY, question
    assert alone["step"] is AnswerState.ANSWERED

    unsampled = states_of(tmp_path / "unsampled", sampled=False)
    for question in ("hardware", "correlation", "energy", "fully_trained", "overfitting", "checkpoint"):
        assert unsampled[question] is AnswerState.NOT_MEASURED, question
    assert unsampled["network"] is AnswerState.ANSWERED
