"""The sentences of alerts: the run hung, diverged, failed or did not learn."""

from dataclasses import dataclass
from typing import assert_never

from hvbench import units
from hvbench.analysis.alerts.gpu_standstill import GpuStandstill
from hvbench.analysis.alerts.hangs import Hang
from hvbench.analysis.alerts.raising import Alert, AlertKind, LaunchFailure
from hvbench.analysis.learning.progress import Learning
from hvbench.analysis.learning.reasons import ZeroRate
from hvbench.reports.wording.learning import learning_reason, zero_rate_text
from hvbench.rundir.manifest import Launch, Location, RaisedAlert
from hvbench.rundir.reader import Run

NO_CAUSE = "No cause was recorded."


@dataclass(frozen=True)
class WordedAlert:
    kind: AlertKind
    step: int | None
    summary: str
    ranks: list[int]
    time_s: float | None
    location: Location | None
    closed_s: float | None
    is_launch_failure: bool
    """Whether the summary gives the message with which the launch failed."""

    @property
    def is_open(self) -> bool:
        return self.closed_s is None

    @property
    def voids_the_work(self) -> bool:
        return self.is_open and self.kind.voids_the_work

    @property
    def is_a_fault(self) -> bool:
        return self.is_open and self.kind.is_a_fault


def word_alerts(alerts: list[Alert], run: Run) -> list[WordedAlert]:
    """Each of a run's alerts with its summary."""
    return [
        WordedAlert(
            kind=alert.kind,
            step=alert.step,
            summary=_summary(alert, run),
            ranks=alert.ranks,
            time_s=alert.time_s,
            location=alert.location,
            closed_s=alert.closed_s,
            is_launch_failure=isinstance(alert.facts, LaunchFailure),
        )
        for alert in alerts
    ]


def _summary(alert: Alert, run: Run) -> str:
    facts = alert.facts
    match facts:
        case RaisedAlert():
            return _as_raised(facts)
        case LaunchFailure():
            return _failure(alert.kind, facts.message or NO_CAUSE)
        case Hang():
            return _hang(facts, run.last)
        case GpuStandstill():
            return _gpu_standstill(facts)
        case ZeroRate():
            return zero_rate_text(facts)
        case Learning() if alert.kind is AlertKind.NOT_FINITE:
            return f"The run diverged. {learning_reason(facts, run.config)}"
        case Learning():
            return f"The run has learned next to nothing. {learning_reason(facts, run.config)}"
        case _:
            assert_never(facts)


def _as_raised(alert: RaisedAlert) -> str:
    if alert.closed_s is None:
        return alert.summary
    lasted = units.duration(alert.closed_s - alert.time_s)
    return f"From {units.clock_time(alert.time_s)}, for {lasted}: {alert.summary}"


def _failure(kind: AlertKind, message: str) -> str:
    if kind is AlertKind.NOT_FINITE:
        return message  # It already opens by saying that the training diverged.
    if kind is AlertKind.HANG:
        return f"The run hung. {message}"
    return f"The run failed. {message}"


def _hang(hang: Hang, launch: Launch) -> str:
    is_running = launch.status == "running"
    if hang.is_certain:
        opening = "The run looks hung" if is_running else "The run hung"
        state = "The ranks were idle."
    else:
        opening = "The run may be hung" if is_running else "The run may have hung"
        state = "A long first evaluation or save would look the same."
    sentences = [
        f"{opening} at step {hang.steps_done:,}: no step ended for {units.duration(hang.quiet_s)}, "
        f"where the longest wait before was {units.duration(hang.longest_wait_s)}.",
        state,
    ]
    if hang.ranks:
        noun = "rank" if len(hang.ranks) == 1 else "ranks"
        sentences.append(f"The others waited for {noun} {units.listed(hang.ranks)}.")
    if is_running:
        rank = launch.ranks[hang.ranks[0] if hang.ranks else 0]
        host = launch.hosts[rank.host].name
        sentences.append(f"`py-spy dump --pid {rank.pid or 'PID'}` on {host} shows where rank {rank.rank} stands.")
    return " ".join(sentences)


def _gpu_standstill(standstill: GpuStandstill) -> str:
    return (
        "The run may have hung: its GPUs worked at first, and then only waited for the last "
        f"{units.duration(standstill.still_s)} of their samples, at full utilisation and low power. "
        "Check whether the steps went on; `py-spy dump --pid PID` shows where a rank stands."
    )
