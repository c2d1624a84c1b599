"""As much of the GPU self-check as runs without a GPU."""

import json
import math
import os
import sys

import pytest

from hvbench.doctor import gpu_check
from hvbench.doctor.gpu_check import Comparison
from tests.support import fake_nvidia


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """It agrees with the double of NVML in all but the power."""
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho '0, 97, 60.00, 5120'\necho '1, 0, [N/A], 5120'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def trace_of_a_gpu_that_runs_behind(steps):
    events = []

    def add(category, name, start_ms, duration_ms, correlation=0):
        timing = {"ts": 1000 * start_ms, "dur": 1000 * duration_ms}
        events.append({"ph": "X", "cat": category, "name": name, "args": {"correlation": correlation}, **timing})

    for step in range(steps):
        start_ms = 250 * step
        host_ms = start_ms
        for name, duration_ms in zip(gpu_check._PARTS, (30, 4, 1, 40, 115, 60), strict=True):
            add("user_annotation", name, host_ms, duration_ms)
            host_ms += duration_ms
        for number, (launched_ms, began_ms, duration_ms) in enumerate([(30.5, 31, 149), (34.5, 180, 10)], start=1):
            add("cuda_runtime", "cudaLaunchKernel", start_ms + launched_ms, 0.01, 10 * step + number)
            add("kernel", "gemm", start_ms + began_ms, duration_ms, 10 * step + number)
        add("gpu_user_annotation", "compute", start_ms + 31, 149)
        add("cuda_runtime", "cudaStreamSynchronize", start_ms + 76, 114, 10 * step + 3)
    return {"traceEvents": [{"ph": "M", "name": "process_name"}, *events]}


def test_the_profile_gives_each_part_the_time_of_the_kernels_that_it_launched(tmp_path):
    trace = tmp_path / "trace.json"
    trace.write_text(json.dumps(trace_of_a_gpu_that_runs_behind(steps=9)))
    profile = gpu_check.read_profile(trace)
    expected = {"input": 30, "compute": 150, "update": 10, "hidden_code": 0, "read": 0, "exposed_code": 60}
    assert profile.parts_ms == pytest.approx(expected)
    assert profile.busy_pct == pytest.approx(100 * 159 / 250)
    assert profile.waits_per_step == 1


@pytest.mark.parametrize(("ours", "status"), [(11.0, 0), (13.0, 1), (math.nan, 1)])
def test_a_figure_beyond_its_tolerance_or_not_read_is_a_miss(capsys, ours, status):
    assert gpu_check.show([Comparison("first", 1, 1, 0), Comparison("second", ours, 10.0, 2.0)]) == status
    assert capsys.readouterr().out.count("MISS") == status


def test_without_nvidia_smi_the_status_is_2(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpu_check.main([]) == 2
    assert "nvidia-smi" in capsys.readouterr().out


@pytest.mark.launch
def test_without_a_gpu_the_status_is_2(nvidia_smi, monkeypatch, capfd):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu_check.main([]) == 2
    assert "sees no GPU" in capfd.readouterr().err


@pytest.mark.launch
@pytest.mark.alone
def test_on_a_cpu_the_probe_agrees_with_the_profiler_and_what_needs_a_gpu_is_a_miss(tmp_path, monkeypatch, nvidia_smi):
    monkeypatch.setenv("LD_LIBRARY_PATH", fake_nvidia.build(tmp_path)["LD_LIBRARY_PATH"])
    comparisons = gpu_check.check(sys.executable, tmp_path, device="cpu", steps=25)
    assert gpu_check.show(comparisons) == 1
    assert len(comparisons) == 17
    assert [comparison.name for comparison in comparisons if not comparison.holds] == [
        "the GPU's queue hides hidden_code, ms",
        "the profiler sees the job's own wait",
        "utilisation against the kernels' time, %",
        "power, W",
    ]
