"""The lines of PyTorch's ImageNet example, and of Horovod's synthetic benchmarks."""

import itertools

import numpy as np
import pytest

from tests.importers.logs import INPUTS

BENCHMARK = (INPUTS / "synthetic-benchmark.txt").read_text()
VALIDATION = (
    "Test: [ 1/20]\tTime  9.000 ( 9.000)\tLoss 5.0000e+00 (5.0000e+00)\tAcc@1  10.00 ( 10.00)\n"
    "Test: [11/20]\tTime  9.000 ( 9.000)\tLoss 3.0000e+00 (4.0000e+00)\tAcc@1  14.00 ( 12.00)\n"
    " *   Acc@1 12.500 Acc@5 30.000\n"
)


def epoch_lines(waits_s, epoch=0, work_s=0.2, first_number=1, loss=2.0):
    """Every tenth line of an epoch in which each step waits this long for its data."""
    lines = []
    for index, waited_s in enumerate(itertools.accumulate(waits_s)):
        wait_s = waits_s[index]
        mean_s = waited_s / (index + 1)
        if index % 10 == 0:
            lines.append(
                f"Epoch: [{epoch}][{index + first_number:4}/{len(waits_s)}]\t"
                f"Time {work_s + wait_s:6.3f} ({work_s + mean_s:6.3f})\tData {wait_s:6.3f} ({mean_s:6.3f})\t"
                f"Loss {loss:.4e} ({loss:.4e})\n"
            )
    return lines


def test_waiting_for_data_is_found_and_priced(imported):
    findings = imported(INPUTS / "data-time-per-step.log").findings
    assert findings["step_time"]["mean_s"] == pytest.approx(2.0)
    assert findings["bottleneck"]["cause"] == "input"
    assert findings["bottleneck"]["share"] == pytest.approx(0.8)


@pytest.mark.parametrize("first_number", [0, 1])
def test_waits_between_the_printed_steps_count_and_the_first_step_does_not(imported, first_number):
    waits_s = [40.0] + [0.0, 1.5, 0.0, 0.0, 0.0] * 20
    result = imported("".join(epoch_lines(waits_s, first_number=first_number)))
    assert result.column("steps", "step") == list(range(0, 101, 10))
    assert result.column("steps", "input_s")[0] is None
    assert result.column("steps", "input_s")[1:] == pytest.approx([0.3] * 10, abs=0.01)


def test_rounded_means_late_in_an_epoch_give_no_wild_steps(imported):
    waits_s = np.random.default_rng(0).uniform(0, 0.02, 5001).tolist()
    assert imported("".join(epoch_lines(waits_s))).column("steps", "step_s")[1:] == pytest.approx(
        [0.21] * 500, rel=0.05
    )


def test_a_slowdown_within_an_epoch_shows(imported):
    step_s = imported("".join(epoch_lines([0.0] * 501 + [0.8] * 500))).column("steps", "step_s")
    assert (step_s[10], step_s[-1]) == pytest.approx((0.2, 1.0), rel=0.05)


def test_an_excerpt_has_the_mean_of_its_epoch(imported):
    result = imported("".join(epoch_lines([1.0] * 100 + [0.0] * 101)[-3:]))
    assert result.column("steps", "input_s") == pytest.approx([0.5] * 3, abs=0.01)


def test_validation_gives_scores_and_no_steps(imported):
    epochs = ["".join(epoch_lines([0.1] * 41, epoch)) + VALIDATION for epoch in range(2)]
    result = imported("".join(epochs))
    assert result.findings["step_time"]["mean_s"] == pytest.approx(0.3)
    assert result.column("steps", "step")[-1] == 81
    assert result.column("evaluations", "step") == [41, 82]
    assert result.column("evaluations", "accuracy") == [0.125, 0.125]
    assert result.column("evaluations", "loss") == [4, 4]
    assert "Lines that start with 'Test:' are no steps" in imported.error(VALIDATION)


def test_of_several_ranks_the_longest_wait_counts(imported):
    waiting = epoch_lines([0.4] * 41, loss=1.0)
    waited_for = epoch_lines([0.0] * 41, work_s=0.6, loss=3.0)
    result = imported("".join(itertools.chain(*zip(waited_for, waiting, strict=True))))
    assert result.column("steps", "input_s")[1:] == pytest.approx([0.4] * 4)
    assert result.column("steps", "global_loss") == [2] * 5


def test_a_second_job_in_the_file_replaces_the_first(imported):
    result = imported("".join(epoch_lines([1.0] * 61) + epoch_lines([0.0] * 61)[:3]))
    assert result.column("steps", "step_s") == pytest.approx([None, 0.2, 0.2])
    assert "starts again" in result.notes


def test_a_script_without_a_data_time_gives_no_wait(imported):
    lines = (
        f"Epoch: [0][{step}/99]\tTime 0.300 (0.300)\tSpeed 850.1 (850.1)\tLoss 6.9000 (6.9000)\n" for step in (0, 10)
    )
    result = imported("".join(lines))
    assert result.column("steps", "input_s") == [None, None]


def test_a_benchmark_gives_its_ranks_and_its_step(imported):
    result = imported(BENCHMARK, "--parameters", 25_557_032, "--hosts", 2, "--link", "1gbit")
    assert [rank.device for rank in result.launch.ranks] == ["gpu"] * 4
    assert result.findings["step_time"]["mean_s"] == pytest.approx(1.6, rel=1e-3)
    assert result.findings["bottleneck"]["cause"] == "link"
    assert "parameters" not in result.notes


def test_a_stock_model_gives_the_parameters(imported):
    assert imported(BENCHMARK.replace("ResNet50", "resnet50")).launch.parameters == 25_557_032
    assert imported(BENCHMARK.replace("ResNet50", "mine")).launch.parameters is None


def test_a_pasted_command_gives_the_steps_and_the_compression(imported):
    command = "$ horovodrun -np 4 python pytorch_synthetic_benchmark.py --fp16-allreduce --num-batches-per-iter 50\n"
    result = imported(command + BENCHMARK)
    assert result.column("steps", "step") == [49, 99, 149]
    assert result.launch.is_compressed


def test_the_benchmark_for_keras_warms_up_in_its_first_iteration(imported):
    text = "Batch size: 8\nNumber of CPUs: 2\nIter #0: 1.0 img/sec per CPU\nIter #1: 4.0 img/sec per CPU\n"
    assert imported(text).column("steps", "step_s") == [None, 2]


def test_of_two_benchmarks_the_last_counts_and_the_first_is_told(imported):
    alone = "Model: ResNet50\nBatch size: 32\nNumber of GPUs: 1\nImg/sec per GPU: 320.0 +-1.0\n"
    result = imported(alone + BENCHMARK)
    assert len(result.launch.ranks) == 4
    assert "100 ms on 1 rank" in result.notes


def test_a_benchmark_without_rates_or_a_batch_is_refused_with_the_cause(imported):
    start, mark, rest = BENCHMARK.partition("Iter #0")
    assert "failed or hung in its warm-up" in imported.error(start)
    assert "'Batch size: 32' is missing" in imported.error(mark + rest)
    command = "python tensorflow2_synthetic_benchmark.py --batch-size 40\n"
    assert imported(command + mark + rest).column("steps", "step_s")[-1] == 2
