"""A run that hung, diverged, failed or learned next to nothing says so first."""

import json
import math

import numpy as np
import pandas as pd
import pytest

from hvbench.analysis.learning.curve import judge_curve
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.lock import take_lock
from hvbench.rundir.manifest import DataFacts, Fault
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import findings_of, report_of, write_launch

SHORT_STEPS = {"compute_s": (0.1, 0.1), "exchange_s": 0.01, "cpu_share": (1, 1)}


def findings_on(path):
    return report_of(read_run(path))


def edit_steps(path, edit):
    for file in path.glob("launch-0/*/steps*"):
        edit(pd.read_csv(file)).to_csv(file, index=False)


def from_a_users_loop(launch):
    launch.source = "api"
    launch.data = None
    launch.config = {"monitor.period_s": launch.period_s}


def write_losses(path, losses, **settings):
    write_launch(path, steps=len(losses), **SHORT_STEPS | {"facts": from_a_users_loop} | settings)
    edit_steps(path, lambda steps: steps.assign(loss=losses, global_loss=losses))
    return path


def test_a_loss_that_is_nan_from_step_40_opens_every_form_of_the_report(tmp_path, cli):
    write_losses(tmp_path, [2 - step / 50 if step < 40 else math.inf for step in range(60)])
    sentence = "The run diverged. From step 40 on, the training loss was NaN or infinite."
    for command in ("report", "watch"):
        title, second_line = cli.text(command, tmp_path).splitlines()[:2]
        assert f"{tmp_path.name}: diverged" in title
        assert second_line.startswith(sentence)
    for page, figure in (("report.md", "Wall time"), ("report.html", "<dt>Wall time")):
        text = (tmp_path / page).read_text()
        assert text.index(sentence) < text.index(figure)
    bottleneck = findings_on(tmp_path)["bottleneck"]
    assert bottleneck["cause"] == "unknown"
    assert bottleneck["summary"].startswith(sentence)


def noisy(level, steps=300):
    return level * np.random.RandomState(0).lognormal(0, 0.01, steps)


def on_synthetic_data(launch):
    launch.data = DataFacts.of_synthetic("images", {"train": 1000})


@pytest.mark.parametrize(
    ("losses", "settings", "kinds"),
    [
        pytest.param(noisy(2.3), {}, ["not_learning"], id="a flat loss"),
        pytest.param(np.linspace(2.3, 9, 300), {}, ["not_learning"], id="a rising loss"),
        pytest.param(np.geomspace(2.3, 1e9, 300), {}, ["not_finite"], id="a loss that blows up"),
        pytest.param(noisy(2.3, 20), {}, [], id="a few steps"),
        pytest.param(noisy(0.04), {}, [], id="weights that were good before"),
        pytest.param(np.r_[9, 4, 2.5, noisy(2.3)], {}, [], id="all the fall in three steps"),
        pytest.param(np.r_[2.3, math.inf, noisy(1.0)], {}, [], id="one overflow"),
        pytest.param(noisy(2.3), {"validation": [(100, 3.0), (300, 2.0)]}, [], id="validation falls"),
        pytest.param(noisy(2.3), {"facts": on_synthetic_data}, [], id="synthetic data"),
        pytest.param(noisy(2.3), {"start_step": 5000}, [], id="records that begin late"),
        pytest.param(noisy(0.3), {"validation": [(300, math.inf)]}, ["not_finite"], id="validation of NaN"),
        pytest.param(noisy(0.3), {"validation": [(step, None) for step in (1, 2, 3)]}, [], id="no validation loss"),
    ],
)
def test_what_the_losses_show(tmp_path, losses, settings, kinds):
    alerts = findings_on(write_losses(tmp_path, losses, **settings))["alerts"]
    assert [alert["kind"] for alert in alerts] == kinds


def write_accuracy(path, accuracy, steps=300, **settings):
    write_launch(path, steps=steps, validation=[(steps, 2.2)], **SHORT_STEPS, **settings)
    file = path / "launch-0/host-0/evaluations.csv"
    pd.read_csv(file).assign(accuracy=accuracy).to_csv(file, index=False)
    return path


def test_13_percent_of_ten_classes_is_next_to_nothing_although_the_loss_fell(tmp_path):
    def with_the_rate_of_another_rule(launch):
        launch.config = {key: value for key, value in launch.config.items() if not key.startswith("optimizer.")}
        launch.config["optimizer.name"] = "muon"

    findings = findings_on(write_accuracy(tmp_path, 0.13, facts=with_the_rate_of_another_rule))
    assert findings["learning"]["verdict"] == "not_learning"
    (alert,) = findings["alerts"]
    assert "accuracy is 13%, where guessing gives 10%" in alert["summary"]
    assert "0.0001 is too low for muon. Try --set schedule.learning_rate=0.02." in alert["summary"]


@pytest.mark.parametrize(("accuracy", "steps"), [(0.13, 30), (0.4, 300)])
def test_a_short_run_and_a_slow_learner_get_no_alert(tmp_path, accuracy, steps):
    assert findings_on(write_accuracy(tmp_path, accuracy, steps))["alerts"] == []


def failed_with(kind):
    def facts(launch):
        launch.status = "failed"
        launch.message = "Rank 1 on b did something."
        launch.fault = Fault(kind=kind, rank=1, host="b", step=50, phase="compute", message=launch.message)

    return facts


@pytest.mark.parametrize(
    ("kind", "cause", "opening"), [("hung", "unknown", "The run hung."), ("killed", "compute", "The run failed.")]
)
def test_a_fault_opens_the_summary(tmp_path, kind, cause, opening):
    bottleneck = findings_of(tmp_path, facts=failed_with(kind))["bottleneck"]
    assert bottleneck["cause"] == cause
    assert bottleneck["summary"].startswith(f"{opening} Rank 1 on b did something.")


def write_standstill(path, steps_done, cores_each, source="api"):
    """Steps of 0.11 s that end early, under samples that go on until 54 s after the first. Rank 1 is a step behind."""

    def facts(launch):
        launch.source = source

    def process(rank, age_s):
        return {"user_s": age_s * cores_each}

    write_launch(path, steps=500, ended=False, facts=facts, process=process, **SHORT_STEPS)
    edit_steps(path, lambda steps: steps[steps["step"] < steps_done - steps["rank"]])
    return path


@pytest.mark.parametrize(
    ("steps_done", "cores_each", "source", "kinds"),
    [
        (350, 0.0, "api", ["hang"]),
        (350, 0.0, "train", ["hang"]),
        (350, 1.0, "api", []),
        (40, 1.0, "api", ["standstill"]),
        (480, 0.0, "api", []),
    ],
)
def test_a_running_job_whose_steps_have_stopped(tmp_path, cli, steps_done, cores_each, source, kinds):
    with take_lock(RunDirectory(write_standstill(tmp_path, steps_done, cores_each, source))):
        outcome = cli("watch", tmp_path, "--json")
        assert cli("watch", tmp_path, "--once").status == outcome.status
    assert [alert["kind"] for alert in json.loads(outcome.out)["alerts"]] == kinds
    assert outcome.status == (1 if kinds else 0)


def test_a_hang_is_told_before_the_kill_that_ended_it_and_names_the_rank(tmp_path):
    findings = findings_on(write_standstill(tmp_path, 350, 0.0))
    assert [alert["kind"] for alert in findings["alerts"]] == ["hang", "failed"]
    assert (findings["bottleneck"]["cause"], findings["bottleneck"]["ranks"]) == ("unknown", [1])
    assert findings["bottleneck"]["summary"].startswith("The run hung at step 350")


def findings_with_a_cosine(path, decay_steps, **settings):
    def with_the_schedule(launch):
        launch.config |= {"schedule.name": "cosine", "schedule.decay_steps": decay_steps}

    write_launch(path, steps=60, sampled=False, facts=with_the_schedule, **SHORT_STEPS | settings)
    schedule = read_run(path).config.schedule
    rates = [schedule.unscaled_rate(step) for step in range(60)]
    edit_steps(path, lambda steps: steps.assign(learning_rate=rates))
    return findings_on(path)


def test_steps_after_the_end_of_a_decay_are_named_first(tmp_path):
    validation = [(5, 2.0), (10, 1.2)] + [(step, 1.0) for step in range(20, 61, 5)]
    findings = findings_with_a_cosine(tmp_path, 20, validation=validation)
    assert [(alert["kind"], alert["step"]) for alert in findings["alerts"]] == [("zero_rate", 20)]
    assert "schedule.decay_steps" in findings["alerts"][0]["summary"]
    assert "Steps from 20 on would train nothing." in findings["learning_rate"]["explanation"]
    assert findings["learning"]["verdict"] == "unknown"
    assert "has been 0 since step 20" in findings["learning"]["reason"]


@pytest.mark.parametrize("decay_steps", [58, 60])
def test_a_decay_that_ends_with_the_run_is_no_alert(tmp_path, decay_steps):
    assert findings_with_a_cosine(tmp_path, decay_steps)["alerts"] == []


def test_a_small_steady_gain_in_a_users_loop_is_learning(tmp_path):
    write_losses(tmp_path, noisy(2.0, 60), sampled=False, validation=[(20, 2.06), (40, 2.04), (60, 2.02)])
    assert findings_on(tmp_path)["alerts"] == []


@pytest.mark.parametrize(
    ("losses", "verdict"),
    [
        ([-1.0, -1.5, -1.8, -2.0], "improving"),
        ([-1.0, -2.0, -1.2, -1.1], "overfitting"),
        ([-1.0, -1.8, -2.0, -2.0, -2.0, -2.0, -2.0, -2.0, -2.0], "converged"),
    ],
)
def test_a_negative_loss_is_judged_like_any_other(losses, verdict):
    validation = pd.Series(losses, index=np.arange(1, len(losses) + 1) * 10)
    training = pd.Series(-np.arange(100) / 30)
    assert judge_curve(validation, training, warming_up=False)[0] == verdict
