"""Keras's progress lines. The files in inputs/keras are what Keras 3 and tf-keras printed for three epochs of 20 steps.

Each step and each of the 10 validation batches slept for 20 ms. `evaluate` and `predict` on the training data follow.
"""

import re

import pytest

from tests.importers.logs import INPUTS, KERAS, written_by

REAL = INPUTS / "keras"
OLD_BAR = "[=====>........................]"


@pytest.mark.parametrize(
    ("name", "step_s", "last_loss"),
    [
        ("2-verbose-1", [None, 0.043, 0.039], 0.7332),
        ("2-verbose-2", [None, 0.039, 0.040], 0.9032),
        ("2-unknown-length", [None, 0.026, 0.025], 0.6675),
        ("3-verbose-1", [None, 0.025, 0.024], 0.6761),
        ("3-verbose-2", [None, 0.105, 0.042], 0.6945),
        ("3-unknown-length", [None, 0.027, 0.026], 0.8432),
    ],
)
def test_each_epoch_of_a_real_fit_is_a_row(imported, name, step_s, last_loss):
    result = imported(REAL / f"{name}.log")
    assert result.column("steps", "step") == [19, 39, 59]
    assert result.column("steps", "step_s") == step_s
    assert result.column("steps", "global_loss")[-1] == last_loss
    assert result.column("evaluations", "step") == ([] if "unknown" in name else [20, 40, 60])
    assert result.launch.parameters == 10


COPIES = {
    "as it is": lambda text: text,
    "without the escape character": lambda text: text.replace("\x1b", ""),
    "without carriage returns": lambda text: text.replace("\r", ""),
    "from a log service": lambda text: text.replace("\x1b", "#033").replace("\b", "#010").replace("\r", "#015"),
}


@pytest.mark.parametrize("copy", COPIES)
def test_the_validation_is_taken_out_of_the_steps_of_keras_3(imported, copy):
    result = imported(COPIES[copy]((REAL / "3-verbose-1.log").read_bytes().decode()))
    assert result.column("steps", "step_s") == [None, 0.025, 0.024]
    assert result.column("evaluations", "duration_s") == [0.5, 0.36, 0.36]
    assert result.column("evaluations", "accuracy") == [0.5938, 0.6, 0.6]


def test_whole_seconds_for_a_step_are_refined_by_the_epochs_time(imported):
    result = imported("Epoch 2/9\n100/100 [==============================] - 162s 2s/step - loss: 0.5000\n")
    assert result.column("steps", "step_s") == [1.62]
    assert result.column("steps", "step") == [199]


def test_an_unfinished_epoch_is_timed_by_what_is_left(imported):
    result = imported(f"Epoch 1/9\n 200/1200 {OLD_BAR} - ETA: 1:23:20 - loss: 6.5000\nKeyboardInterrupt\n")
    assert result.column("steps", "span_steps") == [200]
    assert result.column("steps", "step_s") == pytest.approx([5], rel=1e-3)
    assert result.launch.status == "stopped"


def test_examples_that_old_releases_call_steps_are_no_steps(imported):
    states = "".join(f"\r{done}/60000 {OLD_BAR} - ETA: 9s - loss: 1.0000" for done in (128, 640, 1280, 2048))
    end = "\r60000/60000 [==============================] - 9s 150us/step - loss: 0.3000\n"
    result = imported(f"Epoch 1/2\n{states}{end}")
    assert result.column("steps", "span_steps") == [469]
    assert result.column("steps", "step_s") == pytest.approx([9 / 469], rel=1e-3)
    pasted = imported(f"Epoch 1/2\n{end}")
    assert (pasted.launch.step_unit, pasted.column("steps", "step_s")) == ("epoch", [None])
    assert imported(f"Epoch 1/2\n{end}", "--steps-per-epoch", 450).column("steps", "step_s") == [0.02]


@pytest.mark.parametrize(
    ("figures", "unit"),
    [
        ("150s 3ms/step - loss: 0.3000 - acc: 0.5000", "epoch"),
        ("150s - loss: 0.3000", "epoch"),
        ("150s 3ms/step - loss: 0.3000 - accuracy: 0.5000", "step"),
        ("15000s 300ms/step - loss: 0.3000 - acc: 0.5000", "step"),
    ],
)
def test_a_large_count_is_of_examples_if_an_old_release_gets_through_it_fast(imported, figures, unit):
    result = imported(f"Epoch 1/2\n50000/50000 [==============================] - {figures}\n")
    assert result.launch.step_unit == unit
    assert "--steps-per-epoch" in result.notes


def test_a_line_without_a_count_needs_the_steps_of_an_epoch(imported):
    text = "Epoch 1/2\n - 30s - loss: 0.9000 - val_loss: 0.8000\nEpoch 2/2\n - 20s - loss: 0.7000 - val_loss: 0.6000\n"
    assert "--steps-per-epoch" in imported(text).notes
    assert imported(text).column("evaluations", "loss") == [0.8, 0.6]
    assert imported(text, "--steps-per-epoch", 100).column("steps", "step_s") == [None, 0.2]


def test_ranks_that_all_print_give_each_epoch_once(imported):
    lines = KERAS.splitlines(keepends=True)
    # Each rank prints the end of an epoch and the next heading before the other does.
    parts = ["".join(lines[start : start + 2]) for start in range(0, len(lines), 2)]
    result = imported("".join(written_by(f"[1,{rank}]<stdout>:", part) for part in parts for rank in (0, 1)))
    assert result.column("steps", "global_loss") == [0.9, 0.7, 0.5]
    assert len(result.launch.ranks) == 2


def test_only_the_last_fit_counts(imported):
    result = imported(KERAS + re.sub("[45]0ms", "20ms", KERAS))
    assert result.column("steps", "step_s") == [None, 0.02, 0.02]
    assert "start again 1 time" in result.notes


def test_a_loss_that_is_not_finite_is_a_failure(imported):
    assert imported(KERAS.replace("loss: 0.5000", "loss: nan")).launch.status == "failed"


def test_the_bars_of_predict_are_refused(imported):
    assert "no whole one with a loss" in imported.error("10/10 [==============================] - 0s 8ms/step\n")
