import pytest

from hvbench.config.load import load_config


def rates(steps, global_batch=50, **settings):
    config = load_config("deep-mnist", {f"schedule.{key}": value for key, value in settings.items()})
    assert config.schedule.explain(global_batch).endswith(".")
    return [config.schedule.rate(step, global_batch) for step in steps]


def test_transformer_policy_gives_the_reference_values(cli):
    expected = {0: 1.235265e-7, 99: 1.235265e-5, 3999: 4.941059e-4, 7999: 9.882118e-4}
    expected |= {52000: 3.876048e-4, 299999: 1.613743e-4}
    printed = cli.json("schedule", "transformer-base", *(f"--at={step}" for step in expected))
    assert {row["step"]: row["learning_rate"] for row in printed} == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"name": "constant"}, {0: 2, 10**6: 2}),
        ({"name": "piecewise", "boundaries": [5, 9], "decay_rates": [0.5, 0.1]}, {5: 2, 6: 1, 9: 1, 10: 0.2}),
        ({"name": "exponential", "decay_steps": 10, "decay_rate": 0.25, "min_rate": 0.1}, {0: 2, 5: 1, 99: 0.1}),
        (
            {"name": "exponential", "decay_steps": 10, "decay_rate": 0.5, "staircase": True, "begin_decay_at": 3},
            {0: 2, 12: 2, 13: 1},
        ),
        ({"name": "polynomial", "decay_steps": 10, "power": 2, "min_rate": 0.4}, {0: 2, 5: 0.8, 10: 0.4, 50: 0.4}),
        ({"name": "cosine", "decay_steps": 6, "warmup_steps": 4, "min_rate": 1}, {0: 0, 1: 0.5, 4: 2, 6: 1.75, 11: 1}),
        (
            {"name": "transformer_policy", "d_model": 4, "warmup_steps": 4, "max_rate": 0.4},
            {0: 0.125, 3: 0.4, 15: 0.25},
        ),
    ],
)
def test_each_schedule_by_hand(settings, expected):
    assert rates(expected, learning_rate=2, **settings) == pytest.approx(list(expected.values()))


@pytest.mark.parametrize(("rule", "factor"), [("off", 1), ("linear", 4), ("sqrt", 2)])
def test_the_rate_follows_the_global_batch_only_by_an_explicit_rule(rule, factor):
    assert rates([0], 200, learning_rate=1, scale_rule=rule, reference_batch=50) == [factor]


def test_the_command_shows_the_peak_and_draws_it(cli, tmp_path):
    printed = cli.text("schedule", "transformer-base", "--plot", tmp_path / "rate.png")
    assert any("7,999" in line and "9.882118e-04" in line and "#" * 40 in line for line in printed.splitlines())
    assert (tmp_path / "rate.png").read_bytes().startswith(b"\x89PNG")
