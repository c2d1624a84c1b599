"""The report, its remedies and `predict` rest on one model, and so must agree."""

import json
import shlex

import pandas as pd
import pytest

from hvbench.config.load import load_config, parse_assignments
from hvbench.rundir.reader import read_run
from tests.analysis.verdict_cases import CASES, ONE_SLOW
from tests.support.made_up_run import findings_of, report_of, write_launch

FAULTS = [name for name, (_, cause, *_) in CASES.items() if cause not in ("compute", "unknown")]
SLOW_LINK = {"exchange_s": 3.0, "exchange_cpu_s": 0.05, "queue_bytes": 900_000}
PARTLY_SLOW = {"steps": 100, "changed": (range(40, 65), {"compute_s": (1.0, 2.5, 1.0, 1.0)})}


@pytest.mark.parametrize("settings", [*(CASES[name][0] for name in FAULTS), PARTLY_SLOW], ids=[*FAULTS, "partly slow"])
def test_a_cause_costs_what_predict_gains_without_it(cli, tmp_path, settings):
    bottleneck = findings_of(tmp_path, **settings)["bottleneck"]
    for finding in (bottleneck, *bottleneck["others"]):
        predicted = cli.json("predict", tmp_path, "--without", finding["cause"])
        assert 1 - 1 / predicted["speedup"] == pytest.approx(finding["share"], abs=1e-6)


def test_a_link_costs_what_a_link_without_limit_saves(cli, tmp_path):
    findings = findings_of(tmp_path, exchange_s=1.315, exchange_cpu_s=0.125, queue_bytes=900_000)
    predicted = cli.json("predict", tmp_path, "--link", "100tbit")
    cost_s = findings["bottleneck"]["cost_s"] / findings["step_time"]["timed_steps"]
    assert cost_s == pytest.approx(1.215, abs=1e-3)
    assert cost_s == pytest.approx(predicted["measured_step_s"] - predicted["step_s"], abs=1e-3)


@pytest.mark.parametrize(("settings", "cause"), [({"input_s": (0.0, 2.0, 0.0, 0.0)}, "input"), (ONE_SLOW, "straggler")])
def test_no_straggler_gains_what_the_slow_rank_costs_whatever_slows_it(cli, tmp_path, settings, cause):
    bottleneck = findings_of(tmp_path, **settings)["bottleneck"]
    predicted = cli.json("predict", tmp_path, "--no-straggler")
    assert bottleneck["cause"] == cause
    assert predicted["step_s"] == pytest.approx(1.1)
    assert predicted["speedup"] == pytest.approx(1 / (1 - bottleneck["share"]))
    assert predicted["assumptions"] == []


def test_input_that_all_ranks_wait_for_is_no_straggler(cli, tmp_path):
    predicted = cli.json("predict", write_launch(tmp_path, input_s=(1.0,) * 4), "--no-straggler")
    assert predicted["speedup"] == pytest.approx(1)
    assert predicted["assumptions"] == ["No rank was clearly slower than the others."]


def test_a_cause_that_the_run_lacks_is_refused_with_those_it_has(cli, tmp_path):
    message = cli.error("predict", write_launch(tmp_path, **ONE_SLOW), "--without", "stragler")
    assert "loses no time to stragler" in message
    assert "straggler, communication" in message


@pytest.mark.parametrize("case", [name for name in CASES if CASES[name][1] != "unknown"])
def test_every_finding_has_remedies_with_a_range_and_the_best_comes_first(tmp_path, case):
    remedies = findings_of(tmp_path, **CASES[case][0])["bottleneck"]["remedies"]
    speedups = [remedy["speedup"] for remedy in remedies]
    order = [("mathematics" in remedy["caveat"], -remedy["speedup"]) for remedy in remedies]
    assert order == sorted(order)
    assert speedups[-1] > 1
    for remedy in remedies:
        assert remedy["speedup_low"] < remedy["speedup"] < remedy["speedup_high"]
        assert "RUN" not in f"{remedy['change']} {remedy['command']}"


@pytest.mark.parametrize(
    ("settings", "words", "changed"),
    [
        ({"input_s": (0.0, 0.8, 0.0, 0.0)}, "local disk", {"input_s": (0.0,) * 4}),
        (ONE_SLOW, "Share the work out evenly", {"compute_s": (1.0,) * 4}),
        (SLOW_LINK, "1 Gbit/s", {"exchange_s": 1.275 + 0.016}),
        (SLOW_LINK, "batch.accumulation=4", {"compute_s": (4.0,) * 4}),
    ],
)
def test_a_remedys_gain_is_that_of_the_run_with_the_change(tmp_path, settings, words, changed):
    before = findings_of(tmp_path / "before", **settings)
    after = findings_of(tmp_path / "after", **settings | changed)
    passes = 4 if "accumulation" in words else 1
    (remedy,) = (remedy for remedy in before["bottleneck"]["remedies"] if words in remedy["change"])
    gain = passes * before["step_time"]["mean_s"] / after["step_time"]["mean_s"]
    assert remedy["speedup"] == pytest.approx(gain, rel=0.01)


def test_saving_less_often_gains_nearly_all_that_saving_costs(tmp_path):
    bottleneck = findings_of(tmp_path, pause_every=2)["bottleneck"]
    (remedy,) = bottleneck["remedies"]
    assert remedy["speedup"] == pytest.approx(1 / (1 - bottleneck["share"]) * 1.1 / (1.1 + 3 / 200))


@pytest.mark.parametrize(("slow_s", "is_offered"), [(1.6, False), (3.0, True)])
def test_dropping_a_host_is_offered_only_if_the_rest_is_faster_without_it(tmp_path, slow_s, is_offered):
    advice = findings_of(tmp_path, compute_s=(1.0, 1.0, slow_s, 1.0))["bottleneck"]["advice"]
    assert ("horovodrun -np 2 -H a:2" in advice) == is_offered


@pytest.mark.parametrize("case", ["healthy", "one slow rank", "slow input", "a full link", "too few cores"])
def test_a_remedys_predict_command_gives_its_gain(cli, tmp_path, case):
    run = tmp_path / "my run; $(it)"
    remedies = findings_of(run, **CASES[case][0])["bottleneck"]["remedies"]
    predictions = [remedy for remedy in remedies if (remedy["command"] or "").startswith("hvbench predict")]
    assert predictions
    for remedy in predictions:
        predicted = cli.json(*shlex.split(remedy["command"])[1:])
        for key in ("speedup", "speedup_low", "speedup_high"):
            assert predicted[key] == pytest.approx(remedy[key])


def test_a_remedys_training_command_is_the_runs_own_with_one_setting_changed(tmp_path):
    def with_overrides(launch):
        launch.overrides = {"data.path": "/my data", "batch.accumulation": "2", "benchmark": True}
        launch.config["batch.accumulation"] = 2

    remedies = findings_of(tmp_path, **SLOW_LINK, facts=with_overrides)["bottleneck"]["remedies"]
    (command,) = (remedy["command"] for remedy in remedies if "accumulation" in remedy["change"])
    launch, settings = command.split(" deep-mnist ")
    assert launch == "horovodrun --gloo -np 4 -H a:2,b:2 --network-interfaces eth0 hvbench train"
    assignments = [word.removeprefix("--set=") for word in shlex.split(settings)]
    config = load_config("deep-mnist", parse_assignments(assignments))
    assert (str(config.data.path), config.batch.accumulation, config.benchmark) == ("/my data", 8, True)


def verdict_of(findings):
    """The causes, ranks, costs and gains, without the words that depend on the kind of program."""
    bottleneck = findings["bottleneck"]
    return {
        "findings": [
            [finding[key] for key in ("cause", "ranks", "share", "cost_s", "evidence")]
            + [remedy["speedup"] for remedy in finding["remedies"]]
            for finding in (bottleneck, *bottleneck["others"])
        ],
        "slowdowns": findings["slowdowns"],
    }


@pytest.mark.parametrize("settings", [*(case[0] for case in CASES.values()), PARTLY_SLOW], ids=[*CASES, "partly slow"])
def test_the_same_tables_give_the_same_verdict_under_every_source(tmp_path, settings):
    expected = verdict_of(findings_of(tmp_path, **settings))
    manifest = tmp_path / "launch-0/launch.json"
    for source in ("api", "monitor", "import"):
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"source": source}))
        assert verdict_of(report_of(read_run(tmp_path))) == expected, source


def test_the_scatter_of_a_wait_that_is_gone_does_not_widen_the_range(cli, tmp_path):
    write_launch(tmp_path)
    for file in tmp_path.glob("launch-0/*/steps*"):
        steps = pd.read_csv(file)
        wait_s = 30.0 * (steps["step"] == 49)
        steps.assign(input_s=wait_s, step_s=steps["step_s"] + wait_s).to_csv(file, index=False)
    predicted = cli.json("predict", tmp_path, "--without", "input")
    assert predicted["step_s"] == pytest.approx(1.1)
    assert predicted["low_s"] == pytest.approx(1.0)
