"""The benchmark's page: the reports and predictions, held against what was done to each run."""

import statistics
from collections import Counter
from pathlib import Path

from benchmarks.common import hvbench_json, markdown_table
from benchmarks.verdicts.outcomes import Outcome, read_outcomes
from benchmarks.verdicts.predictions import Prediction, both_ways, in_turns, prediction_section
from benchmarks.verdicts.targets import targets
from hvbench import units
from hvbench.host import hardware
from hvbench.reports.wording.causes.table import LABELS

# Without one of these, a run is its healthy twin. A healthy run has a link and an exchange too.
_CAUSES_THAT_HEALTHY_RUNS_LACK = ("input", "straggler", "cpu_contention", "checkpoint")


def score(folder: Path, with_turns: bool) -> tuple[str, bool]:
    """A Markdown page of the results, and whether each result meets its target."""
    outcomes = read_outcomes(folder)
    links = _links_one_after_another(outcomes)
    link_sections = [
        "Each capped run is predicted from the nearest uncapped one, and the reverse. The runs trained one after "
        "another, so the machine's drift in speed counts as error.",
        prediction_section(links),
    ]
    if with_turns:
        links, others = in_turns(folder)
        link_sections += [
            "### Between runs that trained in turns",
            "These runs took turns of a few steps, so that the drift reaches all alike. The targets count these.",
            prediction_section(links),
            "### In turns, with accumulation or more ranks as well",
            prediction_section(others),
        ]
    results = targets(outcomes, links)
    sections = [
        "# Verdicts and predictions, tested",
        f"Written by `python -m benchmarks.verdicts` on two cores of this CPU: {hardware.cpu_name()}. "
        "The runs train on synthetic data, on CPUs, on two lab hosts. A target is met only if the whole interval "
        "meets it; it is 'not shown' where only the result does.",
        markdown_table(
            ["Measure", "Result", "95% interval", "Target", "Met"],
            ([row.measure, row.result, row.interval, row.target, row.met] for row in results),
        ),
        "## Confusion matrix",
        "This counts the healthy runs, and the faults that cost 20% or more. A row is the truth, and a column the "
        "verdict.",
        _confusion_matrix(outcomes),
        "## Faults that start mid-run",
        _onsets(outcomes),
        "## Predicting another link",
        *link_sections,
        "## Predicting the gain of removing a cause",
        "The prediction is that of `predict --without CAUSE`, which is also the verdict's cost. The measured gain is "
        "that of the nearest healthy run, so the drift counts as error here too.",
        _gains(outcomes),
        "## Every run",
        "The cost is the extra time against the nearest healthy run of the workload. A fault is new if it was written "
        "after the thresholds were fixed, without sight of the rules.",
        markdown_table(
            ["Run", "Workload", "Fault", "New", "Step", "Cost", "Truth", "Verdict", "Ranks named"],
            map(_run_row, outcomes),
        ),
    ]
    return "\n\n".join(sections) + "\n", all(row.result_meets_it for row in results)


def _confusion_matrix(outcomes: list[Outcome]) -> str:
    judged = [outcome for outcome in outcomes if outcome.is_healthy or outcome.is_costly]
    counts = Counter((outcome.case.cause, outcome.verdict["cause"]) for outcome in judged)
    causes = [cause for cause in LABELS if any(cause in pair for pair in counts)]
    rows = [[f"**{truth}**", *(counts[truth, verdict] or "" for verdict in causes)] for truth in causes]
    return markdown_table(["", *causes], rows)


def _onsets(outcomes: list[Outcome]) -> str:
    rows = []
    for outcome in outcomes:
        if outcome.case.from_s:
            error_s = outcome.onset_error_s
            rows.append(
                [outcome.number, outcome.case.fault_name, "not found" if error_s is None else f"{error_s:+.2f} s"]
            )
    table = markdown_table(["Run", "Fault", "Reported start against the real one"], rows)
    healthy = [outcome for outcome in outcomes if outcome.is_healthy]
    with_slowdowns = sum(bool(outcome.report["slowdowns"]) for outcome in healthy)
    return f"{table}\n\nA slower stretch was also reported in {with_slowdowns} of the {len(healthy)} healthy runs."


def _links_one_after_another(outcomes: list[Outcome]) -> list[Prediction]:
    predictions = []
    for outcome in outcomes:
        if outcome.case.link_mbit:
            predictions += both_ways(outcome.case.workload, outcome.twin.run, outcome.run, outcome.case.link_mbit)
    return predictions


def _gains(outcomes: list[Outcome]) -> str:
    rows = []
    errors = []
    inside = 0
    for outcome in outcomes:
        case = outcome.case
        has_a_like_twin = outcome.twin.case.workload == case.workload
        if not (outcome.is_costly and outcome.is_right and has_a_like_twin):
            continue
        if case.cause not in _CAUSES_THAT_HEALTHY_RUNS_LACK:
            continue
        predicted = hvbench_json("predict", outcome.run, "--without", case.cause)
        low = predicted["speedup_low"]
        high = predicted["speedup_high"]
        measured = 1 + outcome.slowdown
        errors.append(abs(predicted["speedup"] / measured - 1))
        if low <= measured <= high:
            inside += 1
        figures = [f"{predicted['speedup']:.2f}", f"{low:.2f} to {high:.2f}", f"{measured:.2f}"]
        rows.append([outcome.number, case.fault_name, case.cause, *figures])
    summary = (
        f"Median error {statistics.median(errors):.1%}, worst {max(errors):.1%}. "
        f"{inside} of {len(rows)} measured gains lie in the predicted range."
    )
    return f"{summary}\n\n{markdown_table(['Run', 'Fault', 'Cause', 'Predicted', 'Range', 'Measured'], rows)}"


def _run_row(outcome: Outcome) -> list:
    case = outcome.case
    return [
        outcome.number,
        case.workload,
        f"{case.fault_name}, from mid-run" if case.from_s else case.fault_name,
        "yes" if case.held_out else "",
        units.duration(outcome.report["step_time"]["mean_s"]),
        "" if outcome.is_healthy else f"{outcome.slowdown:+.0%}",
        case.cause,
        outcome.verdict["cause"],
        ", ".join(map(str, outcome.verdict["ranks"])),
    ]
