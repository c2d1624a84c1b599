"""What a reader must learn before anything about speed: the run hung, diverged, failed or did not learn."""

import enum
from dataclasses import dataclass, field

from hvbench.analysis.alerts.gpu_standstill import GpuStandstill, gpu_standstill_in
from hvbench.analysis.alerts.hangs import Hang, hang_in
from hvbench.analysis.learning.failures import zero_rate
from hvbench.analysis.learning.progress import Learning
from hvbench.analysis.learning.reasons import LearningVerdict, ZeroRate
from hvbench.rundir.manifest import Launch, Location, RaisedAlert
from hvbench.rundir.reader import Run


class AlertKind(enum.StrEnum):
    HANG = "hang"
    STANDSTILL = "standstill"
    """A hang that the records suggest, and do not prove."""
    NOT_FINITE = "not_finite"
    RANK_DIED = "rank_died"
    FAILED = "failed"
    SLOWDOWN = "slowdown"
    MEMORY = "memory"
    DISK = "disk"
    ZERO_RATE = "zero_rate"
    NOT_LEARNING = "not_learning"

    @property
    def voids_the_work(self) -> bool:
        """Whether faster computing would have been of no use."""
        return self in (AlertKind.HANG, AlertKind.STANDSTILL, AlertKind.NOT_FINITE)

    @property
    def is_a_fault(self) -> bool:
        """Whether the training broke off. With the other kinds, its steps went on."""
        return self.voids_the_work or self in (AlertKind.RANK_DIED, AlertKind.FAILED)


_KIND_OF_FAULT = {
    "hung": AlertKind.HANG,
    "stalled": AlertKind.HANG,
    "silent": AlertKind.HANG,
    "killed": AlertKind.RANK_DIED,
}


@dataclass(frozen=True)
class LaunchFailure:
    """The launch itself recorded that it failed."""

    message: str | None


@dataclass(frozen=True)
class Alert:
    kind: AlertKind
    facts: RaisedAlert | LaunchFailure | Hang | GpuStandstill | ZeroRate | Learning
    step: int | None = None
    ranks: list[int] = field(default_factory=list)
    """The ranks at fault, where the records show them."""
    time_s: float | None = None
    location: Location | None = None
    closed_s: float | None = None
    """When it no longer held. None for an alert that is open."""


def alerts_on(run: Run, learning: Learning, now_s: float | None = None) -> list[Alert]:
    """All that went wrong, with a cause before what followed from it. `now_s` is the time at which the run was read."""
    failure = _failure(run.last, learning)
    if failure and failure.kind is AlertKind.NOT_FINITE:
        return [failure]
    has_recorded_hang = failure is not None and failure.kind is AlertKind.HANG
    # Whoever watched the ranks for a hang saw more than the tables hold.
    was_watched = run.last.stall_s is not None
    standstill = None if has_recorded_hang or was_watched else _standstill(run, now_s)
    found = [alert for alert in (standstill, _zero_rate(run), _of_learning(learning), failure) if alert]
    alerts = [*map(_as_raised, run.last.alerts), *found]
    return sorted(alerts, key=lambda alert: (alert.closed_s is not None, not alert.kind.is_a_fault))


def _as_raised(raised: RaisedAlert) -> Alert:
    return Alert(
        AlertKind(raised.kind),
        raised,
        step=raised.step,
        ranks=raised.ranks,
        time_s=raised.time_s,
        location=raised.location,
        closed_s=raised.closed_s,
    )


def _failure(launch: Launch, learning: Learning) -> Alert | None:
    is_told_already = any(raised.summary in (launch.message or "") for raised in launch.alerts)
    if launch.status != "failed" or is_told_already:
        return None
    facts = LaunchFailure(launch.message)
    fault = launch.fault
    if launch.has_diverged:
        return Alert(AlertKind.NOT_FINITE, facts, step=learning.failed_step, time_s=launch.ended_s)
    if fault is None:
        return Alert(AlertKind.FAILED, facts, time_s=launch.ended_s)
    kind = _KIND_OF_FAULT.get(fault.kind, AlertKind.FAILED)
    return Alert(kind, facts, step=fault.step, ranks=fault.ranks, time_s=launch.ended_s, location=fault.location)


def _standstill(run: Run, now_s: float | None) -> Alert | None:
    of_gpus = gpu_standstill_in(run)
    if of_gpus:
        return Alert(AlertKind.STANDSTILL, of_gpus, time_s=of_gpus.since_s)
    hang = hang_in(run, now_s)
    if hang is None:
        return None
    kind = AlertKind.HANG if hang.is_certain else AlertKind.STANDSTILL
    return Alert(kind, hang, step=hang.steps_done, ranks=hang.ranks, time_s=hang.since_s)


def _zero_rate(run: Run) -> Alert | None:
    frozen = zero_rate(run)
    if frozen is None:
        return None
    return Alert(AlertKind.ZERO_RATE, frozen, step=frozen.since.step)


def _of_learning(learning: Learning) -> Alert | None:
    if learning.verdict is LearningVerdict.DIVERGED:
        return Alert(AlertKind.NOT_FINITE, learning, step=learning.failed_step)
    if learning.verdict is LearningVerdict.NOT_LEARNING:
        return Alert(AlertKind.NOT_LEARNING, learning, step=learning.failed_step)
    return None
