import re
from pathlib import Path

import pytest

from hvbench.config.load import documented_keys, flatten, load_config, parse_assignments, preset_names, validate
from hvbench.errors import UserError


def with_sets(preset, *assignments):
    return load_config(preset, parse_assignments(assignments))


@pytest.mark.parametrize("preset", preset_names())
def test_a_stored_config_reads_back_the_same(preset):
    config = load_config(preset)
    assert validate(flatten(config.model_dump())) == config


def test_transformer_base_has_the_published_settings():
    config = load_config("transformer-base")
    assert (config.batch.size, config.data.max_length, config.steps, config.eval.every_steps) == (
        256,
        56,
        300_000,
        4001,
    )
    assert (config.optimizer.beta2, config.optimizer.epsilon, config.model.label_smoothing) == (0.997, 1e-9, 0.1)
    assert (config.eval.beam_size, config.eval.length_penalty, config.eval.extra_length) == (4, 0.6, 50)


def test_set_takes_values_as_people_type_them():
    config = with_sets(
        "transformer-tiny", "batch.size = 8", 'precision="float16"', "optimizer.clip_norm=none", "data.test=2016"
    )
    assert (config.batch.size, config.batch.tokens, config.precision) == (8, None, "float16")
    assert (config.optimizer.clip_norm, config.data.test) == (None, "2016")


def test_another_schedule_or_optimizer_does_not_inherit_the_old_ones_numbers():
    with pytest.raises(UserError, match=r"needs schedule\.learning_rate"):
        with_sets("transformer-base", "schedule.name=constant")
    assert with_sets("transformer-tiny", "optimizer.name=sgd").optimizer.clip_norm == 25


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("batch.sise=8", "Did you mean batch.size?"),
        ("learning_rate=0.1", "Did you mean schedule.learning_rate?"),
        ("optimizer.learning_rate=0.1", "Did you mean schedule.learning_rate?"),
        ("batch=8", "batch.size"),
        ("batch.size", "key=value"),
        ("batch.size=0", "batch.size = 0"),
        ("model.dropout=0,1", "model.dropout = 0,1"),
        ("schedule.learning_rate=nan", "finite"),
        ("batch.tokens=100", "batch.tokens is for text"),
        ("optimizer.name=Adam", "one of sgd, adam"),
        ("model.heads=4", "does not apply to model deep_mnist"),
        ("schedule.scale_rule=linear", "needs reference_batch"),
    ],
)
def test_a_mistake_is_named(assignment, message):
    with pytest.raises(UserError, match=re.escape(message)):
        with_sets("deep-mnist", assignment)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.toml", '\ufeffextends = "deep-mnist"\r\n[batch]\r\nsize = 7\r\n[data]\r\npath = "digits"'),
        ("plain.json", '{"extends": "deep-mnist", "batch": {"size": 7}, "data.path": "digits"}'),
    ],
)
def test_a_file_extends_a_preset_and_finds_data_beside_itself(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    config = load_config(str(tmp_path / name))
    assert (config.batch.size, config.steps, config.data.path) == (7, 20_000, str(tmp_path / "digits"))


@pytest.mark.parametrize(
    "settings", ['"steps": 1, "steps": 2', '"batch": {"size": 1}, "batch.size": 2'], ids=["plain", "dotted"]
)
def test_a_key_that_is_given_twice_is_refused(tmp_path, settings):
    (tmp_path / "twice.json").write_text(f'{{"extends": "deep-mnist", {settings}}}')
    with pytest.raises(UserError, match="is given twice"):
        load_config(str(tmp_path / "twice.json"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'extends = "own.toml"', "circle"),
        (b"steps = = 1", "line 1"),
        (b"steps = 1", "has no model"),
        ("steps = 1".encode("utf-16"), "UTF-8"),
        (b"#" * 1_000_001, "larger than"),
        (b'extends = "mnist-mlp"\ntarget.validation = false', "validation is no switch"),
        ("steps =\xa01".encode(), "no-break spaces"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "own.toml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_config(str(tmp_path / "own.toml"))


def test_the_manual_lists_every_key():
    manual = (Path(__file__).parents[2] / "docs/config.md").read_text()
    assert [key for key, _, _ in documented_keys() if f"`{key}`" not in manual] == []
