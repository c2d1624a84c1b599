"""The example programs, which use Horovod as its own documentation teaches, on two ranks and real MNIST."""

import re
import sys
from pathlib import Path

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import gloo, needs_torch, run

pytestmark = pytest.mark.launch

EXAMPLES = Path(__file__).parents[2] / "examples"
PARAMETERS = 785 * 256 + 257 * 10
STEPS = 4 * 235


def train(example, *arguments, env=None):
    """Gives the test accuracy, once it is known to be good and both ranks to have the same weights."""
    printed = run(*gloo(2), sys.executable, EXAMPLES / example, *arguments, env=env).stdout
    results = re.findall(r"rank \d: test accuracy (\S+), weights (\w+)", printed)
    assert len(results) == 2
    assert results[0] == results[1]
    accuracy = float(results[0][0])
    assert accuracy >= 0.97
    return accuracy


@pytest.mark.parametrize("legacy", ["0", pytest.param("1", marks=pytest.mark.exhaustive)], ids=["keras3", "tf_keras"])
def test_keras_fit_learns_and_is_recorded(tmp_path, shared, cli, legacy):
    accuracy = train("keras_mnist.py", shared / "data/mnist", tmp_path, env={"TF_USE_LEGACY_KERAS": legacy})

    report = cli.json("report", tmp_path)
    overview = [report["run"][key] for key in ("status", "steps", "ranks", "parameters")]
    assert overview == ["complete", STEPS, 2, PARAMETERS]
    assert report["learning"]["validation"]["accuracy"] == pytest.approx(accuracy, abs=1e-4)
    steps = read_run(tmp_path)[tables.STEPS]
    assert len(steps) == 2 * STEPS
    assert set(steps["exchanged_bytes"]) == {4 * PARAMETERS}
    assert (steps[list(tables.PHASES)] > 0).all(axis=None)


@needs_torch
@pytest.mark.exhaustive
def test_a_torch_loop_learns(shared):
    train("torch_mnist.py", shared / "data/mnist")


@needs_torch
def test_record_tells_a_rank_of_a_torch_program_what_to_use_instead(tmp_path):
    program = "import horovod.torch, hvbench; hvbench.record().__enter__()"
    as_a_rank = {"HOROVOD_RANK": "0", "HOROVOD_SIZE": "2"}
    assert "hvbench monitor" in run(sys.executable, "-c", program, env=as_a_rank, cwd=tmp_path, status=1).stderr
