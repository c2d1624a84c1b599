"""What a reader must learn before anything about speed: the run hung, diverged, failed or did not learn."""

from dataclasses import dataclass, field
from typing import Any, Literal

from hvbench.analysis.alerts.gpu_standstill import gpu_standstill_in
from hvbench.analysis.alerts.hangs import hang_in
from hvbench.analysis.learning.failures import rate_of_zero
from hvbench.errors import DIVERGED
from hvbench.rundir.manifest import Launch
from hvbench.rundir.reader import Run

NO_CAUSE = "No cause was recorded."
Kind = Literal["hang", "standstill", "not_finite", "rank_died", "failed", "zero_rate", "not_learning"]
_KIND_OF_FAULT: dict[str, Kind] = {"hung": "hang", "stalled": "hang", "silent": "hang", "killed": "rank_died"}


@dataclass(frozen=True)
class Alert:
    kind: Kind
    step: int | None
    summary: str
    ranks: list[int] = field(default_factory=list)
    """Those at fault, where the records show them."""
    time_s: float | None = None

    @property
    def voids_the_work(self) -> bool:
        """Whether faster computing would have been of no use."""
        return self.kind in ("hang", "standstill", "not_finite")

    @property
    def is_about_progress(self) -> bool:
        """Whether the steps ran as they should, and only gained too little."""
        return self.kind in ("zero_rate", "not_learning")


def alerts_on(run: Run, learning: dict[str, Any]) -> list[Alert]:
    """The cause before what followed from it. `learning` is the report's section of that name."""
    failure = _failure(run.last, learning)
    of_learning = _of_learning(learning)
    if failure and failure.kind == "not_finite":
        return [failure]
    standstill = None if failure and failure.kind == "hang" else _standstill(run)
    alerts = [alert for alert in (standstill, _zero_rate(run), of_learning, failure) if alert]
    return sorted(alerts, key=lambda alert: alert.is_about_progress)


def _failure(launch: Launch, learning: dict[str, Any]) -> Alert | None:
    if launch.status != "failed":
        return None
    message = launch.message or NO_CAUSE
    fault = launch.fault
    if message.startswith(DIVERGED):
        return Alert("not_finite", learning["failed_step"], message, time_s=launch.ended_s)
    if fault is None:
        return Alert("failed", None, f"The run failed. {message}", time_s=launch.ended_s)
    kind = _KIND_OF_FAULT.get(fault.kind, "failed")
    opening = "The run hung." if kind == "hang" else "The run failed."
    ranks = [] if fault.rank is None else [fault.rank]
    return Alert(kind, fault.step, f"{opening} {message}", ranks, launch.ended_s)


def _standstill(run: Run) -> Alert | None:
    if of_gpus := gpu_standstill_in(run):
        return Alert("standstill", None, of_gpus.summary, time_s=of_gpus.since_s)
    if (hang := hang_in(run)) is None:
        return None
    kind: Kind = "hang" if hang.is_certain else "standstill"
    return Alert(kind, hang.steps_done, hang.summary, hang.ranks, hang.since_s)


def _zero_rate(run: Run) -> Alert | None:
    failure = rate_of_zero(run)
    if failure is None:
        return None
    return Alert("zero_rate", failure.step, failure.reason)


def _of_learning(learning: dict[str, Any]) -> Alert | None:
    step = learning["failed_step"]
    if learning["verdict"] == "diverged":
        return Alert("not_finite", step, f"The run diverged. {learning['reason']}")
    if learning["verdict"] == "not_learning":
        return Alert("not_learning", step, f"The run has learned next to nothing. {learning['reason']}")
    return None
