"""Scores from trials whose times are known."""

import csv
import dataclasses
import math
from pathlib import Path

import pytest

from hvbench.analysis.studies.tuning.scores import benchmark_score, share_within
from hvbench.analysis.studies.tuning.targets import targets_from
from hvbench.analysis.studies.tuning.trials import (
    Condition,
    CurvePoint,
    Outcome,
    Scores,
    Training,
    Trial,
    TrialHardware,
)
from hvbench.config.target import TargetConfig
from hvbench.errors import UserError
from hvbench.reports.report_files import ReportFolder
from hvbench.reports.tuning.publish import publish_trials
from hvbench.rundir.sweep import Point
from tests.support.made_up_sweep import made_up_tuning

MISS = math.inf
TARGET = TargetConfig(validation=0.9, budget_s=100, eval_period_s=0.1)
ON_A_CPU = TrialHardware(ranks=1, precision="float32", on_gpus=False, device_name="cpu", threads=1)
ON_A_GPU = TrialHardware(ranks=1, precision="float32", on_gpus=True, device_name="gpu", threads=None)
COMPLETE = {"status": "complete"}
FAILED = {"status": "failed", "cause": "The host went down."}
DIVERGED = {"status": "failed", "diverged": True, "cause": "The gradients were not finite."}


def trials_of(algorithm, workload, *studies, tuning="t", ruleset="external"):
    for study, times_s in enumerate(studies, 1):
        for number, time_s in enumerate(times_s, 1):
            labels = {"algorithm": algorithm, "ruleset": ruleset, "study": study, "trial": number}
            labels["hyperparameters"] = {"learning_rate": study + number / 10}
            point = Point.model_construct(workload=workload, labels=labels, settings={"seed": number})
            outcome = Outcome.REACHED if time_s < MISS else Outcome.MISSED
            yield Trial(point, Path("/", tuning), outcome, training=training_that_took(time_s))


def training_that_took(time_s):
    score = 0.9 if time_s < MISS else 0.5
    return Training(
        target=TARGET,
        time_s=time_s,
        step=int(10 * time_s) if time_s < MISS else None,
        training_s=min(time_s, 100),
        best=Scores(score, None),
        curve=[CurvePoint(0.1, 0.1), CurvePoint(min(time_s, 100), score)],
        conditions={Condition.RANKS: 1},
        hardware=ON_A_CPU,
    )


def trained_otherwise(trial, **changes):
    return dataclasses.replace(trial, training=dataclasses.replace(trial.training, **changes))


@pytest.fixture
def published(tmp_path):
    def publish(*groups):
        trials = [trial for group in groups for trial in group]
        result = publish_trials(ReportFolder(tmp_path), trials, [["hvbench", "tune"]])
        return result.document, result.outline

    return publish


def test_ratios_of_one_two_and_a_miss_score_five_ninths(published):
    assert benchmark_score([1, 2, MISS]) == pytest.approx(5 / 9)
    assert benchmark_score([4, 9]) == 0
    assert [share_within([1, 2, MISS], limit) for limit in (1, 1.9, 2, 4)] == [1 / 3, 1 / 3, 2 / 3, 2 / 3]
    times = {"a": (10, 8, MISS), "b": (20, 4, 30)}
    groups = [trials_of(name, f"w{n}", [time_s]) for name, row in times.items() for n, time_s in enumerate(row)]
    found, _ = published(*groups)
    scores = [(row["algorithm"], row["score"]) for row in found["leaderboards"][0]["algorithms"]]
    assert scores == [("b", pytest.approx(8 / 9)), ("a", pytest.approx(5 / 9))]


def test_a_time_is_the_median_study_of_fastest_trials_and_a_miss_takes_part(published):
    found, outline = published(
        trials_of("a", "w", [9, 2], [MISS, MISS], [MISS, 4]), trials_of("b", "w", [1, MISS], [MISS] * 2, [MISS] * 2)
    )
    a, b = found["leaderboards"][0]["algorithms"]
    result = a["workloads"]["w"]
    assert (result["time_s"], result["studies_s"], result["steps"]) == (4, [2, None, 4], 40)
    assert result["hyperparameters"] == {"learning_rate": 3.2}
    assert b["workloads"]["w"]["time_s"] is None
    assert [(row["score_low"], row["score"], row["score_high"]) for row in (a, b)] == [(0, 1, 1), (0, 0, 1)]
    assert "within the spread" in outline.verdict.detail


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ([[2], [3], [2]], [[9], [7], [8]], "slowest studies score higher"),
        ([[2]], [[9]], "may be chance"),
        ([[MISS]], [[MISS]], "Ease the target"),
    ],
)
def test_the_verdict_claims_only_what_the_spread_allows(published, a, b, words):
    assert words in published(trials_of("a", "w", *a), trials_of("b", "w", *b))[1].verdict.detail


def test_what_is_not_comparable_is_refused_kept_apart_or_said(published):
    (first,) = trials_of("a", "w", [1])
    (second,) = trials_of("b", "w", [2])
    with pytest.raises(UserError, match="differ in the ranks"):
        published([first, trained_otherwise(second, conditions={Condition.RANKS: 2})])
    found, outline = published(
        [first, trained_otherwise(second, hardware=ON_A_GPU)],
        trials_of("a", "w", [3, 4], tuning="u"),
        trials_of("b", "v", [3]),
        trials_of("a", "w", [5], ruleset="self"),
    )
    names = [[row["algorithm"] for row in board["algorithms"]] for board in found["leaderboards"]]
    assert names == [["b", "a (t)", "a (u)"], ["a"]]
    for words in ("different hardware", "unequal numbers of trials", "Not run on v"):
        assert words in " ".join(outline.notices)


def test_the_files_have_plots_and_keep_names_as_text(published, tmp_path):
    name = "=<script>$x$|_"
    published(trials_of(name, "w", [1], [2]), trials_of("b", "w", [MISS], [3]))
    assert len(list(tmp_path.glob("report-plots/*.svg"))) == 4
    assert "<script>" not in (tmp_path / "report.html").read_text()
    row = next(csv.DictReader((tmp_path / "leaderboard.csv").open()))
    assert (row["algorithm"], row["time_s"]) == (f"'{name}", "1.5")


def test_targets_are_the_median_validation_and_the_worst_test_among_those_that_hit_it():
    scores = [Scores(0.90, 0.10), Scores(0.92, 0.89), Scores(0.95, 0.88), Scores(0.93, 0.91), None]
    assert targets_from(scores, sign=1) == (0.92, 0.88)
    assert targets_from(scores, sign=-1) == (0.93, 0.91)
    assert targets_from([Scores(0.9, None)], 1) == (0.9, None)
    assert targets_from(scores[-1:], 1) == (None, None)


def test_each_trial_on_disk_gets_its_outcome_and_a_damaged_one_costs_only_itself(cli, tmp_path):
    rising = [(0.5, 0.4), (0.95, 0.9), (0.8, 0.7)]
    endings = [
        (COMPLETE, rising),
        (COMPLETE, [(0.5, 0.4), (0.6, 0.5)]),
        (DIVERGED, [(0.5, 0.4), (math.nan, math.nan)]),
        (FAILED, None),
        ({"status": "waiting"}, None),
        (COMPLETE, rising),
    ]
    trials = [({"algorithm": "a", "trial": number}, *ending) for number, ending in enumerate(endings, 1)]
    tuning = made_up_tuning(tmp_path / "tuning", trials)
    (tuning / "runs/trial-5-1/run.json").write_text("{")

    report = cli.json("score", tuning)

    outcomes = [trial["outcome"] for trial in report["trials"]]
    assert outcomes == ["reached", "missed", "diverged", "failed", "unfinished", "failed"]
    assert [trial["best_validation"] for trial in report["trials"]] == [0.95, 0.6, 0.5, None, None, None]
    result = report["leaderboards"][0]["algorithms"][0]["workloads"]["deep-mnist"]
    assert result["time_s"] == 12
    assert result["curve"] == [[11, 0.5], [12, 0.95], [13, 0.8]]
    assert report["tuning"]["status"] == "unfinished"


def test_a_long_curve_is_thinned_and_keeps_its_end(cli, tmp_path):
    scores = [(step / 1000, 0.0) for step in range(1, 71)]
    tuning = made_up_tuning(tmp_path / "tuning", [({"algorithm": "a"}, COMPLETE, scores)])
    curve = cli.json("score", tuning)["leaderboards"][0]["algorithms"][0]["workloads"]["deep-mnist"]["curve"]
    assert curve == [[10 + step, step / 1000] for step in range(2, 71, 2)]


def test_a_target_comes_from_the_reruns_of_the_best_trial_that_ended(cli, tmp_path):
    search = {"algorithm": "a", "ruleset": "target_setting", "reruns": 4}
    best = search | {"trial": 2}
    trials = [
        (search, COMPLETE, [(0.7, 0.7)]),
        (best, COMPLETE, [(0.8, 0.8)]),
        (best | {"rerun": 1}, COMPLETE, [(0.90, 0.85)]),
        (best | {"rerun": 2}, COMPLETE, [(0.92, 0.89), (0.91, 0.99)]),
        (best | {"rerun": 3}, COMPLETE, [(0.95, 0.88)]),
        (best | {"rerun": 4}, FAILED, [(0.1, 0.1)]),
    ]
    tuning = made_up_tuning(tmp_path / "tuning", trials, target={"target.budget_s": 75.0})
    (target,) = cli.json("score", tuning)["targets"]
    assert target["validation"] == 0.92
    assert target["test"] == 0.88
    assert target["reruns_missing"] == 1
    assert "--set target.validation=0.92 --set target.test=0.88" in " ".join(cli.text("score", tuning).split())
