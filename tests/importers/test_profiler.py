"""What the report makes of the traces of PyTorch's profiler."""

import gzip
import sys

import numpy as np
import pytest

from hvbench.importers.parsing.intervals import Intervals
from tests.importers.traces import ALLREDUCE, LOADER, OLD_NAMES, SEND, trace
from tests.support.launch import needs_torch, run


def shares(report):
    return [round(report["gpu_time"][part], 3) for part in ("compute", "exposed_exchange", "idle")]


def test_intervals_work_as_sets():
    dice = np.random.default_rng(0)
    for _ in range(200):
        starts, lengths = dice.integers(0, 30, (2, dice.integers(0, 6))), dice.integers(0, 8)
        one, other = (Intervals.covering(row * 1.0, row + lengths * 1.0) for row in starts)
        ones, others = ({start + unit for start in row for unit in range(lengths)} for row in starts)
        for result, expected in (
            (one | other, ones | others),
            (one & other, ones & others),
            (one - other, ones - others),
        ):
            covered = result.within(np.arange(40.0), np.arange(40.0) + 1)
            assert set(np.flatnonzero(covered)) == expected


SAVINGS = {
    "plain": trace(),
    "gzipped": gzip.compress(trace().encode()),
    "old names": trace(names=OLD_NAMES),
    "nanoseconds": trace(per_ms=1_000_000),
    "no rank": trace(rank=None),
    "rocm": trace(names={"kernel": "KernelExecution"}).replace(ALLREDUCE, "rccl_main_kernel(ncclDevComm*)"),
    "one line": trace().replace("\n", ""),
    "a bandwidth of inf": trace().replace('"pid": 0', '"pid": 0, "args": {"memory bandwidth (GB/s)": inf}'),
    "a bare array": trace().partition('"traceEvents": ')[2].rstrip("}\n"),
}


@pytest.mark.parametrize("content", SAVINGS.values(), ids=SAVINGS)
def test_streams_that_overlap_count_once_however_the_trace_is_written(imported, content):
    report = imported(content if isinstance(content, bytes) else content.encode()).findings
    assert shares(report) == [0.88, 0.08, 0.04]
    assert (report["step_time"]["timed_steps"], report["bottleneck"]["cause"]) == (3, "compute")
    assert [kernel["name"] for kernel in report["profile"]["kernels"]] == ["gemm", "relu"]


@pytest.mark.parametrize(
    ("gpu", "host", "cause", "share"),
    [
        ([("gemm", 42, 100)], [(LOADER, 0, 40)], "input", 0.4),
        ([("gemm", 0, 99)], [(LOADER, 0, 40)], "compute", 0.99),
        ([("gemm", 0, 50)], [(LOADER, 0, 40)], "host", 0.5),
        ([("gemm", 0, 50), (ALLREDUCE, 40, 99)], [], "communication", 0.49),
    ],
    ids=["a loader", "a loader that the GPU's queue hides", "that and slow launches", "the exchange"],
)
def test_the_cause(imported, gpu, host, cause, share):
    bottleneck = imported(trace(gpu, host, size=2)).findings["bottleneck"]
    assert (bottleneck["cause"], bottleneck["share"]) == (cause, pytest.approx(share, abs=0.011))


def test_an_idle_gpu_gets_remedies_that_cannot_gain_more_than_its_idle_time(imported, cli):
    result = imported(trace([("gemm", 0, 25)], [("Optimizer.step#SGD.step", 30, 90)]))
    bottleneck = result.findings["bottleneck"]
    assert "60 ms in Optimizer.step#SGD.step" in bottleneck["evidence"]
    assert "torch.compile" in bottleneck["advice"]
    assert all(1 < remedy["speedup"] <= 4 for remedy in bottleneck["remedies"])
    assert cli.json("predict", result.run.path, "--without", "host")["speedup"] == pytest.approx(4)


def ranks_of(size, traced, slow):
    def gpu(rank):
        return [("gemm", 0, 95), (ALLREDUCE, 95, 100)] if rank == slow else [("gemm", 0, 50), (ALLREDUCE, 50, 100)]

    return [trace(gpu(rank), rank=rank, size=size) for rank in traced]


@pytest.mark.parametrize(
    ("size", "traced", "ranks"), [(4, range(4), [2]), (4, [1, 2, 3], [2]), (128, [1, 2], [2]), (4, [3], None)]
)
def test_a_straggler_that_hardly_waits_is_named_among_any_ranks(imported, size, traced, ranks):
    report = imported(*ranks_of(size, traced, slow=2)).findings
    findings = {found["cause"]: found["ranks"] for found in [report["bottleneck"], *report["bottleneck"]["others"]]}
    assert findings.get("straggler") == ranks
    assert (report["run"]["ranks"], report["step_time"]["mean_s"]) == (size, pytest.approx(0.1))
    assert [row["rank"] for row in report["gpu_time"]["ranks"]] == list(traced)


def test_a_slower_rank_of_few_that_waits_for_long_itself_is_no_straggler(imported):
    traces = [trace([("gemm", 0, work), (ALLREDUCE, work, 100)], rank=work // 40, size=128) for work in (20, 45)]
    bottleneck = imported(*traces).findings["bottleneck"]
    assert (bottleneck["cause"], bottleneck["others"]) == ("communication", [])


def test_a_cut_off_trace_leaves_the_others_their_verdict(imported):
    first, *others = ranks_of(4, range(4), slow=2)
    report = imported.report(first[:-200], *others)
    assert (report["bottleneck"]["cause"], report["bottleneck"]["ranks"]) == ("straggler", [2])
    assert report["bottleneck"]["share"] == pytest.approx(0.45)
    assert "300 ms for 3 steps" in [answer["answer"].rstrip(".") for answer in report["answers"]]


def test_more_hosts_cannot_be_predicted_without_the_gradients_size(imported, cli):
    assert "--parameters" in cli.error("predict", imported(trace()).run.path, "--hosts", 8, "--link", "1gbit")


def test_an_all_to_all_is_not_the_gradients(imported):
    bottleneck = imported(trace([("gemm", 0, 50), (SEND, 50, 99)], [("nccl:all_to_all", 1, 2)], size=8)).findings[
        "bottleneck"
    ]
    assert bottleneck["cause"] == "communication"
    assert "all_to_all" in bottleneck["evidence"]
    assert "no_sync" not in bottleneck["advice"]


def test_a_job_on_cpus_is_no_idle_gpu(imported):
    report = imported(trace([], [(LOADER, 0, 2), ("aten::mm", 2, 95)])).findings
    assert (report["gpu_time"], report["run"]["device"], report["bottleneck"]["cause"]) == (None, None, "compute")


def test_a_trace_without_its_kernels_is_no_idle_gpu(imported):
    result = imported(trace([], [(LOADER, 0, 2), ("nccl:all_reduce", 50, 51)], size=2))
    assert (result.findings["gpu_time"], result.findings["bottleneck"]["cause"]) == (None, "unknown")
    assert "ProfilerActivity.CUDA" in result.notes


@pytest.mark.parametrize("saved", [lambda content: content[:-400], lambda content: gzip.compress(content, 0)[:-400]])
def test_a_cut_off_trace_is_no_idle_gpu(imported, saved):
    result = imported(saved(trace().encode()))
    assert (result.findings["gpu_time"], result.findings["bottleneck"]["cause"]) == (None, "unknown")
    assert result.findings["step_time"]["mean_s"] == pytest.approx(0.1)
    assert "cut off" in result.notes


def test_steps_after_the_gpus_last_event_are_no_idle_gpu(imported):
    lines = trace(steps=range(5, 15)).splitlines(True)
    report = imported("".join(lines[:-16]) + lines[-16].rstrip(",\n") + "]}\n").findings
    assert shares(report) == [0.88, 0.08, 0.04]


def test_without_marks_the_updates_end_the_steps(imported):
    report = imported(trace(host=[(LOADER, 0, 1), ("Optimizer.step#Adam.step", 90, 100)], marks=False)).findings
    assert (report["step_time"]["timed_steps"], shares(report)) == (3, [0.88, 0.08, 0.04])


def test_two_cycles_of_one_rank_are_one_job_and_two_jobs_are_refused(imported):
    assert imported(trace(), trace(steps=range(15, 18))).findings["step_time"]["timed_steps"] == 6
    assert "both have step 5 of rank 0" in imported.error(trace(), trace(gpu=[("gemm", 0, 9)]))
    assert "Import one job at a time" in imported.error(trace(size=2), trace(rank=1, size=4))


def test_foreign_files_are_named(imported):
    assert "holds no step, operator or kernel" in imported.error('{"schemaVersion": 1, "traceEvents": []}\n')
    assert "damaged gzip file" in imported.error(b"\x1f\x8b\x08" + bytes(range(200)))
    assert "event that PyTorch does not write" in imported.error(trace().replace('"dur": 100000', '"dur": "long"'))


@pytest.mark.parametrize(
    ("name", "step_s", "loader", "expected", "causes"),
    [
        ("resnet50-no-loader-workers", 0.1749, 0.396, [0.549, 0, 0.44], ["input"]),
        ("resnet50-four-loader-workers", 0.1397, 0.01, [0.701, 0, 0.276], ["host"]),
        ("nccl", 0.2224, None, [0.173, 0.059, 0.764], ["host", "communication"]),
        ("two-of-many-ranks", 0.615, 0.009, [0.195, 0.259, 0.543], ["host", "communication"]),
    ],
)
def test_real_traces(imported, shared, name, step_s, loader, expected, causes):
    report = imported(shared / "samples/pytorch-profiler" / name).findings
    assert report["step_time"]["mean_s"] == pytest.approx(step_s, rel=0.001)
    assert report["gpu_time"]["loader"] == pytest.approx(loader, abs=0.001)
    assert shares(report) == expected
    assert [found["cause"] for found in [report["bottleneck"], *report["bottleneck"]["others"]]] == causes
    if causes == ["input"]:
        remedy = report["bottleneck"]["remedies"][0]
        assert remedy["speedup_low"] < 1.25 < remedy["speedup_high"]
        assert report["bottleneck"]["location"]["line"] == 42


@needs_torch
@pytest.mark.launch
def test_what_pytorch_itself_writes(imported, tmp_path):
    program = """
import time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 6
    def __getitem__(self, index): return time.sleep(0.2) or torch.ones(8)
model = torch.nn.Linear(8, 1)
schedule = torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1)
handler = torch.profiler.tensorboard_trace_handler("traces", use_gzip=True)
with torch.profiler.profile(schedule=schedule, on_trace_ready=handler, with_stack=True) as profiler:
    for batch in torch.utils.data.DataLoader(Slow()):
        model(batch).sum().backward()
        profiler.step()
"""
    run(sys.executable, "-c", program, cwd=tmp_path, timeout_s=120)
    report = imported(tmp_path / "traces").findings
    assert (report["step_time"]["timed_steps"], report["bottleneck"]["cause"], report["gpu_time"]) == (3, "input", None)
    assert "num_workers" in report["bottleneck"]["advice"]
