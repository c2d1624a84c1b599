"""Raising each alert of a launch once, and closing it when it no longer holds."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hvbench.rundir.manifest import AlertName, Fault, Launch, RaisedAlert
from hvbench.watching import alert_words, trends
from hvbench.watching.deaths import first_to_fail, has_failed
from hvbench.watching.protocol import HostReport, Room
from hvbench.watching.standstill import RankView, Standstill, standstill_of

# A job that was suspended as a whole looks hung until its ranks have reported again.
_CONFIRM_HANG_S = 1.5
# When one rank fails, the other hosts need this long to tell what happened there.
_HEAR_ALL_DEATHS_S = 1.5
# A standstill that ends the job counts as its hang from this length on, whatever --stall says.
_LEAST_FATAL_STANDSTILL_S = 5.0
_STANDSTILL_IS_RECENT_S = 3.0
# Under loss scaling, a step with an infinite loss is skipped, and does no harm.
_NOT_FINITE_STEPS = 3
_NOT_FINITE_S = 3.0
# The first steps fill caches and memory pools.
_STEPS_THAT_MAY_GROW = 10
# An alert about room that comes and goes is one alert.
_ROOM_IS_BACK_S = 300.0


class Scene(NamedTuple):
    """All that the leader knows at one moment."""

    now_s: float
    views: Sequence[RankView]
    size: int
    hosts: Sequence[HostReport]
    run_disk: dict[str, Room]
    is_stopping: bool
    """Whether the job has been told to stop, so that its ranks' ends are no fault."""
    is_over: bool


class Alerting:
    """The alerts of one launch. They are added to its manifest, and each new one is given to `announce`."""

    def __init__(self, launch: Launch, stall_s: float, announce: Callable[[RaisedAlert], None]) -> None:
        self.launch = launch
        self.paces = trends.PaceWatch()
        self._stall_s = stall_s
        self._announce = announce
        self._open: dict[tuple[AlertName, str], RaisedAlert] = {}
        self._standstill: Standstill | None = None
        self._standstill_seen_s = -math.inf
        self._hung_since_s: float | None = None
        self._failing_since_s: float | None = None
        self._not_finite_since_s: float | None = None
        self._rooms: dict[tuple[AlertName, str], trends.RoomWatch] = {}
        self._short_of_room_s: dict[tuple[AlertName, str], float] = {}

    def look_at(self, scene: Scene) -> None:
        self._look_at_losses(scene)
        if scene.is_stopping or any(map(has_failed, scene.views)):
            self._look_at_the_end(scene)
        else:
            self._look_for_hang(scene)
        self._look_at_pace(scene)
        self._look_at_rooms(scene)
        if scene.is_over:
            for key in [key for key in self._open if key[0] in ("slowdown", "memory", "disk")]:
                self._close(key, scene)

    def _look_for_hang(self, scene: Scene) -> None:
        standstill = standstill_of(scene.views, scene.size, scene.now_s)
        if standstill is None:
            is_finished = bool(scene.views) and all(view.report.status.is_ending for view in scene.views)
            if is_finished:
                self._close_hang(scene)
            return
        if standstill.lasts_beyond(_LEAST_FATAL_STANDSTILL_S):
            self._standstill = standstill
            self._standstill_seen_s = scene.now_s
        if not standstill.lasts_beyond(self._stall_s):
            self._hung_since_s = None
            self._close_hang(scene)
        elif standstill.is_a_hang(self._stall_s):
            self._hung_since_s = self._hung_since_s or scene.now_s
            if scene.now_s - self._hung_since_s >= _CONFIRM_HANG_S:
                self._raise_fault("hang", alert_words.hang_fault(standstill, self.launch.start_step), scene)

    def _close_hang(self, scene: Scene) -> None:
        if ("hang", "") in self._open:
            self._close(("hang", ""), scene)
            self.launch.fault = None

    def _look_at_the_end(self, scene: Scene) -> None:
        if self._failing_since_s is None:
            self._failing_since_s = scene.now_s
            if scene.now_s - self._standstill_seen_s > _STANDSTILL_IS_RECENT_S:
                self._standstill = None
        has_heard_all = scene.is_over or scene.now_s - self._failing_since_s >= _HEAR_ALL_DEATHS_S
        if self.launch.fault or not has_heard_all:
            return
        standstill = self._standstill
        if scene.is_stopping:
            # Somebody has given up on a job that stood still, and wants to know why it did.
            if standstill and standstill.waiting and not standstill.is_pause:
                self._raise_fault("hang", alert_words.hang_fault(standstill, self.launch.start_step), scene)
            return
        at_fault = first_to_fail(scene.views, scene.now_s)
        waiting_ranks = {view.rank for view in standstill.waiting} if standstill else set()
        if standstill and standstill.ranks and all(view.rank in waiting_ranks for view in at_fault):
            # A collective's timeout has ended a rank that only waited.
            self._raise_fault("hang", alert_words.hang_fault(standstill, self.launch.start_step), scene)
        else:
            fault = alert_words.death_fault(at_fault, scene.views, self.launch.start_step)
            self._raise_fault("rank_died", fault, scene)

    def _look_at_losses(self, scene: Scene) -> None:
        first_steps = {view.rank: view.report.status.not_finite_from_step for view in scene.views}
        affected = {rank: step for rank, step in first_steps.items() if step is not None}
        if not affected:
            self._not_finite_since_s = None
            self._close(("not_finite", ""), scene)
            return
        self._not_finite_since_s = self._not_finite_since_s or scene.now_s
        first_step = min(affected.values())
        first = [view for view in scene.views if affected.get(view.rank) == first_step]
        has_lasted = scene.is_over or scene.now_s - self._not_finite_since_s >= _NOT_FINITE_S
        if has_lasted or first[0].steps_done - first_step >= _NOT_FINITE_STEPS:
            step = self.launch.start_step + first_step
            summary = alert_words.not_finite_summary(step, first, scene.size)
            ranks = [view.rank for view in first] if len(first) < scene.size else []
            self._raise(RaisedAlert(kind="not_finite", time_s=scene.now_s, step=step, ranks=ranks, summary=summary))

    def _look_at_pace(self, scene: Scene) -> None:
        slowdown = self.paces.slowdown
        if slowdown is None:
            self._close(("slowdown", ""), scene)
        elif not scene.is_over:
            self._raise(self._alert("slowdown", alert_words.slowdown_summary(slowdown), slowdown.ranks, scene))

    def _look_at_rooms(self, scene: Scene) -> None:
        if scene.is_over:
            return
        disks = {f"The disk of {folder}": room for folder, room in scene.run_disk.items()}
        for host in scene.hosts:
            live = [rank for rank in host.ranks if rank.is_live]
            is_steady = bool(live) and all(rank.status.steps_done >= _STEPS_THAT_MAY_GROW for rank in live)
            used_bytes = sum(rank.private_bytes or 0 for rank in live) if is_steady else None
            key: tuple[AlertName, str] = ("memory", f"The memory of {host.facts.name}")
            self._look_at_room(key, host.memory, used_bytes, [rank.rank for rank in live], scene)
            for folder, room in host.disks.items():
                # Hosts and folders that share a disk show the same size, and that disk gets one alert.
                if all(room.total_bytes != known.total_bytes for known in disks.values()):
                    disks[f"The disk of {folder} on {host.facts.name}"] = room
        for name, room in disks.items():
            self._look_at_room(("disk", name), room, room.total_bytes - room.free_bytes, [], scene)

    def _look_at_room(
        self, key: tuple[AlertName, str], room: Room, used_bytes: float | None, ranks: list[int], scene: Scene
    ) -> None:
        kind, name = key
        watch = self._rooms.setdefault(key, trends.RoomWatch(trends.MEMORY if kind == "memory" else trends.DISK))
        shortage = watch.shortage(scene.now_s, room, used_bytes)
        if shortage:
            self._short_of_room_s[key] = scene.now_s
            self._raise(self._alert(kind, alert_words.shortage_summary(name, shortage), ranks, scene), about=name)
        elif scene.now_s - self._short_of_room_s.get(key, -math.inf) > _ROOM_IS_BACK_S:
            self._close(key, scene)

    def _alert(self, kind: AlertName, summary: str, ranks: list[int], scene: Scene) -> RaisedAlert:
        step = self.launch.start_step + max(view.steps_done for view in scene.views) if scene.views else None
        return RaisedAlert(kind=kind, time_s=scene.now_s, step=step, ranks=ranks, summary=summary)

    def _raise_fault(self, kind: AlertName, fault: Fault, scene: Scene) -> None:
        if self.launch.fault is None:
            self.launch.fault = fault
            self._raise(
                RaisedAlert(
                    kind=kind,
                    time_s=scene.now_s,
                    step=fault.step,
                    ranks=fault.ranks,
                    summary=fault.message,
                    location=fault.location,
                )
            )

    def _raise(self, alert: RaisedAlert, about: str = "") -> None:
        if (alert.kind, about) not in self._open:
            self._open[alert.kind, about] = alert
            self.launch.alerts.append(alert)
            self._announce(alert)

    def _close(self, key: tuple[AlertName, str], scene: Scene) -> None:
        alert = self._open.pop(key, None)
        if alert:
            alert.closed_s = scene.now_s
