"""`hvbench doctor -H` on the lab's hosts."""

import json
import shlex

import pytest

from hvbench.launch.commands import python_module
from tests.support.launch import lab, lab_shell, needs_lab, run, sets
from tests.support.sweeps import TINY

pytestmark = [pytest.mark.cluster, needs_lab]


def by_name(output):
    return {check["name"]: (check["outcome"], check["detail"]) for check in json.loads(output)["checks"]}


def test_a_sound_cluster_gets_a_line_that_trains(tmp_path, toy_digits):
    with lab_shell(tmp_path, "--link", "50mbit") as shell:
        output = shell.run("hvbench", "doctor", "-H", "a:1,b:1", "--data", toy_digits, "--json")
        launcher = shlex.split(json.loads(output)["command"].partition(" transformer-base")[0])
        shell.run(*launcher, "small-cnn", "--steps", 2, *sets(TINY))
    assert launcher[:4] == python_module("hvbench.launch")
    checks = by_name(output)
    assert {name for name, (outcome, _) in checks.items() if outcome != "ok"} <= {"Free disk"}
    assert checks["Interface"][1].startswith("eth0")
    assert "is shared" in checks["Working directory"][1]
    amount, unit, *_ = checks["Link from b to a"][1].split()
    assert float(amount) < 55
    assert unit == "Mbit/s"
    assert {"Clocks", "Versions", "Allreduce", "Slots of b"} <= checks.keys()


def test_each_fault_is_named_with_its_host(tmp_path):
    (work := tmp_path / "private/work").mkdir(parents=True)
    (work / "images").write_text("data")
    command = ["hvbench", "doctor", "-H", "a:1,b:999,c:1", "--data", work, "--interface", "lo", "--json"]
    output = run(*lab("--private", work.parent), *command, cwd=work, status=1).stdout
    checks = by_name(output)
    assert checks["ssh to c"][0] == "problem"
    assert json.loads(output)["command"] is None
    assert "does not exist on b" in checks["Working directory"][1]
    assert "missing or empty on b" in checks["Data"][1]
    assert checks["Slots of b"][0] != "ok"
    assert checks["Interface"][0] == "problem"
    assert "--interface eth0" in checks["Interface"][1]


def test_another_version_and_a_cut_file_on_one_host_are_problems(tmp_path):
    """Host b gets its own copy of the data, and its login finds other metadata for TensorFlow first."""
    (data := tmp_path / "private/data").mkdir(parents=True)
    (data / "images").write_text("whole")
    (other := tmp_path / "other/tensorflow-1.15.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Name: tensorflow\nVersion: 1.15\n")
    (ssh := tmp_path / "bin/ssh").parent.mkdir()
    with lab_shell(tmp_path, "--private", data.parent) as shell:
        shell.run("ssh", "b", f"mkdir {data} && printf cut > {data}/images")
        real_ssh, path = shell.run("sh", "-c", "command -v ssh; echo $PATH").split("\n")[:2]
        ssh.write_text(f'#!/bin/bash\nexec {real_ssh} "${{@:1:$#-1}}" "PYTHONPATH={other.parent} ${{!#}}"\n')
        ssh.chmod(0o755)
        doctor = ["hvbench", "doctor", "-H", "a,b", "--data", data, "--json"]
        checks = by_name(shell.run("env", f"PATH={ssh.parent}:{path}", *doctor, status=1))
    assert checks["Versions"][0] == "problem"
    assert "1.15 on b" in checks["Versions"][1]
    assert "5 bytes on a; 3 bytes on b" in checks["Data"][1]
    assert "Allreduce" not in checks
