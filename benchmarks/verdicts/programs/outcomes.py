"""What the report said of a case, beside what is true of it."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.verdicts.programs.case import Case
from benchmarks.verdicts.programs.launches import Launch, watched

_COSTLY = 0.2


@dataclass(frozen=True)
class Outcome:
    case: Case
    launch: Launch
    twin: Launch | None
    report: dict

    @property
    def is_healthy(self) -> bool:
        return self.case.twin is None

    @property
    def cost(self) -> float | None:
        return cost(self.launch, self.twin)

    @property
    def counts(self) -> bool:
        """Whether this is a fault that costs 20% or more. One whose job failed counts too, and is wrong."""
        return not self.is_healthy and (self.cost is None or self.cost >= _COSTLY)

    @property
    def verdict(self) -> dict:
        if self.launch.pace is None:
            return {}
        return self.report.get("bottleneck") or {}

    @property
    def named_line(self) -> str:
        return self.launch.source_at(self.verdict.get("location"))

    @property
    def alerts(self) -> list[str]:
        return [alert["kind"] for alert in self.report.get("alerts", [])]

    @property
    def has_right_cause(self) -> bool:
        return self.verdict.get("cause") == self.case.cause

    @property
    def has_right_cause_and_ranks(self) -> bool:
        return self.has_right_cause and sorted(self.verdict["ranks"]) == self.case.ranks

    @property
    def has_right_line(self) -> bool:
        return self.case.line is not None and self.case.line in self.named_line

    @property
    def has_right_steps(self) -> bool:
        pace = self.launch.pace
        run = self.report.get("run", {})
        return pace is not None and (run.get("steps"), run.get("ranks")) == (pace.steps, self.case.job.ranks)

    @property
    def is_quiet(self) -> bool:
        """Whether the report finds no fault. A verdict of `unknown` is not right, but it is no alarm either."""
        return self.verdict.get("cause") in ("compute", "unknown") and not self.alerts


def outcome_of(case: Case, folder: Path) -> Outcome:
    twin = watched(case.twin, folder / "runs") if case.twin else None
    launch = watched(case.job, folder / "runs")
    return Outcome(case, launch, twin, launch.report())


def cost(launch: Launch, twin: Launch | None) -> float | None:
    """How much longer an example takes than in the twin, as a share of that, by the programs' own stopwatches."""
    if twin is None or twin.pace is None or launch.pace is None:
        return None
    return twin.pace.examples_per_s / launch.pace.examples_per_s - 1
