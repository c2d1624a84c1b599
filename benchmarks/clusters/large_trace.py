"""The time and the memory that importing a trace of 1 GB takes."""

import gzip
import itertools
import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common import judged, markdown_table
from benchmarks.large_corpus import HVBENCH
from hvbench import units

TRACE_BYTES = 1_000_000_000
_MOST_S = 60
_MOST_MEMORY_BYTES = 1_000_000_000
_REPEATS = 2
_TIME = "<time>"
_STEP = "<step>"


def write_trace(real_trace: Path, path: Path) -> None:
    """A real trace's events again and again, each time with later times and steps."""
    events = json.loads(gzip.decompress(real_trace.read_bytes()))["traceEvents"]
    marks = [event for event in events if event["name"].startswith("ProfilerStep#")]
    length_us = max(mark["ts"] + mark["dur"] for mark in marks) - min(mark["ts"] for mark in marks)
    for place, mark in enumerate(sorted(marks, key=lambda mark: mark["ts"])):
        mark["name"] = f"ProfilerStep#{_STEP}{place}"
    texts = [(json.dumps(event | {"ts": _TIME}), event["ts"]) for event in events]
    with path.open("w") as file:
        file.write('{"schemaVersion": 1, "traceEvents": [\n')
        for copy in itertools.count(1):
            lines = (text.replace(f'"{_TIME}"', f"{time_us + copy * length_us:.3f}") for text, time_us in texts)
            file.write(",\n".join(lines).replace(_STEP, str(copy)))
            if file.tell() >= TRACE_BYTES:
                break
            file.write(",\n")
        file.write("\n]}\n")


def _import(path: Path, run_dir: Path) -> tuple[float, int]:
    """The seconds and the peak bytes."""
    started_s = time.monotonic()
    process = subprocess.Popen([*HVBENCH, "import", path, "--run-dir", run_dir], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, "the import failed"
    return time.monotonic() - started_s, usage.ru_maxrss * 1024


def section(samples: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "trace.json")
        # A child's peak memory starts at its parent's, so the parent must stay small.
        writer = multiprocessing.Process(
            target=write_trace, args=(samples / "pytorch-profiler/nccl/trace.json.gz", path)
        )
        writer.start()
        writer.join()
        times_s, peaks_bytes = zip(*(_import(path, Path(scratch, str(n))) for n in range(_REPEATS)), strict=True)
    rows = [
        ["Time", " and ".join(map(units.duration, times_s)), "1 min", judged(max(times_s) <= _MOST_S)],
        ["Peak memory", units.size(max(peaks_bytes)), "1 GB", judged(max(peaks_bytes) < _MOST_MEMORY_BYTES)],
    ]
    method = f"The sample `nccl` has the shortest events. It is repeated to 1 GB, and imported {_REPEATS} times."
    return f"## A trace of 1 GB\n\n{method}\n\n{markdown_table(['Measure', 'Result', 'Target', 'Met'], rows)}"
