"""A job's progress lines, in a file for each rank."""

from pathlib import Path

import pytest

from tests.importers.test_progress_lines import epoch_lines

CRASH = "Traceback (most recent call last):\nRuntimeError: CUDA out of memory.\n"


def imagenet(wait_s=0.0, step_s=1.0, loss=2.0, steps=101, epoch=0):
    return "".join(epoch_lines([wait_s] * 101, epoch, work_s=step_s - wait_s, loss=loss)[: steps // 10 + 1])


def keras(loss, step_ms=400, epochs=3):
    bar = f"100/100 - {step_ms // 10}s - {step_ms}ms/step - loss: {loss:.4f} - val_loss: {loss + 1:.4f}"
    return "".join(f"Epoch {epoch + 1}/3\n{bar}\n" for epoch in range(epochs))


def saved(files):
    for name, text in files.items():
        Path("logs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("logs", name).write_text(text)
    return "logs"


@pytest.mark.parametrize("name", ["rank{}.log", "rank.0{}/stdout", "attempt_0/{}/stdout.log"])
def test_the_rank_that_waits_for_data_is_named(imported, name):
    result = imported(saved({name.format(rank): imagenet(0.6 if rank == 1 else 0.0) for rank in range(3)}))
    bottleneck = result.findings["bottleneck"]
    assert (bottleneck["cause"], bottleneck["ranks"]) == ("input", [1])
    assert bottleneck["share"] == pytest.approx(0.6, abs=0.01)
    assert (len(result.launch.ranks), len(result.launch.imported)) == (3, 3)


def test_a_launchers_prefix_tells_the_rank(imported):
    logs = ["".join(f"{rank}: {line}" for line in imagenet(0.6 * rank).splitlines(True)) for rank in range(2)]
    assert imported(*logs).findings["bottleneck"]["ranks"] == [1]


def test_files_without_ranks_in_their_names_are_known_by_their_likeness(imported):
    result = imported(saved({"a.log": imagenet(0.6, loss=2.0), "b.log": imagenet(loss=2.2)}))
    assert result.findings["bottleneck"]["cause"] == "input"
    assert result.column("steps", "global_loss") == pytest.approx([2.1] * 11)
    assert "mostly that of logs/a.log" in result.notes


def test_kerass_losses_and_scores_are_the_ranks_means(imported):
    result = imported(saved({"rank0.log": keras(1), "rank1.log": keras(2, epochs=2)}))
    assert result.column("steps", "global_loss") == [1.5, 1.5, 1]
    assert result.column("evaluations", "loss") == [2.5, 2.5, 2]


@pytest.mark.parametrize(
    "later", [keras(1.1, step_ms=200), keras(2), keras(1.1, epochs=2)], ids=["pace", "loss", "length"]
)
def test_logs_that_differ_are_two_jobs(imported, later):
    assert "two jobs" in imported(saved({"lora-rank4.log": keras(1), "lora-rank8.log": later})).notes


def test_one_ranks_crash_is_the_jobs(imported):
    files = {"rank0.log": imagenet(), "rank1.log": imagenet(steps=81) + CRASH, "rank2.log": imagenet()}
    result = imported(saved(files))
    assert (result.launch.status, result.column("steps", "step")[-1]) == ("failed", 100)


def test_each_attempt_keeps_its_own_ranks(imported):
    first = {f"attempt_0/{rank}/stdout.log": imagenet(0.6, steps=51) + CRASH for rank in range(2)}
    second = {f"attempt_1/{rank}/stdout.log": imagenet(0.1, loss=2.1) for rank in range(2)}
    result = imported(saved(first | second))
    assert [file.path for file in result.launch.imported] == [f"logs/{name}" for name in second]
    assert result.launch.status == "complete"


def test_ranks_that_resume(imported):
    files = {f"{epoch}/rank{rank}.log": imagenet(0.6 * rank, epoch=epoch) for epoch in range(2) for rank in range(2)}
    findings = imported(saved(files)).findings
    assert (findings["run"]["steps"], findings["bottleneck"]["ranks"]) == (202, [1])
