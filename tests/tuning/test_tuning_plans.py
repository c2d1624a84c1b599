import json
import math
import shlex

import pytest

from hvbench.config.load import load_config, parse_assignments, shipped_folder
from hvbench.optim.rules import RULES
from hvbench.tuning.algorithms import algorithm_of, tunable_rules

MLP = ["-w", "mnist-mlp", "--data", "digits"]


@pytest.fixture
def planned(cli, tmp_path, monkeypatch):
    """The config of each trial, by its title."""
    monkeypatch.chdir(tmp_path)

    def configs(*arguments):
        found = {}
        for item in cli.json("tune", *arguments, "--dry-run"):
            words = shlex.split(item["text"])
            settings = parse_assignments([word.removeprefix("--set=") for word in words if word.startswith("--set=")])
            found[item["title"]] = load_config(words[words.index("train") + 1], settings)
        assert not (tmp_path / "runs").exists()
        return dict(sorted(found.items()))

    return configs


def test_all_eleven_rules_get_equal_budgets_and_the_same_seeds(planned):
    configs = planned("all", *MLP, "--studies", 2, "--trials", 2)
    assert set(tunable_rules()) == RULES.keys() - {"sgd", "lazy_adam"}
    assert len(configs) == 44
    assert {(config.target.budget_s, config.batch.size) for config in configs.values()} == {(60, 256)}
    assert [config.seed for config in configs.values()] == [1, 2, 3, 4] * 11
    assert {config.optimizer.beta1 for config in planned("all", *MLP, "--fixed-beta1", "--trials", 1).values()} == {0.9}


def test_the_schedules_are_those_of_the_baselines(planned):
    adamw, nesterov, free = planned(
        "adamw", "nesterov", "schedule_free_adamw", *MLP, "--studies", 1, "--trials", 1
    ).values()

    def shares(config, *steps):
        return [config.schedule.rate(step, 1) / config.schedule.learning_rate for step in steps]

    assert shares(adamw, 0, 195, 390, 7813) == pytest.approx([0, 0.5, 1, 0])
    assert adamw.steps == 7813
    end, later = shares(nesterov, 390 + int(0.9 * 7423), 20_000)
    assert end == later
    assert round(end, 6) in (1e-3, 1e-2)
    assert shares(free, 390, 20_000) == [1, 1]


def test_each_study_covers_the_space_and_more_studies_keep_the_first():
    algorithm = algorithm_of("adamw", None, False, False)
    studies = algorithm.points(3, 4, seed=1)
    for points in studies:
        assert sorted(int(2 * (math.log10(point["learning_rate"]) + 4)) for point in points) == [0, 1, 2, 3]
    assert algorithm.points(5, 4, seed=1)[:3] == studies != algorithm.points(3, 4, seed=2)


@pytest.mark.parametrize(("name", "trials"), [("ranges", 7), ("feasible-points", 7), ("list-of-points", 5)])
def test_algoperfs_own_search_spaces_are_read_unchanged(planned, shared, name, trials):
    path = shared / f"samples/search-spaces/{name}.json"
    configs = list(planned("nadamw", *MLP, "--search-space", path, "--studies", 1, "--trials", 7).values())
    assert len(configs) == trials
    assert all(1e-4 <= config.schedule.learning_rate <= 1e-2 for config in configs)
    if name == "list-of-points":
        points = json.loads(path.read_text())
        assert [config.optimizer.beta1 for config in configs] == [1 - point["one_minus_beta1"] for point in points]
    assert (configs[0].schedule.warmup_steps == 1999) == (name == "feasible-points")


def test_a_beta2_that_the_rule_lacks_is_unused_and_a_misspelt_one_refused(planned, cli, tmp_path):
    space = tmp_path / "space.json"
    options = ["nesterov", *MLP, "--search-space", space, "--studies", 1, "--trials", 1]
    space.write_text('[{"learning_rate": 0.05, "beta1": 0.95, "beta2": 0.999}]')
    (config,) = planned(*options).values()
    assert (config.schedule.learning_rate, config.optimizer.beta1) == (0.05, 0.95)
    assert "beta2 is unused" in cli("tune", *options, "--dry-run").err
    space.write_text('[{"learning_rate": 0.05, "beat2": 0.999}]')
    assert "has no hyperparameter beat2" in cli.error("tune", *options)


def test_a_space_without_a_rate_gets_the_rules_or_the_users(planned, tmp_path):
    space = tmp_path / "space.json"
    space.write_text('[{"end_factor": 0.1}]')
    options = ["adam", "muon", "-w", "transformer-tiny-target", "--data", "text"]
    options += ["--search-space", space, "--studies", 1]
    adam, muon = (config.schedule for config in planned(*options).values())
    assert (adam.learning_rate, adam.chosen_for) == (2e-3, "adam")
    assert (muon.learning_rate, muon.min_rate) == pytest.approx((0.02, 0.002))
    _, muon = (config.schedule for config in planned(*options, "--set=schedule.learning_rate=0.5").values())
    assert (muon.learning_rate, muon.min_rate, muon.chosen_for) == (0.5, 0.05, None)


def test_the_order_of_a_spaces_keys_changes_no_point(tmp_path):
    shipped = json.loads(shipped_folder("search-spaces/sam/tuning_search_space.json").read_text())
    space = tmp_path / "space.json"
    space.write_text(json.dumps(shipped, sort_keys=True))
    assert algorithm_of("sam", space, False, False).points(1, 3, 1) == algorithm_of("sam", None, False, False).points(
        1, 3, 1
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"learning_rate": true}]', "must be a number"),
        ('[{"warmup_steps": 5, "warmup_factor": 0.1}]', "both warmup_steps and warmup_factor"),
    ],
)
def test_an_ambiguous_space_is_refused(cli, tmp_path, content, message):
    space = tmp_path / "space.json"
    space.write_text(content)
    assert message in cli.error("tune", "adam", *MLP, "--search-space", space, "--dry-run")


def test_the_two_spaces_of_a_rule_differ_only_in_beta1():
    for rule in tunable_rules():
        tuned, fixed = (
            json.loads(path.read_text()) for path in sorted((shipped_folder("search-spaces") / rule).iterdir())
        )
        assert [name for name in tuned | fixed if tuned[name] != fixed[name]] == ["one_minus_beta1"]


def test_self_tuning_has_one_trial_a_study_and_a_longer_budget(planned):
    configs = list(planned("nadamw_baseline", "adamw", *MLP, "--ruleset", "self", "--ranks", 2).values())
    assert len(configs) == 6
    assert {config.target.budget_s for config in configs} == {90}
    assert configs[0].schedule.learning_rate == pytest.approx(1e-3)
    assert configs[0].batch.size == 128
    assert configs[-1].optimizer.hyperparameters == {}


def test_a_submission_gets_its_hyperparameters_with_their_types(planned, tmp_path):
    point = {"rate": 1e-5, "count": 3, "kind": "a 'b' $(c)", "flag": True, "betas": [0.9, 0.99], "nothing": None}
    (space := tmp_path / "space.json").write_text(json.dumps([point]))
    (config,) = planned("template", *MLP, "--search-space", space, "--studies", 1).values()
    assert repr(config.optimizer.hyperparameters) == repr(point)


def test_a_search_space_is_held_against_the_submissions_code(cli, tmp_path):
    (space := tmp_path / "space.json").write_text('[{"learning_rte": 0.1}]')
    options = [*MLP, "--search-space", space, "--dry-run"]
    assert (
        "learning_rte, so it may have no effect. Did you mean learning_rate?" in cli("tune", "template", *options).err
    )
    assert "and the search space lacks it" in cli.error("tune", "mnist_adam", *options)


def test_each_workload_gets_its_data_and_a_rules_own_key_only_that_rule(planned, tmp_path):
    more = ["-w", "transformer-tiny-target", "--data", "transformer-tiny-target=text", "--set=optimizer.block_size=64"]
    configs = list(planned("adam", "shampoo", *MLP, *more, "--studies", 1, "--trials", 1).values())
    assert [config.data.path for config in configs] == [
        str(tmp_path / name) for name in ("digits", "digits", "text", "text")
    ]
    assert configs[1].optimizer.block_size == 64


def test_no_rule_inherits_the_workloads_own_tuning_and_none_may_tune_the_workload(planned, cli, tmp_path):
    (space := tmp_path / "space.json").write_text('[{"learning_rate": 0.1, "model.relu_dropout": 0.2}]')
    options = ["-w", "transformer-tiny-target", "--data", "text", "--search-space", space, "--studies", 1]
    adam, adamw = planned("adam", "adamw", *options).values()
    assert (adam.optimizer.beta2, adam.optimizer.clip_norm) == (adamw.optimizer.beta2, adamw.optimizer.clip_norm)
    for algorithm, key in (("adam", "model.layers"), ("template", "batch.size")):
        space.write_text(json.dumps([{"learning_rate": 0.1, key: 2}]))
        assert f"cannot tune {key}" in cli.error("tune", algorithm, *options)


def test_a_folder_with_a_built_in_name_is_not_passed_over(planned, cli):
    for name in ("muon", "template"):
        cli.text("submission", "new", name)
        assert f"Write ./{name}" in cli.error("tune", name, *MLP)
    fixed = "--set=optimizer.hyperparameters.momentum=0.5"
    (config,) = planned("./muon", *MLP, "--ruleset", "self", "--studies", 1, fixed).values()
    assert config.optimizer.hyperparameters == {"momentum": 0.5}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["adam"], "--workload"),
        (["adamm", *MLP], "neither a file nor one of: all, adafactor"),
        (["adam", "-w", "mnist-mlp"], "--data mnist-mlp=PATH"),
        (["adam", "-w", "deep-mnist", "--data", "d"], "needs a target and a budget"),
        (["adam", *MLP, "--data", "mlp=d"], "mlp is not one of the workloads"),
        (["adam", *MLP, "--set=schedule.learning_rate=1"], "search space of adam decides schedule.learning_rate"),
        (["adam", *MLP, "--set=optimizer.rho=1"], "optimizer.rho"),
        (["adam", *MLP, "--set=optimizer.epsilom=1"], "Did you mean optimizer.epsilon"),
        (["adam", *MLP, "--search-space", shipped_folder("search-spaces/sam/tuning_search_space.json")], "adam has no"),
        (["adam", *MLP, "--trials", 10**9], "more than 10,000 trials"),
        (["adam", *MLP], "There is no data at"),
        (["sgd", *MLP], "no search space of its own"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in cli.error("tune", *arguments)
    assert not any(tmp_path.iterdir())
