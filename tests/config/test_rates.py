"""The rate of an update rule that is chosen without one."""

import pytest

from hvbench.config.load import documented_keys, flatten, inherited_rate, load_config, preset_names

RULES = [name for key, name, _ in documented_keys() if key == "optimizer.name" and name != "submission"]
MUON = {"optimizer.name": "muon"}
RATE = "schedule.learning_rate"


@pytest.fixture
def config_file(tmp_path):
    def write(*lines, extends="deep-mnist"):
        path = tmp_path / "mine.toml"
        path.write_text("\n".join([f'extends = "{extends}"', *lines]))
        return str(path)

    return write


def test_a_new_rule_does_not_keep_the_presets_rate():
    schedule = load_config("deep-mnist", MUON).schedule
    assert schedule.learning_rate == 0.02
    assert schedule.chosen_for == "muon"


@pytest.mark.parametrize("preset", preset_names())
def test_every_rule_but_the_presets_own_has_its_rate_chosen(preset):
    tuned = load_config(preset)
    configs = {rule: load_config(preset, {"optimizer.name": rule}) for rule in RULES}
    assert configs.pop(tuned.optimizer.name) == tuned
    assert tuned.schedule.chosen_for is None
    assert [config.schedule.chosen_for for config in configs.values()] == list(configs)


def test_a_rule_with_steps_of_the_same_size_takes_the_tuned_rate():
    assert load_config("deep-mnist", {"optimizer.name": "adamw"}).schedule.learning_rate == 1e-4


@pytest.mark.parametrize(
    ("preset", "settings", "peak"),
    [
        ("transformer-base", {}, 0.01),
        ("transformer-base", {"schedule.warmup_steps": 100}, 0.01),
        ("transformer-base", {"schedule.name": "constant"}, 0.01),
        ("transformer-tiny", {}, 0.02),
        ("transformer-tiny-target", {}, 0.02),
        ("deep-mnist", {"schedule.name": "transformer_policy", "schedule.d_model": 64}, 0.02),
    ],
)
def test_every_schedule_peaks_at_the_rules_rate(preset, settings, peak):
    schedule = load_config(preset, MUON | settings).schedule
    assert max(schedule.rate(step, 1) for step in range(9000)) == pytest.approx(peak, rel=0.01)


def test_more_momentum_gets_a_lower_rate():
    usual = load_config("mnist-mlp", {"optimizer.name": "nesterov"})
    heavier = load_config("mnist-mlp", {"optimizer.name": "nesterov", "optimizer.beta1": 0.99})
    assert heavier.schedule.learning_rate == pytest.approx(usual.schedule.learning_rate / 10)


def test_a_file_that_changes_the_rule_gets_its_rate(config_file):
    file = config_file('optimizer.name = "muon"')
    assert load_config(file).schedule.learning_rate == 0.02
    assert load_config(file, {"optimizer.name": "adam"}).schedule.learning_rate == 1e-4


def test_a_rate_that_the_user_gave_stays(config_file):
    assert load_config("deep-mnist", MUON | {RATE: 1e-4}).schedule.learning_rate == 1e-4
    assert load_config(config_file(f"{RATE} = 0.005"), MUON).schedule.learning_rate == 0.005
    assert load_config(config_file('optimizer.name = "muon"'), {RATE: 0.005}).schedule.chosen_for is None


def test_a_files_rates_are_for_the_rule_that_it_names(config_file):
    lines = ['optimizer.name = "adamw"', f"{RATE} = 0.002", "schedule.min_rate = 0.0002"]
    file = config_file(*lines, extends="cifar-resnet18")
    schedule = load_config(file, MUON).schedule
    assert (schedule.learning_rate, schedule.min_rate) == pytest.approx((0.02, 0.002))
    assert load_config(file, MUON | {"schedule.min_rate": 0.01}).schedule.min_rate == 0.01


def test_a_resume_keeps_a_rate_that_was_inherited_from_the_preset():
    stored = flatten(load_config("deep-mnist", MUON | {RATE: 1e-4}).model_dump())
    del stored["schedule.chosen_for"]
    schedule = load_config("deep-mnist", MUON, resumed=stored).schedule
    assert (schedule.learning_rate, schedule.chosen_for) == (1e-4, None)
    assert load_config("deep-mnist", MUON | {RATE: 0.01}, resumed=stored).schedule.learning_rate == 0.01


def test_a_resume_keeps_a_chosen_rate_whatever_else_changes():
    first = load_config("transformer-base", MUON)
    resumed = load_config("transformer-base", MUON | {"schedule.warmup_steps": 9}, resumed=flatten(first.model_dump()))
    assert (resumed.schedule.learning_rate, resumed.schedule.chosen_for) == (first.schedule.learning_rate, "muon")


def test_the_inherited_rate_is_named_only_where_another_would_be_chosen():
    assert inherited_rate("deep-mnist", MUON) == {RATE: 1e-4}
    assert inherited_rate("deep-mnist", {"steps": 5}) == {}


def test_the_schedule_command_says_which_rate_was_chosen(cli):
    text = " ".join(cli.text("schedule", "deep-mnist", "--set", "optimizer.name=muon").split())
    assert "No rate was given for muon, so hvbench chose schedule.learning_rate = 0.02." in text
