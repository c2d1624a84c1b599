"""A run at one moment: its state, its alerts and its recent activity."""

from dataclasses import dataclass
from typing import Any

from hvbench.analysis.alerts.raising import AlertKind, alerts_on
from hvbench.analysis.learning.progress import learning
from hvbench.analysis.measures.recent import RecentActivity, RecentHost, recent_activity
from hvbench.reports.json import alert_json
from hvbench.reports.json_text import plain
from hvbench.reports.wording.alerts import WordedAlert, word_alerts
from hvbench.rundir.follow import Window
from hvbench.rundir.manifest import Status
from hvbench.rundir.reader import Run

WINDOW = Window(seconds=15, rows=500)
"""The part of a run that a snapshot needs. The rows keep enough of slow steps and of rare samples for the alerts."""


@dataclass(frozen=True)
class Snapshot:
    name: str
    status: Status
    message: str | None
    alerts: list[WordedAlert]
    """The open ones."""
    synthetic_data: bool | None
    planned_steps: int | None
    activity: RecentActivity

    @property
    def remaining_s(self) -> float | None:
        """The time that the planned steps still take at the recent pace. None if the run does not advance."""
        is_stuck = any(alert.kind in (AlertKind.HANG, AlertKind.STANDSTILL) for alert in self.alerts)
        if self.status != "running" or is_stuck:
            return None
        if not self.planned_steps or not self.activity.steps or self.activity.step_s is None:
            return None
        return (self.planned_steps - self.activity.steps) * self.activity.step_s


def take_snapshot(run: Run, now_s: float) -> Snapshot:
    alerts = word_alerts(alerts_on(run, learning(run), now_s), run)
    return Snapshot(
        name=run.path.resolve().name,
        status=run.last.status,
        message=run.last.message,
        alerts=[alert for alert in alerts if alert.is_open],
        synthetic_data=run.last.synthetic_data,
        planned_steps=run.config.steps if run.config else None,
        activity=recent_activity(run, now_s),
    )


def snapshot_json(snapshot: Snapshot) -> dict[str, Any]:
    """What `hvbench watch --json` prints."""
    return {
        "name": snapshot.name,
        "status": snapshot.status,
        "message": snapshot.message,
        "alerts": [alert_json(alert) for alert in snapshot.alerts],
        "synthetic_data": snapshot.synthetic_data,
        "steps": snapshot.activity.steps,
        "planned_steps": snapshot.planned_steps,
        "step_s": snapshot.activity.step_s,
        "loss": snapshot.activity.loss,
        "remaining_s": snapshot.remaining_s,
        "hosts": [_host_json(host) for host in snapshot.activity.hosts],
    }


def _host_json(host: RecentHost) -> dict[str, Any]:
    ranks = [{"rank": rank.rank, **rank.phases.parts()} for rank in host.ranks]
    return plain(host) | {"ranks": ranks}
