"""The report on real jobs' traces, dumps and steps, against the answers that their sources state."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import hvbench_json, judged, markdown_table

_MOST_POINTS_OFF = 0.02
_GAIN_OF_FOUR_WORKERS = 1.25
_GAIN_OF_EVEN_STAGES = 1.179
_PARTS = ("loader", "compute", "exposed_exchange", "idle")


@dataclass(frozen=True)
class Trace:
    name: str
    cause: str
    shares_by_rank: dict[int, tuple[float | None, ...]]
    """In the order of `_PARTS`. They were computed from the files by another program."""


TRACES = [
    Trace("resnet50-no-loader-workers", "input", {0: (0.396, 0.549, 0.0, 0.440)}),
    Trace("resnet50-four-loader-workers", "not input", {0: (0.010, 0.701, 0.0, 0.276)}),
    Trace("nccl", "host", {0: (None, 0.173, 0.059, 0.764)}),
    Trace("two-of-many-ranks", "host", {0: (0.006, 0.171, 0.274, 0.555), 1: (0.012, 0.220, 0.245, 0.532)}),
]
INJECTED_RANKS = {"gpu-error": [12, 14], "locked-gil": [9, 14]}


def report_on(path: Path, scratch: str) -> dict:
    run_dir = Path(scratch, path.name)
    hvbench_json("import", path, "--run-dir", run_dir)
    return hvbench_json("report", run_dir)


def _trace_rows(trace: Trace, report: dict) -> list[list[object]]:
    errors = []
    for found in report["gpu_time"]["ranks"]:
        expected = trace.shares_by_rank[found["rank"]]
        errors += [abs((found[part] or 0) - (share or 0)) for part, share in zip(_PARTS, expected, strict=True)]
    cause = report["bottleneck"]["cause"]
    is_right = cause != trace.cause.removeprefix("not ") if trace.cause.startswith("not ") else cause == trace.cause
    worst = f"{100 * max(errors):.2f} points"
    return [
        [trace.name, "Worst error of a share", "2 points", worst, judged(max(errors) <= _MOST_POINTS_OFF)],
        [trace.name, "Cause", trace.cause, cause, judged(is_right)],
    ]


def _gain_row(name: str, report: dict, real_gain: float) -> list[object]:
    remedy = report["bottleneck"]["remedies"][0]
    predicted = f"{remedy['speedup']:.2f} ({remedy['speedup_low']:.2f} to {remedy['speedup_high']:.2f})"
    is_held = remedy["speedup_low"] <= real_gain <= remedy["speedup_high"]
    return [name, "Gain of the first remedy", real_gain, predicted, judged(is_held)]


def section(samples: Path) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for trace in TRACES:
            report = report_on(samples / "pytorch-profiler" / trace.name, scratch)
            rows += _trace_rows(trace, report)
            if trace.cause == "input":
                rows.append(_gain_row(trace.name, report, _GAIN_OF_FOUR_WORKERS))
        for name, injected in INJECTED_RANKS.items():
            ranks = report_on(samples / "flight-recorder" / name, scratch)["run"]["fault"]["ranks"]
            rows.append([name, "Ranks at fault", injected, ranks, judged(ranks == injected)])
        report = report_on(samples / "steps/slow-last-stage.csv", scratch)
    found = f"{report['bottleneck']['cause']} {report['bottleneck']['ranks']}"
    stated = "straggler [3, 7]"
    rows.append(["slow-last-stage", "Cause and ranks", stated, found, judged(found == stated)])
    rows.append(_gain_row("slow-last-stage", report, _GAIN_OF_EVEN_STAGES))
    credit = (
        "The traces are from pytorch/kineto and facebookresearch/HolisticTraceAnalysis, the dumps from "
        "NVIDIA/nvidia-resiliency-ext, and the steps from ByteDance-Seed/StragglerAnalysis. "
        "**All were in view while the readers were written, so none is held out.**"
    )
    table = markdown_table(["Sample", "Measure", "Right", "hvbench", "Met"], rows)
    return f"## Traces, dumps and steps of real jobs\n\n{credit}\n\n{table}"
