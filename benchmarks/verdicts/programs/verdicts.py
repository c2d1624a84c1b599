"""The page's section on causes, ranks and lines."""

from benchmarks.common import markdown_table
from benchmarks.verdicts.programs.outcomes import Outcome
from benchmarks.verdicts.programs.tables import code, listed, marked, share
from benchmarks.verdicts.targets import Target
from hvbench import units


def targets(case_set: str, outcomes: list[Outcome]) -> list[Target]:
    faults = [outcome for outcome in outcomes if outcome.counts]
    with_lines = [outcome for outcome in faults if outcome.case.line]
    healthy = [outcome for outcome in outcomes if outcome.is_healthy]
    return [
        *share(f"Right cause and ranks, {case_set}", (fault.has_right_cause_and_ranks for fault in faults), 0.95),
        *share(f"Right line, {case_set}", (fault.has_right_line for fault in with_lines), 0.9),
        *share(f"Healthy runs with no alarm, {case_set}", (run.is_quiet for run in healthy), 1),
        *share(f"Healthy runs called `compute`, {case_set}", (run.has_right_cause for run in healthy), 1),
        *share(f"Right counts of steps and ranks, {case_set}", (run.has_right_steps for run in outcomes), 1),
    ]


def section(case_set: str, outcomes: list[Outcome]) -> list[str]:
    header = ["Case", "Launcher", "Step", "Cost", "Truth", "Verdict", "Ranks", "Line", "Steps", "Alerts"]
    return [
        f"## Verdicts, {case_set}",
        "Step and cost are by the program's own stopwatch, the cost against the same program without the fault. "
        "A cost in brackets is under 20%, so that case is not counted. Wrong answers are bold.",
        markdown_table(header, map(_row, outcomes)),
    ]


def _row(outcome: Outcome) -> list[str]:
    case = outcome.case
    pace = outcome.launch.pace
    ranks = sorted(outcome.verdict.get("ranks", []))
    return [
        case.name,
        case.job.launcher,
        units.duration(pace.step_s) if pace else "**failed**",
        _cost(outcome),
        f"{case.cause} on {listed(case.ranks)}" if case.ranks else case.cause,
        marked(outcome.verdict.get("cause"), outcome.has_right_cause),
        marked(listed(ranks), ranks == case.ranks),
        marked(code(outcome.named_line), case.line is None or outcome.has_right_line),
        marked(outcome.report.get("run", {}).get("steps"), outcome.has_right_steps),
        marked(listed(outcome.alerts), not (outcome.is_healthy and outcome.alerts)),
    ]


def _cost(outcome: Outcome) -> str:
    if outcome.cost is None:
        return ""
    return f"{outcome.cost:+.0%}" if outcome.counts else f"({outcome.cost:+.0%})"
