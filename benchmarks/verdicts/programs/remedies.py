"""Follows a report's first remedy as its user would, and holds the gain against the predicted range."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import markdown_table
from benchmarks.verdicts.programs.launches import Launch, watched
from benchmarks.verdicts.programs.outcomes import Outcome
from benchmarks.verdicts.programs.tables import marked, share
from benchmarks.verdicts.targets import Target


@dataclass(frozen=True)
class Trial:
    outcome: Outcome
    remedy: dict
    """Empty if the report offers none."""
    remedied: Launch | None
    """None if the case has no change for the remedy's words."""

    @property
    def gain(self) -> float | None:
        if self.remedied is None or self.remedied.pace is None or self.outcome.launch.pace is None:
            return None
        return self.remedied.pace.examples_per_s / self.outcome.launch.pace.examples_per_s

    @property
    def is_in_range(self) -> bool:
        if self.gain is None or self.remedy["speedup"] is None:
            return False
        return self.remedy["speedup_low"] <= self.gain <= self.remedy["speedup_high"]


def try_first_remedy(outcome: Outcome, folder: Path) -> Trial:
    remedies = outcome.verdict.get("remedies")
    if not remedies:
        return Trial(outcome, {}, None)
    job = outcome.case.following(remedies[0]["change"])
    # It is a new run even where it equals the twin, because the machine's speed drifts.
    remedied = watched(job, folder / "remedies" / outcome.case.job.name) if job else None
    return Trial(outcome, remedies[0], remedied)


def targets(case_set: str, trials: list[Trial]) -> list[Target]:
    applied = [trial for trial in trials if trial.remedied]
    measure = f"Gain in its range, {case_set} ({len(trials) - len(applied)} more not applied)"
    return share(measure, (trial.is_in_range for trial in applied), 0.8)


def section(case_set: str, trials: list[Trial]) -> list[str]:
    return [
        f"## First remedies, {case_set}",
        f"A gain is in examples a second, by the program's own stopwatch. {_sharpness(trials)}".strip(),
        markdown_table(["Case", "Remedy", "Done as", "Predicted", "Range", "Measured"], map(_row, trials)),
    ]


def _sharpness(trials: list[Trial]) -> str:
    """A wide range is easy to hit, so its width stands beside the error of the prediction itself."""
    priced = [trial for trial in trials if trial.gain and trial.remedy["speedup"]]
    if not priced:
        return ""
    errors = [abs(trial.remedy["speedup"] / trial.gain - 1) for trial in priced]
    widths = [trial.remedy["speedup_high"] / trial.remedy["speedup_low"] for trial in priced]
    return (
        f"The predictions' median error is {statistics.median(errors):.0%}, and the worst {max(errors):.0%}. "
        f"The median range ends at {statistics.median(widths):.2f} times its start."
    )


def _row(trial: Trial) -> list[str]:
    remedy = trial.remedy
    prediction = ["", ""]
    if remedy.get("speedup") is not None:
        prediction = [f"{remedy['speedup']:.2f}", f"{remedy['speedup_low']:.2f} to {remedy['speedup_high']:.2f}"]
    measured = ""
    if trial.remedied:
        measured = marked("failed" if trial.gain is None else f"{trial.gain:.2f}", trial.is_in_range)
    return [trial.outcome.case.name, remedy.get("change", "none offered"), _done_as(trial), *prediction, measured]


def _done_as(trial: Trial) -> str:
    case = trial.outcome.case
    job = case.following(trial.remedy.get("change", ""))
    if job is None:
        return "not applied"
    if job == case.twin:
        return "the healthy twin"
    if job.link_mbit != case.job.link_mbit:
        return f"a link of {job.link_mbit:g} Mbit/s"
    return f"`{job.options.removeprefix(case.job.options).strip() or job.script.name}`"
