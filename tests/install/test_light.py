"""hvbench before `setup`, in an environment that has only what setup.cfg lists for a plain install."""

import json
import shutil

import pytest

from tests.support.environments import CHECKOUT, make_light_environment, site_packages_of
from tests.support.launch import run
from tests.support.pretend_package import pretend_installed

IMPORTED_LOG = CHECKOUT / "tests/importers/inputs/one-idle-gpu.txt"
# No index has these, and the first is met.
METADATA = """Name: hvbench
Version: 1
Requires-Dist: packaging; extra == "training"
Requires-Dist: tensorflow>=99; extra == "training"
Requires-Dist: numpy>=99; extra == "training"
Requires-Dist: mlflow>=99; extra == "mlflow"
Requires-Dist: rich>=99; python_version >= "3"
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("light")
    make_light_environment(prefix)
    package = site_packages_of(prefix) / "hvbench"
    package.mkdir()
    for path in (CHECKOUT / "hvbench").iterdir():
        (package / path.name).symlink_to(path)
    (package / "presets").symlink_to(CHECKOUT / "configs")
    (package / "profiles").symlink_to(CHECKOUT / "monitors")
    return prefix / "bin/python"


@pytest.fixture
def hvbench(python, tmp_path):
    """Runs a command in a folder with the runs `slow` and `stored`, and the sweep `sweep`."""
    shutil.copytree(CHECKOUT / "reports/slow-link", tmp_path / "slow")
    shutil.copytree(CHECKOUT / "tests/stored/format-1", tmp_path / "stored")
    shutil.copytree(CHECKOUT / "tests/stored/format-1-sweep", tmp_path / "sweep")
    return lambda *arguments, **options: run(python, "-m", "hvbench", *arguments, cwd=tmp_path, **options)


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        (["monitor", "--run-dir", "new", "--", "echo", "the job's line"], "the job's line"),
        (["watch", "slow", "--once"], "complete"),
        (["report", "slow"], "Limited by the network link"),
        (["report", "sweep"], "report.html"),
        (["import", IMPORTED_LOG, "--run-dir", "new"], "hvbench report new"),
        (["predict", "slow", "--link", "1gbit"], "1 Gbit/s"),
        (["compare", "slow", "slow"], "No setting differs"),
        (["trace", "slow"], "trace.json"),
        (["checkpoint", "size", "stored"], "6,464 parameters"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_watching_and_reading_work(hvbench, arguments, output):
    assert output in hvbench(*arguments).stdout


@pytest.mark.parametrize(
    "command",
    [
        "train deep-mnist",
        "demo",
        "netbench",
        "evaluate stored",
        "translate stored",
        "sweep wait-free",
        "tune adam -w mnist-mlp --data digits",
        "checkpoint export stored -o exported",
    ],
)
def test_what_needs_training_libraries_names_setup_in_one_line(hvbench, command):
    (line,) = hvbench(*command.split(), status=2).stderr.splitlines()
    assert line.endswith("which is not installed; run: hvbench setup")


def test_a_sweep_starts_the_ranks_of_a_users_command(hvbench, tmp_path):
    (tmp_path / "s.toml").write_text('repeats = 1\n[matrix]\nranks = 2\ncommand = "touch rank-$RANK-of-$HOROVOD_SIZE"')
    assert "No steps were seen" in hvbench("sweep", "s.toml", status=1).stdout
    assert sorted(path.name for path in tmp_path.glob("rank-*")) == ["rank-0-of-2", "rank-1-of-2"]


def test_the_launcher_names_setup(python):
    (line,) = run(python, "-m", "hvbench.launch", "-np", 1, "true", status=2).stderr.splitlines()
    assert line == "Error: This needs Horovod, which is not installed; run: hvbench setup"


@pytest.mark.parametrize("name", ["record", "KerasCallback"])
def test_the_api_fails_as_an_import_does_and_names_setup(python, name):
    program = f"try:\n from hvbench import {name}\nexcept ImportError as error:\n print(error)"
    assert "run: hvbench setup" in run(python, "-c", program).stdout


def test_doctor_finds_one_problem_and_says_what_works(hvbench):
    checks = json.loads(hvbench("doctor", "--json", status=1).stdout)["checks"]
    (problem,) = [check["detail"] for check in checks if check["outcome"] == "problem"]
    assert "work without it. To train, run: hvbench setup" in problem


def failed_setup(hvbench, folder):
    environment = pretend_installed(folder, "hvbench", "1", {"hvbench-1.dist-info/METADATA": METADATA})
    return hvbench("setup", "--json", env=environment | {"PIP_NO_INDEX": "1"}, status=2)


def test_setup_asks_pip_for_the_unmet_requirements_of_training_alone(hvbench, tmp_path):
    result = failed_setup(hvbench, tmp_path / "packages")
    assert "No matching distribution found for tensorflow>=99" in result.stderr
    assert result.stderr.endswith("run `hvbench setup` again: 'tensorflow>=99' 'numpy>=99'\n")
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("package", "version", "message"),
    [
        ("tensorflow_cpu", "2.22.0", "run `hvbench setup` again: 'numpy>=99'\n"),
        ("tensorflow", "2.15.1", "cannot be built for TensorFlow 2.15.1"),
        ("tf_nightly", "2.22.0", "neither the package tensorflow nor tensorflow-cpu"),
    ],
)
def test_setup_leaves_the_users_tensorflow(hvbench, tmp_path, package, version, message):
    pretend_installed(tmp_path / "packages", package, version, {"tensorflow/__init__.py": ""})
    result = failed_setup(hvbench, tmp_path / "packages")
    assert message in result.stderr
    assert "tensorflow>=99" not in result.stderr
