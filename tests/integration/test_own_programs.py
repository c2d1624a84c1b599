"""The public Python API in real programs, and netbench."""

import ast
import json
import re
import sys
from pathlib import Path

import pytest

import hvbench
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import lab, needs_lab, on_hosts, run

EXAMPLE = Path(__file__).parents[2] / "examples/own_loop.py"
PARAMETERS = (64 + 1024 + 10) * 1024


def test_the_example_uses_hvbench_on_its_five_marked_lines_alone():
    source = EXAMPLE.read_text()
    marked = {number for number, line in enumerate(source.splitlines(), 1) if line.endswith("  # hvbench")}
    using = set()
    for node in ast.walk(ast.parse(source)):
        name = getattr(node, "id", None) or getattr(node, "name", None)
        if name in ("hvbench", "run"):
            using.add(node.lineno)
    assert using == marked
    assert len(using) == 5


@needs_lab
@pytest.mark.cluster
@pytest.mark.alone
def test_the_example_on_two_hosts_that_share_no_files(tmp_path, cli):
    hosts = lab("--link", "400mbit", "--private", tmp_path)
    printed = run(*hosts, *on_hosts("a:1,b:1"), sys.executable, EXAMPLE, tmp_path / "run").stdout
    assert len(sums := re.findall(r"sum of weights (\S+)", printed)) == 2
    assert sums[0] == sums[1]
    report = cli.json("report", tmp_path / "run")
    overview = [report["run"][key] for key in ("status", "steps", "ranks", "hosts", "parameters")]
    assert overview == ["complete", 100, 2, ["a", "b"], PARAMETERS]
    assert report["network"]["measured_bytes_per_step"] == pytest.approx(4 * PARAMETERS, rel=0.05)
    assert report["bottleneck"]["cause"] == "link"
    steps = read_run(tmp_path / "run")[tables.STEPS]
    assert len(steps) == 200
    assert set(steps["examples"]) == {256}
    assert steps["global_loss"].iloc[-1] < steps["global_loss"].iloc[0] / 2
    assert steps[list(tables.PHASES)].sum(axis=1).to_numpy() == pytest.approx(steps["step_s"], abs=1e-5)


@pytest.mark.launch
def test_netbench(tmp_path, three_ranks):
    printed = three_ranks("netbench", "--max-size", "1MB", "--output", tmp_path / "net.json").stdout
    result = json.loads((tmp_path / "net.json").read_text())
    assert [size["bytes"] for size in result["sizes"]] == [4, 1024, 4096, 16384, 65536, 262144, 10**6]
    assert result["sizes"][-1]["busbw_bytes_per_s"] == pytest.approx(4 / 3 * 1e6 / result["sizes"][-1]["time_s"])
    assert printed.count("busbw") == 1


def test_a_loop_without_horovod_with_epochs_validation_saving_and_a_break(tmp_path, cli):
    import tensorflow as tf

    gradients = [tf.ones([2, 3]), None, tf.IndexedSlices(tf.ones([1, 3]), tf.constant([1]), tf.constant([4, 3]))]
    with hvbench.record(tmp_path) as recording:
        for epoch in range(3):
            for number, _ in enumerate(recording.steps([{"x": tf.zeros([7, 2])}] * 9)):
                reduced = recording.allreduce(gradients)
                recording.log(loss=tf.constant(0.5))
                if number == 3:
                    break
            with recording.evaluating():
                recording.log_validation(1 / (1 + epoch), accuracy=0.75)
            with recording.saving():
                pass
    assert reduced[1] is None
    assert reduced[2].numpy().sum(axis=1).tolist() == [0, 3, 0, 0]
    stored, report = read_run(tmp_path), cli.json("report", tmp_path)
    assert stored[tables.STEPS]["examples"].tolist() == [7] * 12
    assert stored[tables.SAVES]["step"].tolist() == [4, 8, 12]
    assert (report["learning"]["best_step"], report["learning"]["validation"]["accuracy"]) == (12, 0.75)
    assert (report["run"]["parameters"], report["learning"]["training_loss"]) == (18, 0.5)
    with pytest.raises(hvbench.UserError, match="already holds a run"), hvbench.record(tmp_path):
        pass


def test_a_loss_that_is_nan_is_divergence_and_a_percentage_is_no_accuracy(tmp_path, cli):
    with hvbench.record(tmp_path) as recording:
        for loss in recording.steps([1.0, 0.9, float("nan")]):
            recording.log(loss=loss)
        with pytest.raises(hvbench.UserError, match="from 0 to 1"):
            recording.log_validation(0.5, accuracy=91.5)
    assert "No, it diverged" in cli.text("report", tmp_path)


def test_an_exception_is_recorded_and_still_raised(tmp_path):
    with pytest.raises(ZeroDivisionError), hvbench.record(tmp_path) as recording:
        for number in recording.steps(range(3, -1, -1)):
            recording.log(loss=1 / number)
    stored = read_run(tmp_path)
    assert (stored.last.status, len(stored[tables.STEPS])) == ("failed", 3)
    assert "ZeroDivision" in stored.last.message


@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_keras_fit_twice(tmp_path, cli, steps_per_execution):
    import keras
    import numpy as np

    x = np.random.RandomState(0).normal(size=(100, 4))
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(4, "softmax")])
    model.compile(
        "sgd", "sparse_categorical_crossentropy", metrics=["accuracy"], steps_per_execution=steps_per_execution
    )
    callback, data = hvbench.KerasCallback(tmp_path, batch_size=10), (x, x.argmax(axis=1))
    for epochs in (2, 1):
        history = model.fit(*data, batch_size=10, epochs=epochs, validation_data=data, callbacks=[callback], verbose=0)
    report = cli.json("report", tmp_path)
    assert [report["run"][key] for key in ("status", "steps", "parameters")] == ["complete", 30, 20]
    validation = report["learning"]["validation"]
    assert [validation["loss"], validation["accuracy"]] == pytest.approx(
        [history.history[f"val_{key}"][-1] for key in ("loss", "accuracy")]
    )
    assert (report["step_time"]["phases"]["input_s"] is None) == (steps_per_execution > 1)
    assert report["throughput"]["examples_per_s"] > 0
