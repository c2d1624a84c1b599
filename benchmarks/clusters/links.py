"""Whether reports tell a link's rate, loss and latency apart on the lab, name its host, and price its remedies."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.clusters.link_cases import DEVELOPMENT, HELD_OUT, LinkCase
from benchmarks.common import markdown_table
from benchmarks.verdicts.programs.launches import Launch
from benchmarks.verdicts.programs.tables import listed, marked, share, target_table
from benchmarks.verdicts.targets import Target

_MENDING = re.compile(r"Stop the loss|Move .* closer|like the others")
_FASTER_LINK = re.compile(r"a link that carries (\d+) Gbit/s")
_FOUR_PASSES = "for 4 times as many examples"
_REMEDIED_STEPS = 30


@dataclass(frozen=True)
class Outcome:
    case: LinkCase
    launch: Launch
    verdict: dict
    """The report's `bottleneck`. It is empty if the job left no report."""

    @property
    def link(self) -> dict:
        """The finding on the link, also where another cause costs more. It is empty if there is none."""
        findings = [self.verdict, *self.verdict.get("others", [])]
        return next((finding for finding in findings if finding.get("cause") == "link"), {})

    @property
    def has_right_cause(self) -> bool:
        return self.verdict.get("cause") == ("link" if self.case.reason else "compute")

    @property
    def has_right_reason(self) -> bool:
        return bool(self.verdict) and self.link.get("reason") == self.case.reason

    @property
    def has_right_hosts(self) -> bool:
        return self.link.get("hosts", []) == ([self.case.slow_host] if self.case.slow_host else [])


@dataclass(frozen=True)
class Trial:
    """A remedy, and what following it gained."""

    outcome: Outcome
    remedy: dict
    gain: float | None
    """None if the benchmark has no way to follow the remedy, or a job failed."""

    @property
    def is_in_range(self) -> bool:
        return self.gain is not None and self.remedy["speedup_low"] <= self.gain <= self.remedy["speedup_high"]


def section(folder: Path) -> str:
    """Runs the cases that `folder` does not hold yet, and gives the results as Markdown."""
    development = [_outcome(case, folder) for case in DEVELOPMENT]
    held_out = [_outcome(case, folder) for case in HELD_OUT]
    trials = [trial for outcome in development + held_out for trial in _trials(outcome, folder)]
    targets = _targets("development", development) + _targets("held out", held_out)
    targets += share("Gain of a remedy in its range", (trial.is_in_range for trial in trials), 0.8)
    header = ["Program", "Hosts", "Fault", "TCP", "Cause", "Reason", "Host named", "The link's cost"]
    parts = [
        "## Bad links",
        "Each job ran on `hvbench lab` with one rank a host. The rules were set on the development cases, and on six "
        "like them with other emulators of the faults. The held-out cases were first run after that. A wrong answer "
        "is in bold.",
        target_table(targets),
        "### Development cases",
        markdown_table(header, map(_row, development)),
        "### Held-out cases",
        markdown_table(header, map(_row, held_out)),
        "### Remedies for bad links",
        "The first remedy was followed, and also the one that mends the link. A gain is in examples a second.",
        markdown_table(["Program", "Fault", "Remedy", "Predicted", "Range", "Measured"], map(_trial_row, trials)),
    ]
    return "\n\n".join(parts) + "\n"


def _outcome(case: LinkCase, folder: Path) -> Outcome:
    launch = case.run(folder)
    return Outcome(case, launch, launch.report().get("bottleneck", {}))


def _targets(case_set: str, outcomes: list[Outcome]) -> list[Target]:
    faulty = [outcome for outcome in outcomes if outcome.case.reason]
    healthy = [outcome for outcome in outcomes if not outcome.case.reason]
    of_four = [outcome for outcome in faulty if outcome.case.hosts == 4]
    return [
        *share(f"The link is the main cause, {case_set}", (outcome.has_right_cause for outcome in faulty), 1),
        *share(f"Right reason, {case_set}", (outcome.has_right_reason for outcome in faulty), 1),
        *share(f"Right host of four, or rightly none, {case_set}", (outcome.has_right_hosts for outcome in of_four), 1),
        *share(f"Healthy job without a `link` finding, {case_set}", (o.has_right_reason for o in healthy), 1),
    ]


def _trials(outcome: Outcome, folder: Path) -> list[Trial]:
    if not outcome.case.tries_remedy:
        return []
    trials = []
    for place, remedy in enumerate(outcome.link.get("remedies", [])):
        words = remedy["change"]
        if place == 0 or _MENDING.search(words) or _FASTER_LINK.search(words):
            trials.append(Trial(outcome, remedy, _gain(outcome, _following(outcome.case, words), folder)))
    return trials


def _following(case: LinkCase, remedy: str) -> LinkCase | None:
    """The case as its user would change it on reading the remedy."""
    case = replace(case, steps=_REMEDIED_STEPS)
    if _MENDING.search(remedy):
        return replace(case, fault="", slow_host=None)
    if match := _FASTER_LINK.search(remedy):
        return replace(case, fault=f"--link {match[1]}gbit")
    if _FOUR_PASSES in remedy:
        return replace(case, options=case.program.four_passes)
    return None


def _gain(outcome: Outcome, remedied: LinkCase | None, folder: Path) -> float | None:
    before = _examples_per_s(outcome.case, outcome.launch)
    after = _examples_per_s(remedied, remedied.run(folder / "remedies")) if remedied else None
    return after / before if before and after else None


def _examples_per_s(case: LinkCase, launch: Launch) -> float | None:
    """By the program's own stopwatch. That of `train` is its table of steps."""
    if case.program.preset:
        return launch.report().get("throughput", {}).get("examples_per_s")
    return launch.pace.examples_per_s if launch.pace else None


def _fault(case: LinkCase) -> str:
    return f"`{case.job.lab_options}`" if case.fault else "none"


def _row(outcome: Outcome) -> list[object]:
    case = outcome.case
    link = outcome.link
    return [
        case.program.name,
        case.hosts,
        _fault(case),
        listed(case.conditions),
        marked(outcome.verdict.get("cause"), outcome.has_right_cause),
        marked(link.get("reason") or "", outcome.has_right_reason),
        marked(listed(link.get("hosts", [])), outcome.has_right_hosts),
        f"{link['share']:.0%}" if link else "",
    ]


def _trial_row(trial: Trial) -> list[str]:
    remedy = trial.remedy
    return [
        trial.outcome.case.program.name,
        _fault(trial.outcome.case),
        remedy["change"].partition(":")[0].removesuffix("."),
        f"{remedy['speedup']:.2f}",
        f"{remedy['speedup_low']:.2f} to {remedy['speedup_high']:.2f}",
        marked("not run" if trial.gain is None else f"{trial.gain:.2f}", trial.is_in_range),
    ]
