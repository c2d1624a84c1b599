"""However a file is damaged, a command gives a result or one message. Any other exception fails these tests."""

import json
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from hvbench.config.load import shipped_folder
from hvbench.config.submission import submission_file
from tests.importers.logs import BY_FORMAT, INPUTS
from tests.support import bolt_files, toy_data
from tests.support.damage import damaged, edited
from tests.support.made_up_run import write_launch
from tests.support.sweeps import plan, write_sweep

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
seeded = settings(max_examples=25, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
PRESETS = shipped_folder("")


@pytest.fixture
def attempt(cli, tmp_path, monkeypatch, no_plots):
    """Runs commands in a copy of `folder`, with other content in the file `name`."""

    def run(folder, name, content, *commands):
        monkeypatch.chdir(copy := Path(tempfile.mkdtemp(dir=tmp_path)))
        if folder:
            shutil.copytree(folder, copy, dirs_exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        for command in commands:
            outcome = cli(*command.split())
            assert outcome.status in (0, 1) or outcome.err.startswith(("Error: ", "Warning: ")), outcome
        shutil.rmtree(copy)

    return run


@pytest.fixture(scope="module")
def folders(tmp_path_factory, toy_corpus, toy_digits):
    new = tmp_path_factory.mktemp
    (pairs := new("pairs") / "pairs.tsv").write_text("".join(f"red dog {n}\troter Hund {n}\n" for n in range(30)))
    with h5py.File(keras := new("keras") / "a.weights.h5", "w") as file:
        file["layers/dense/vars/0"] = np.ones((3, 4), "f4")
    sweep, _ = plan(write_sweep(new("file") / "s.json", {"ranks": [1, 2]}), new("sweep") / "sweep")
    for run in sweep.read().runs:
        sweep.set_state(run, status="complete", attempt=1)
        (folder := sweep.run_directory(run, 1).path).mkdir()
        write_launch(folder, steps=14, sampled=False)
    return {
        "corpus": toy_corpus,
        "pairs": pairs.parent,
        "digits": toy_digits,
        "cifar": toy_data.write_cifar(new("cifar")),
        "bolt": bolt_files.write_bolt_files(new("bolt")),
        "keras": keras.parent,
        "run": write_launch(new("run"), steps=14, validation=[(5, 2.0), (10, 1.0)]),
        "sweep": sweep.path,
    }


@pytest.mark.parametrize("kind", BY_FORMAT)
@seeded
@given(data=st.data())
def test_logs(attempt, kind, data):
    attempt(None, "log", data.draw(damaged(BY_FORMAT[kind])), "import log --run-dir run", "report run")


@pytest.mark.parametrize(
    "name",
    [
        "nccl-over-sockets.txt",
        "keras/2-verbose-2.log",
        "keras/3-verbose-1.log",
        "sysstat/d.txt",
        "sysstat/p.txt",
        "sysstat/twin.json",
    ],
)
@seeded
@given(data=st.data())
def test_other_layouts_of_logs(attempt, name, data):
    attempt(None, "log", data.draw(damaged((INPUTS / name).read_bytes())), "import log --run-dir run", "report run")


@pytest.mark.parametrize(
    ("file", "command"),
    [
        (PRESETS / "transformer-tiny.toml", "schedule transformer-tiny.toml"),
        (PRESETS / "criteo-dlrm.toml", "schedule criteo-dlrm.toml"),
        (PRESETS / "sweeps/hardware-suite.toml", "sweep hardware-suite.toml --slurm --dry-run"),
        (submission_file("mnist_adam"), "submission check submission.py"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
@seeded
@given(data=st.data())
def test_configs(attempt, file, command, data):
    attempt(None, file.name, data.draw(damaged(file.read_bytes())), command)


@pytest.mark.parametrize(
    ("folder", "name", "command"),
    [
        ("corpus", "val.de", "data stats ."),
        ("pairs", "pairs.tsv", "data stats pairs.tsv"),
        ("digits", "t10k-labels-idx1-ubyte", "data stats ."),
        ("cifar", "test_batch.bin", "data stats ."),
        ("bolt", "sparse.txt", "data stats . --preset sparse.txt"),
        ("bolt", "dlrm.txt", "data stats . --preset dlrm.txt"),
        ("bolt", "toy/test.txt", "data stats . --preset sparse.txt"),
        ("bolt", "toy/test.tsv", "data stats . --preset dlrm.txt"),
        ("bolt", "toy/test.csv", "data stats . --preset regression.txt"),
        ("keras", "a.weights.h5", "checkpoint verify a.weights.h5"),
    ],
)
@seeded
@given(data=st.data())
def test_data_and_checkpoints(attempt, folders, folder, name, command, data):
    attempt(folders[folder], name, data.draw(damaged((folders[folder] / name).read_bytes())), command)


@pytest.mark.parametrize(("folder", "ending"), [("run", "csv"), ("run", "json"), ("sweep", "json")])
@settings(seeded, max_examples=2 * seeded.max_examples)
@given(data=st.data())
def test_run_directories(attempt, folders, folder, ending, data):
    file = data.draw(st.sampled_from(sorted(folders[folder].rglob(f"*.{ending}"), key=lambda own: -own.stat().st_size)))
    content = data.draw(edited(json.loads(file.read_bytes())) if ending == "json" else damaged(file.read_bytes()))
    commands = ["report ."] + ["predict . --link 1gbit", "trace .", "watch . --once"] * (folder == "run")
    attempt(folders[folder], file.relative_to(folders[folder]), content, *commands)


@pytest.mark.parametrize("key", ["started_s", "ended_s", "start_step"])
def test_a_time_or_step_beyond_all_runs_is_named(cli, tmp_path, key):
    manifest = write_launch(tmp_path, steps=3) / "launch-0/launch.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {key: 10**30}))
    assert "launch.json is damaged" in cli.error("report", tmp_path)


@pytest.mark.parametrize("key", ["monitor.period_s", "batch.accumulation"])
@pytest.mark.parametrize("value", [10**30, 0, "x"])
def test_a_stored_setting_that_cannot_be_one_counts_as_unknown(cli, tmp_path, key, value):
    manifest = write_launch(tmp_path, steps=14) / "launch-0/launch.json"
    launch = json.loads(manifest.read_text())
    launch["config"][key] = value
    manifest.write_text(json.dumps(launch))
    assert cli.json("report", tmp_path)["run"]["steps"] == 14
    assert cli.json("predict", tmp_path, "--link", "1gbit")["step_s"] > 0
