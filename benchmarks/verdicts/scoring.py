"""Holding the reports and predictions against what was done to each run."""

import json
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import hvbench_json, markdown_table
from benchmarks.verdicts.cases import CASES, WORKLOADS, Case
from benchmarks.verdicts.inside import run_folder
from benchmarks.verdicts.predictions import Prediction, both_ways, in_turns, predicted, prediction_section
from hvbench import units
from hvbench.host import hardware
from hvbench.reports.wording.causes.table import LABELS
from hvbench.terminal import Progress

_COSTLY = 0.2


@dataclass(frozen=True)
class Outcome:
    number: int
    case: Case
    run: Path
    fault_started_s: float
    report: dict

    @property
    def is_healthy(self) -> bool:
        return self.case.fault_name == "none"

    @property
    def step_s(self) -> float:
        return self.report["step_time"]["mean_s"]

    @property
    def step_and_saving_s(self) -> float:
        """With saving, except for the save that every run ends with."""
        saves = [line.split(",") for line in (self.run / "launch-0/host-0/saves.csv").read_text().splitlines()[1:-1]]
        account = self.report["time_account"]
        outside_steps_s = sum(account[key] for key in ("startup_s", "evaluation_s", "saving_s", "other_s"))
        with_saving = 1 + sum(float(save[2]) for save in saves) / (self.report["run"]["wall_s"] - outside_steps_s)
        return with_saving * self.step_s


def _healthy_twin(outcome: Outcome, outcomes: list[Outcome]) -> Outcome:
    """The healthy run of the same workload that is nearest in time."""
    workload = WORKLOADS[outcome.case.workload].healthy_as or outcome.case.workload
    twins = (other for other in outcomes if other.is_healthy and other.case.workload == workload)
    return min(twins, key=lambda twin: abs(twin.fault_started_s - outcome.fault_started_s))


def _slowdown(outcome: Outcome, outcomes: list[Outcome]) -> float:
    return outcome.step_and_saving_s / _healthy_twin(outcome, outcomes).step_and_saving_s - 1


def _onset_error_s(outcome: Outcome) -> float | None:
    found = [slowdown for slowdown in outcome.report["slowdowns"] if slowdown["cause"] == outcome.case.cause]
    return min(slowdown["started_s"] for slowdown in found) - outcome.fault_started_s if found else None


def _one_after_another(outcomes: list[Outcome]) -> tuple[list[Prediction], list[Prediction]]:
    """(of links, of runs without their straggler), between the runs that the verdicts were tested on."""
    links, stragglers = [], []
    for outcome in outcomes:
        case, twin = outcome.case, _healthy_twin(outcome, outcomes)
        if case.link_mbit:
            links += both_ways(case.workload, twin.run, outcome.run, case.link_mbit)
        elif case.cause == "straggler" and not case.from_s and twin.case.workload == case.workload:
            stragglers.append(predicted(case.workload, outcome.run, twin.run, "--no-straggler"))
    return links, stragglers


def _read_outcomes(folder: Path) -> list[Outcome]:
    outcomes = []
    runs = [run_folder(folder, number) for number in range(len(CASES))]
    with Progress("report", len(runs)) as progress, ThreadPoolExecutor(2) as pool:
        for number, report in enumerate(pool.map(lambda run: hvbench_json("report", run), runs)):
            progress.update(number)
            started_s = json.loads((folder / f"truth-{number:02}.json").read_text())["fault_started_s"]
            outcomes.append(Outcome(number, CASES[number], runs[number], started_s, report))
    return outcomes


def score(folder: Path) -> tuple[str, bool]:
    """(a Markdown page, whether every target was met)"""
    outcomes = _read_outcomes(folder)
    cost = {outcome.number: _slowdown(outcome, outcomes) for outcome in outcomes}
    verdict = {outcome.number: outcome.report["bottleneck"] for outcome in outcomes}
    healthy = [outcome for outcome in outcomes if outcome.is_healthy]
    costly = [outcome for outcome in outcomes if not outcome.is_healthy and cost[outcome.number] >= _COSTLY]
    of_one_rank = [outcome for outcome in costly if outcome.case.ranks]
    right = sum(verdict[o.number]["cause"] == o.case.cause for o in costly)
    right_ranks = sum(verdict[o.number]["ranks"] == o.case.ranks for o in of_one_rank)
    alarms = sum(verdict[o.number]["cause"] != "compute" for o in healthy)
    links, others = in_turns(folder)
    errors, (drifting_links, stragglers) = [abs(one.error) for one in links], _one_after_another(outcomes)
    targets = [
        ("Runs", len(outcomes), "40 or more", len(outcomes) >= 40),
        (
            "Right cause, of faults that cost 20% or more",
            f"{right} of {len(costly)}",
            "95%",
            right >= 0.95 * len(costly),
        ),
        (
            "Right rank, of those on one rank",
            f"{right_ranks} of {len(of_one_rank)}",
            "all",
            right_ranks == len(of_one_rank),
        ),
        ("False alarms on healthy runs", f"{alarms} of {len(healthy)}", "none", alarms == 0),
        (
            "Median error of link predictions",
            f"{statistics.median(errors):.1%}",
            "5%",
            statistics.median(errors) <= 0.05,
        ),
        ("Worst error of link predictions", f"{max(errors):.1%}", "15%", max(errors) <= 0.15),
    ]
    counts = Counter((o.case.cause, verdict[o.number]["cause"]) for o in healthy + costly)
    causes = [cause for cause in LABELS if any(cause in pair for pair in counts)]
    late = [(outcome, _onset_error_s(outcome)) for outcome in outcomes if outcome.case.from_s]
    sections = [
        "# Verdicts and predictions, tested",
        f"Written by `python -m benchmarks.verdicts FOLDER` on two cores of this CPU: {hardware.cpu_name()}. "
        "The runs train on synthetic data, on CPUs, on two lab hosts.",
        markdown_table(
            ["Measure", "Result", "Target", "Met"], ([*row[:3], "yes" if row[3] else "**no**"] for row in targets)
        ),
        "## Confusion matrix",
        "Healthy runs, and faults that cost 20% or more. A row is the truth, and a column the verdict.",
        markdown_table(["", *causes], ([f"**{t}**", *(counts[t, v] or "" for v in causes)] for t in causes)),
        "## Faults that start mid-run",
        markdown_table(
            ["Run", "Fault", "Reported start against the real one"],
            ([o.number, o.case.fault_name, "not found" if s is None else f"{s:+.2f} s"] for o, s in late),
        ),
        f"A slower stretch was also reported in {sum(bool(o.report['slowdowns']) for o in healthy)} of the "
        f"{len(healthy)} healthy runs.",
        "## Predicting another link",
        "Capped from uncapped, and the reverse. The runs of a workload trained in turns of a few steps, so that the "
        "machine's drift in speed reaches all alike. The targets are judged on these.",
        prediction_section(links),
        "### With accumulation or more ranks as well",
        prediction_section(others),
        "### Between runs that trained one after another",
        "Here the drift counts as error: the ranks' own work, which is the same, took a different time in each run.",
        prediction_section(drifting_links),
        "### Without the straggler, also one after another",
        prediction_section(stragglers),
        "## Every run",
        "The cost is the extra time against the nearest healthy run of the workload.",
        markdown_table(
            ["Run", "Workload", "Fault", "Step", "Cost", "Truth", "Verdict", "Ranks named"],
            (
                [
                    o.number,
                    o.case.workload,
                    o.case.fault_name + ", from mid-run" * bool(o.case.from_s),
                    units.duration(o.step_s),
                    "" if o.is_healthy else f"{cost[o.number]:+.0%}",
                    o.case.cause,
                    verdict[o.number]["cause"],
                    ", ".join(map(str, verdict[o.number]["ranks"])),
                ]
                for o in outcomes
            ),
        ),
    ]
    return "\n\n".join(sections) + "\n", all(met for *_, met in targets)
