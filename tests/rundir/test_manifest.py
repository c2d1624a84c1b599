"""The facts of a launch, also where release 0.1.0 kept them among the settings."""

import json

import pytest

from hvbench.rundir.manifest import Launch, read_manifest, write_manifest

FACTS = {"hosts_known": True, "dated": True, "gpu_times_known": True, "step_unit": "step", "is_compressed": False}


def opened(tmp_path, **fields):
    path = tmp_path / "launch.json"
    path.write_text(json.dumps({"command": [], "hosts": [{"name": "a"}], "started_s": 0} | fields))
    return read_manifest(path, Launch)


@pytest.mark.parametrize(
    ("config", "facts"),
    [
        ({}, {}),
        ({"import.hosts_known": False}, {"hosts_known": False}),
        ({"import.dated": False}, {"dated": False}),
        ({"import.gpu_times_known": False}, {"gpu_times_known": False}),
        ({"import.step_unit": "epoch"}, {"step_unit": "epoch"}),
        ({"compression": "fp16"}, {"is_compressed": True}),
        ({"exchange.compression": "fp16"}, {"is_compressed": True}),
        ({"exchange.compression": "none"}, {}),
        ({"import.dated": [], "import.step_unit": 3}, {}),
    ],
    ids=str,
)
def test_facts_that_were_stored_as_settings(tmp_path, config, facts):
    launch = opened(tmp_path, config=config)
    assert launch.model_dump(include=set(FACTS)) == FACTS | facts
    assert launch.config == config


def test_facts_are_stored_without_settings(tmp_path):
    facts = {"hosts_known": False, "dated": False, "gpu_times_known": False, "step_unit": "epoch"}
    write_manifest(tmp_path / "again.json", opened(tmp_path, is_compressed=True, **facts))
    launch = read_manifest(tmp_path / "again.json", Launch)
    assert launch.model_dump(include=set(FACTS)) == facts | {"is_compressed": True}
    assert launch.config == {}
