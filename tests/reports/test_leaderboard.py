"""Scores from trials whose times are known."""

import csv
import dataclasses
import math
from pathlib import Path

import pandas as pd
import pytest

from hvbench.analysis.studies.tuning import findings
from hvbench.analysis.studies.tuning.scores import benchmark_score, share_within
from hvbench.analysis.studies.tuning.targets import targets_from
from hvbench.analysis.studies.tuning.trials import Trial
from hvbench.config.target import TargetConfig
from hvbench.errors import UserError
from hvbench.reports.report_files import ReportFolder
from hvbench.reports.tuning.publish import publish_tunings
from hvbench.rundir.sweep import Point

MISS = math.inf
TARGET = TargetConfig(validation=0.9, budget_s=100, eval_period_s=0.1)


def trials_of(algorithm, workload, *studies, sweep="t", ruleset="external"):
    for study, times_s in enumerate(studies, 1):
        for number, time_s in enumerate(times_s, 1):
            labels = {"algorithm": algorithm, "ruleset": ruleset, "study": study, "trial": number}
            labels["hyperparameters"] = {"learning_rate": study + number / 10}
            point = Point.model_construct(workload=workload, labels=labels, settings={"seed": number})
            hit = time_s < MISS
            scores = pd.DataFrame({"training_s": [0.1, min(time_s, 100)], "validation": [0.1, 0.9 if hit else 0.5]})
            result = (
                time_s,
                int(10 * time_s) if hit else None,
                min(time_s, 100),
                TARGET,
                scores,
                {"the ranks": 1},
                "cpu",
            )
            yield Trial(point, Path("/", sweep), "reached" if hit else "missed", None, None, *result)


@pytest.fixture
def published(monkeypatch, tmp_path):
    class Tuning:
        def read(self):
            return type("Manifest", (), {"commands": [["hvbench", "tune"]]})

    def publish(*groups):
        monkeypatch.setattr(findings, "read_trials", lambda _: [trial for group in groups for trial in group])
        return publish_tunings(ReportFolder(tmp_path), [Tuning()])[:2]

    return publish


def test_ratios_of_one_two_and_a_miss_score_five_ninths(published):
    assert benchmark_score([1, 2, MISS]) == pytest.approx(5 / 9)
    assert benchmark_score([4, 9]) == 0
    assert [share_within([1, 2, MISS], limit) for limit in (1, 1.9, 2, 4)] == [1 / 3, 1 / 3, 2 / 3, 2 / 3]
    times = {"a": (10, 8, MISS), "b": (20, 4, 30)}
    found, _ = published(*(trials_of(name, f"w{n}", [own]) for name, row in times.items() for n, own in enumerate(row)))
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
    assert [(own["score_low"], own["score"], own["score_high"]) for own in (a, b)] == [(0, 1, 1), (0, 0, 1)]
    assert "within the spread" in outline.verdict[1]


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ([[2], [3], [2]], [[9], [7], [8]], "slowest studies score higher"),
        ([[2]], [[9]], "may be chance"),
        ([[MISS]], [[MISS]], "Ease the target"),
    ],
)
def test_the_verdict_claims_only_what_the_spread_allows(published, a, b, words):
    assert words in published(trials_of("a", "w", *a), trials_of("b", "w", *b))[1].verdict[1]


def test_what_is_not_comparable_is_refused_kept_apart_or_said(published):
    (first,), (second,) = trials_of("a", "w", [1]), trials_of("b", "w", [2])
    with pytest.raises(UserError, match="differ in the ranks"):
        published([first, dataclasses.replace(second, conditions={"the ranks": 2})])
    found, outline = published(
        [first, dataclasses.replace(second, hardware="gpu")],
        trials_of("a", "w", [3, 4], sweep="u"),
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
    scores = [(0.90, 0.10), (0.92, 0.89), (0.95, 0.88), (0.93, 0.91), (math.nan, math.nan)]
    assert targets_from(scores, sign=1) == (0.92, 0.88)
    assert targets_from(scores, sign=-1) == (0.93, 0.91)
    assert targets_from([(0.9, math.nan)], 1) == (0.9, None)
    assert targets_from(scores[-1:], 1) == (None, None)
