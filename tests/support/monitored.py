"""Jobs under `hvbench monitor`."""

import sys
from pathlib import Path

import psutil

PLAIN_JOB = Path(__file__).with_name("plain_job.py")
PROGRAMS = Path(__file__).parents[2] / "benchmarks/verdicts/programs/scripts"


def monitor(run_dir, *options):
    return ["hvbench", "monitor", "--run-dir", run_dir, *options, "--"]


def forking_job(*options, ranks=2):
    return [sys.executable, PLAIN_JOB, "--fork", ranks, *options]


def text_at(location):
    """The line that a report names, read from its file."""
    text = Path(location["file"]).read_text().splitlines()[location["line"] - 1].strip()
    assert location["text"] == text
    return text


def finding(report, cause):
    """The finding on a cause, whether or not something else on a busy machine cost more."""
    findings = {found["cause"]: found for found in [report["bottleneck"], *report["bottleneck"]["others"]]}
    return findings[cause]


def agent_of(run_dir, host=0):
    """The agent that records a host of a run. It is nobody's child, so it is found by the log that it has open."""
    log = str((run_dir / f"launch-0/host-{host}/sidecar.log").resolve())
    for process in psutil.process_iter(["cmdline"]):
        is_agent = "hvbench.watching.agent" in (process.info["cmdline"] or [])
        if is_agent and any(file.path == log for file in process.open_files()):
            return process
    raise AssertionError(f"No agent records {run_dir}.")
