"""OpenSeq2Seq, TensorBoard and timelines, alone and merged."""

from pathlib import Path

import pytest

from tests.importers.logs import FACTS, NOON_S, OPENSEQ2SEQ, events, printed, timeline


def test_openseq2seq(imported):
    result = imported(OPENSEQ2SEQ)
    assert result.column("steps", "step") == [0, 10, 20]
    assert result.column("steps", "span_steps") == [1, 10, 10]
    assert result.column("steps", "step_s") == [None, 2, 3]
    assert result.column("steps", "time_s") == [NOON_S, NOON_S, NOON_S + 20]
    assert result.column("steps", "global_loss") == [9, 7, 6]
    assert result.column("evaluations", "step") == [0, 15]
    assert result.column("evaluations", "bleu") == [None, 12.5]
    assert result.wall_s == 50
    assert "includes evaluation" in result.notes


def test_a_log_without_steps_gives_its_facts(imported):
    result = imported(FACTS)
    launch = result.launch
    assert (launch.parameters, launch.collectives, launch.precision, result.wall_s) == (5000, "nccl", "float16", 0)
    assert [(rank.host, rank.device) for rank in launch.ranks] == [(0, "gpu"), (1, "gpu")]
    assert result.hosts == ["left", "right"]
    assert launch.hosts_known


def test_steps_done_again_count_once(imported):
    resumed = "*** Restored checkpoint from logs/model.ckpt-10. Resuming training\n"
    result = imported(OPENSEQ2SEQ + resumed + printed(20, 5, 0.2) + printed(30, 4, 1))
    assert result.column("steps", "global_loss") == [9, 7, 5, 4]
    assert result.column("steps", "step_s") == [None, 2, None, 1]
    assert result.column("evaluations", "step") == [0]


@pytest.mark.parametrize(
    ("end", "status"),
    [
        ("tensorflow.python.framework.errors_impl.ResourceExhaustedError: OOM\n", "failed"),
        (printed(30, float("nan"), 1), "failed"),
        ("KeyboardInterrupt\nmpirun detected that one or more processes exited\n", "stopped"),
        ("^C\n", "complete"),
    ],
)
def test_how_a_job_ended(imported, end, status):
    assert imported(OPENSEQ2SEQ + end).launch.status == status


@pytest.mark.parametrize("as_tensors", [False, True])
def test_tensorboard_in_steps(imported, as_tensors):
    scalars = [("train_loss", 0, 0, 4), ("Eval_BLEU_Score", 0, 0, 0.95), ("train_loss", 10, 5, 2)]
    scalars += [("learning_rate", 10, 5, 0.5), ("Loss_Optimization/global_gradient_norm", 10, 5, 3)]
    scalars += [("eval_loss", 10, 6, 2.5), ("Eval_BLEU_Score", 10, 6, 0.25), ("train_loss", 20, 9, 1)]
    result = imported(events(*scalars, as_tensors=as_tensors)[:-3])
    assert result.column("steps", "step_s") == [None, 0.5]
    assert result.column("steps", "learning_rate") == [None, 0.5]
    assert result.column("steps", "gradient_norm") == [None, 3]
    assert result.column("evaluations", "loss") == [None, 2.5]
    assert result.column("evaluations", "bleu") == [None, 25]


def test_an_epoch_is_not_shown_as_a_step(imported):
    for name, content in {
        "train/events": events(("epoch_loss", 0, 0, 4), ("epoch_loss", 1, 60, 2)),
        "train/events.profile-empty": b"",
        "validation/events": events(("epoch_accuracy", 0, 0, 0.5), ("epoch_accuracy", 1, 60, 0.75)),
    }.items():
        Path("logs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("logs", name).write_bytes(content)
    result = imported("logs")
    assert result.launch.step_unit == "epoch"
    assert result.wall_s == 60
    assert result.column("steps", "step_s") == result.column("steps", "span_steps") == [None, None]
    assert result.column("evaluations", "accuracy") == [0.5, 0.75]
    result = imported("logs", "--steps-per-epoch", 30)
    assert result.column("steps", "step") == [29, 59]
    assert result.column("evaluations", "step") == [30, 60]
    assert result.column("steps", "step_s") == [None, 2]


def test_damaged_and_useless_event_files(imported):
    content = events(("loss", 0, 0, 4), ("loss", 1, 1, 3))
    result = imported(content[:-6] + b"\xff" + content[-5:])
    assert result.column("steps", "global_loss") == [4]
    assert "damaged at byte" in result.notes
    assert "Its scalars are reward." in imported.error(events(("reward", 0, 0, 1)))


@pytest.mark.parametrize("text", [timeline(), timeline().replace("\n", "")[:-1] + "]\n", timeline(4)[:-400]])
def test_timeline(imported, text):
    result = imported(text)
    assert result.column("steps", "step_s") == [None, 1, 1]
    assert result.column("steps", "allreduce_s") == [0.2] * 3
    assert result.column("steps", "exchanged_bytes") == [440] * 3
    launch = result.launch
    assert (launch.parameters, len(launch.ranks), launch.collectives) == (220, 3, "nccl")
    assert launch.started_s == pytest.approx(NOON_S + 0.4, abs=1e-6)
    assert not launch.hosts_known


def test_a_timeline_damaged_in_the_middle_is_refused(imported):
    assert "not JSON after 3 events" in imported.error(timeline().replace('"2"', '"2', 1))


def test_overlapping_files_count_each_step_once(imported):
    result = imported(OPENSEQ2SEQ, timeline(), events(("learning_rate", 20, 900, 0.5)))
    assert result.column("steps", "step") == [0, 1, 2, 10, 20]
    assert result.column("steps", "span_steps") == [1, 1, 1, 8, 10]
    assert result.column("steps", "step_s") == [None, 1, 1, 2, 3]
    assert result.column("steps", "allreduce_s") == [0.2, 0.2, 0.2, None, None]
    assert result.column("steps", "learning_rate") == [None, None, None, None, 0.5]
    assert result.wall_s == 48
    assert "shows 220 parameters; the 5,000 of" in result.notes


def test_real_openseq2seq_logs(imported, shared):
    folder = shared / "samples/openseq2seq"
    result = imported(folder / "38s-per-step.out")
    assert (result.launch.parameters, result.hosts) == (60_880_896, ["v100a", "v100b"])
    assert result.column("steps", "step") == list(range(0, 7501, 100))
    assert result.column("steps", "step_s")[-1] == 38.296
    assert result.column("evaluations", "step") == [0, 4001]
    assert result.column("evaluations", "bleu") == [None, 22.8]
    assert imported(folder / "pasted-from-terminal.txt").wall_s == pytest.approx(1463.1)
    assert "no training steps" in imported.error(folder / "no-steps.out")


def test_real_timeline_and_events(imported, shared):
    result = imported(shared / "samples/timeline/unterminated.json")
    assert (result.launch.parameters, len(result.launch.ranks), result.launch.collectives) == (31_398_841, 12, "mpi")
    assert result.column("steps", "exchanged_bytes") == [4 * 31_398_841] * 110
    result = imported(shared / "samples/tensorboard")
    assert result.column("steps", "step_s") == [None] * 12
    assert result.column("steps", "global_loss")[-1] == pytest.approx(0.04064776)
