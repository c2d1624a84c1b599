"""TraceML on the same PyTorch cases, set up as its README says.

Lightning and the Trainer run as they are. A plain loop gets `traceml.init(mode="auto")`, and its whole body goes inside
`traceml.trace_step(model)`.
"""

import ast
import json
import shlex
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import markdown_table
from benchmarks.verdicts.programs.jobs import Job, free_port, on_each_lab_host
from benchmarks.verdicts.programs.launches import Launch, copy_program, kept, run_to_end
from benchmarks.verdicts.programs.outcomes import Outcome
from benchmarks.verdicts.programs.tables import code, listed, marked

_REQUIREMENT = "traceml-ai==0.5.0"

# TraceML has fewer and wider diagnoses. Each that covers the true cause is taken as right.
_ANY_STRAGGLER = {"STRAGGLER", "COMPUTE_STRAGGLER"}
_COVERING = {
    "compute": {"COMPUTE_BOUND", "NO_CLEAR_PERFORMANCE_BOTTLENECK"},
    "input": {"INPUT_BOUND", "INPUT_STRAGGLER"},
    "straggler": _ANY_STRAGGLER,
    "uneven_work": _ANY_STRAGGLER,
    "user_code": {"RESIDUAL_HEAVY", "STRAGGLER"},
    "checkpoint": {"RESIDUAL_HEAVY", "STRAGGLER"},
    "garbage_collection": {"RESIDUAL_HEAVY"},
}


@dataclass(frozen=True)
class Comparison:
    ours: Outcome
    kind: str | None
    ranks: list[int]

    @property
    def covers_cause(self) -> bool:
        return self.kind in _COVERING.get(self.ours.case.cause, ())

    @property
    def has_right_ranks(self) -> bool:
        return self.ranks == self.ours.case.ranks


def can_watch(job: Job) -> bool:
    """TraceML launches through torchrun, and knows neither Horovod nor Keras."""
    return job.launcher == "torchrun"


def compare(ours: Outcome, folder: Path) -> Comparison:
    launch = _launch(ours.case.job, folder / "traceml")
    summary_file = launch.folder / "logs/run/final_summary.json"
    if not summary_file.exists():
        return Comparison(ours, None, [])
    summary = json.loads(summary_file.read_text())
    culprit = (summary["step_time"]["diagnosis"].get("evidence") or {}).get("culprit_rank")
    return Comparison(ours, summary["primary_diagnosis"]["kind"], [] if culprit is None else [culprit])


def with_marked_steps(source: str, training_loop: str) -> str:
    lines = source.splitlines()
    loops = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.For)]
    (loop,) = [loop for loop in loops if lines[loop.lineno - 1].strip().startswith(training_loop)]
    indent = " " * loop.col_offset
    body_start = loop.body[0].lineno - 1
    return "\n".join(
        [
            *lines[: loop.lineno - 1],
            f"{indent}import traceml_ai as traceml",
            f'{indent}traceml.init(mode="auto")',
            *lines[loop.lineno - 1 : body_start],
            f"{indent}    with traceml.trace_step(model):",
            *(f"    {line}" for line in lines[body_start : loop.end_lineno]),
            *lines[loop.end_lineno :],
        ]
    )


def _launch(job: Job, parent: Path) -> Launch:
    folder = parent / job.name
    if launch := kept(folder):
        return launch
    copy_program(job, folder)
    traceml = _install(parent / "venv")
    if job.training_loop:
        (folder / job.script.name).write_text(with_marked_steps(job.script.read_text(), job.training_loop))

    def command(placement: list[str]) -> list[str]:
        script_options = ["--args", *shlex.split(job.options)]
        return [str(traceml), "run", job.script.name, "--run-name", "run", *placement, *script_options]

    if job.in_lab:
        return run_to_end(on_each_lab_host(job, command), folder, job.beside)
    ports = ["--master-port", str(free_port()), "--aggregator-port", str(free_port())]
    return run_to_end(command(["--nproc-per-node", str(job.ranks), *ports]), folder, job.beside)


def _install(venv: Path) -> Path:
    """TraceML's command, in an environment of its own that also sees this one's PyTorch."""
    traceml = venv / "bin/traceml"
    if not traceml.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        (packages,) = venv.glob("lib/*/site-packages")
        (packages / "frameworks.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run([venv / "bin/pip", "install", "--quiet", _REQUIREMENT], check=True)
    return traceml


def section(case_set: str, comparisons: list[Comparison]) -> list[str]:
    faults = [each for each in comparisons if each.ours.counts]
    healthy = [each for each in comparisons if each.ours.is_healthy]
    with_lines = [each for each in faults if each.ours.case.line]
    totals = [
        [
            "Right cause",
            _count([each.ours.has_right_cause for each in faults]),
            _count([each.covers_cause for each in faults]),
        ],
        [
            "Right cause and ranks",
            _count([each.ours.has_right_cause_and_ranks for each in faults]),
            _count([each.covers_cause and each.has_right_ranks for each in faults]),
        ],
        ["Right line", _count([each.ours.has_right_line for each in with_lines]), "It names no lines"],
        [
            "Healthy runs with no alarm",
            _count([each.ours.is_quiet for each in healthy]),
            _count([each.covers_cause for each in healthy]),
        ],
    ]
    better = [each.ours.case.name for each in faults + healthy if _traceml_is_better(each)]
    header = ["Case", "Truth", "hvbench", "Ranks", "Line", "TraceML", "Ranks"]
    return [
        f"## Beside TraceML, {case_set}",
        f"This is {_REQUIREMENT}, on CPUs; it is made for GPUs. Its diagnoses are wider than the causes here, so each "
        "that covers the truth counts as right: `RESIDUAL_HEAVY` does for logging, saving and garbage collection.",
        markdown_table(["", "hvbench", "TraceML"], totals),
        f"TraceML is right where hvbench is wrong in: {'; '.join(better) or 'no case'}.",
        markdown_table(header, map(_row, faults + healthy)),
    ]


def _traceml_is_better(each: Comparison) -> bool:
    if not each.covers_cause:
        return False
    return not each.ours.has_right_cause or (each.has_right_ranks and not each.ours.has_right_cause_and_ranks)


def _count(results: list[bool]) -> str:
    return f"{sum(results)} of {len(results)}"


def _row(each: Comparison) -> list[str]:
    ours = each.ours
    case = ours.case
    ranks = sorted(ours.verdict.get("ranks", []))
    return [
        case.name,
        f"{case.cause} on {listed(case.ranks)}" if case.ranks else case.cause,
        marked(ours.verdict.get("cause"), ours.has_right_cause),
        marked(listed(ranks), ranks == case.ranks),
        marked(code(ours.named_line), case.line is None or ours.has_right_line),
        marked(each.kind, each.covers_cause),
        marked(listed(each.ranks), each.has_right_ranks),
    ]
