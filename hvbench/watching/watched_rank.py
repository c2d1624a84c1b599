"""One process of the job, as its host's agent knows it from the probe's messages and from outside."""

import contextlib
import dataclasses
import math
import os
import statistics
import threading
import time
from collections import Counter, deque
from typing import Any, NamedTuple

import psutil

from hvbench.config.credentials import without_secrets
from hvbench.host.activity import ActivityMeter, with_workers
from hvbench.monitors.link.channel import Message
from hvbench.probe.messages import WARM_UP_STEPS, Program, Site, Status
from hvbench.probe.segments import Kind
from hvbench.rundir.lines import TimeAtLine
from hvbench.rundir.manifest import Location
from hvbench.watching.protocol import Pace, RankReport
from hvbench.watching.stacks import Stack, stack_of

# The probe reports twice a second.
_UNRESPONSIVE_AFTER_S = 2.0
_WORKERS_MESSAGE_S = 0.5
_LOOK_AGAIN_AFTER_S = 5.0
_MEASURE_ACTIVITY_AFTER_S = 2.0
_MAX_KEPT_ROWS = 20_000
_MAX_LINES = 4_000
_LINES_OF_A_PHASE = 6


class _Look(NamedTuple):
    """A stack that was read from outside."""

    taken_s: float
    stack: Stack | None


class _BusyWorker(NamedTuple):
    """The last of a loader's workers that was heard making a batch."""

    heard_s: float
    stack: list[Site]


class Backlog:
    """The rows that one run has yet to write. They wait until the leader has placed the rank."""

    def __init__(self) -> None:
        self.steps: deque[Message] = deque(maxlen=_MAX_KEPT_ROWS)
        self.pauses: deque[Message] = deque(maxlen=_MAX_KEPT_ROWS)


class WatchedRank:
    def __init__(self, pid: int, hello: Message) -> None:
        self.pid = pid
        self.rank: int = hello["rank"]
        self.size: int = hello["size"]
        self.environment: dict[str, str] = hello["environment"]
        self.program = Program()
        self.status = Status(moved_s=time.monotonic())
        self.backlog = Backlog()
        self.ended_s: float | None = None
        """On this host's monotonic clock."""
        self.stood_down: str | None = None
        self.process: psutil.Process | None = None
        self.folder: str | None = None
        self._allowed_cpus: list[int] = []
        with contextlib.suppress(psutil.Error, OSError):
            self.process = psutil.Process(pid)
            self._allowed_cpus = sorted(os.sched_getaffinity(pid))
            self.folder = self.process.cwd()
        self._heard_s = time.monotonic()
        self._seconds_at_lines: Counter[tuple[str, Site]] = Counter()
        self._recent_steps: deque[Message] = deque(maxlen=1_000)
        self._meter: ActivityMeter | None = None
        self._look: _Look | None = None
        self._is_looking = False
        self._busy_worker = _BusyWorker(-math.inf, [])
        self._workers_cpu_s: float | None = None
        self._warm_since_s = math.inf

    @property
    def is_live(self) -> bool:
        return self.ended_s is None and self.stood_down is None

    def hear(self, message: Message) -> None:
        self._heard_s = time.monotonic()
        self._look = None
        if "stood_down" in message:
            self.stood_down = message["stood_down"]
            return
        if self.status.steps_done < WARM_UP_STEPS:  # Many programs bind a rank to its cores once they know the rank.
            with contextlib.suppress(OSError):
                self._allowed_cpus = sorted(os.sched_getaffinity(self.pid))
        self.program = Program(**message["program"])
        self.status = Status.from_json(message["status"])
        if self.status.steps_done >= WARM_UP_STEPS:
            self._warm_since_s = min(self._warm_since_s, self._heard_s)
        self.backlog.steps += self._with_loader_cpu(message["steps"])
        self.backlog.pauses += message["pauses"]
        self._recent_steps += [row for row in message["steps"] if row["step"] >= WARM_UP_STEPS]
        self._add_lines(message["lines"])

    def _with_loader_cpu(self, rows: list[Message]) -> list[Message]:
        """The rows, with the CPU time that workers have reported since the rows before shared out among them."""
        if not rows or self._workers_cpu_s is None:
            return rows
        loader_cpu_s = self._workers_cpu_s / sum(map(_steps_in, rows))
        self._workers_cpu_s = 0.0
        return [{**row, "loader_cpu_s": loader_cpu_s} for row in rows]

    def hear_worker(self, message: Message) -> None:
        # A worker's message covers the half second before it, and what the first batches need is start-up.
        if time.monotonic() - self._warm_since_s >= _WORKERS_MESSAGE_S:
            self._workers_cpu_s = (self._workers_cpu_s or 0.0) + message["worker_cpu_s"]
            self._add_lines(message["worker_lines"])
        if message["worker_stack"]:
            self._busy_worker = _BusyWorker(time.monotonic(), [Site(*site) for site in message["worker_stack"]])

    def _add_lines(self, lines: list[Any]) -> None:
        for phase, site, seconds in lines:
            self._seconds_at_lines[phase, Site(*site)] += seconds
        if len(self._seconds_at_lines) > _MAX_LINES:
            self._seconds_at_lines = Counter(dict(self._seconds_at_lines.most_common(_MAX_LINES // 2)))

    def dearest_lines(self) -> list[TimeAtLine]:
        lines = []
        counts: Counter[str] = Counter()
        for (phase, site), seconds in self._seconds_at_lines.most_common():
            counts[phase] += 1
            if counts[phase] <= _LINES_OF_A_PHASE:
                lines.append(TimeAtLine(phase=phase, location=location_of(site), seconds=round(seconds, 4)))
        return lines

    def report(self, clock_anchor_s: float, takes_pace: bool) -> RankReport:
        now_s = time.monotonic()
        report = RankReport(
            rank=self.rank,
            size=self.size,
            pid=self.pid,
            allowed_cpus=self._allowed_cpus,
            program=self.program,
            status=self.status,
            quiet_s=now_s - self.status.moved_s,
            pace=self._take_pace() if takes_pace else None,
            ended_s=None if self.ended_s is None else self.ended_s + clock_anchor_s,
            stood_down=self.stood_down,
        )
        if self.is_live and self.process:
            with contextlib.suppress(psutil.Error):
                memory = self.process.memory_info()
                report.private_bytes = memory.rss - memory.shared
                self._add_what_shows_from_outside(report, self.process, now_s)
        return report

    def _take_pace(self) -> Pace | None:
        rows = list(self._recent_steps)
        self._recent_steps.clear()
        if not rows:
            return None
        return Pace(
            steps=sum(map(_steps_in, rows)),
            step_s=statistics.median(row["step_s"] for row in rows),
            busy_s=statistics.median(row["step_s"] - (row.get("wait_s") or 0.0) for row in rows),
        )

    def _add_what_shows_from_outside(self, report: RankReport, process: psutil.Process, now_s: float) -> None:
        if report.quiet_s < _MEASURE_ACTIVITY_AFTER_S:
            self._meter = None
            return
        if self._meter is None:
            self._meter = ActivityMeter(lambda: with_workers(process))
        report.is_active = self._meter.has_worked()
        if now_s - self._heard_s < _UNRESPONSIVE_AFTER_S:
            # When a rank has waited this long for a batch, only the worker that is stuck still has anything to do.
            if self.status.phase == Kind.INPUT.value and now_s - self._busy_worker.heard_s < _UNRESPONSIVE_AFTER_S:
                report.status = dataclasses.replace(self.status, stack=self._busy_worker.stack + self.status.stack)
            return
        report.is_unresponsive = True
        report.is_stopped = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        look = self._look
        looked_s = look.taken_s if look else -math.inf
        if not self._is_looking and now_s - looked_s >= _LOOK_AGAIN_AFTER_S:
            self._is_looking = True
            threading.Thread(target=self._look_from_outside, daemon=True).start()
        report.stack_is_current = bool(look and look.stack is not None)
        if look and look.stack is not None:
            # The last status is from up to half a second before the rank stuck, and a pause may have ended since.
            is_pausing = look.stack.is_in_a_pause()
            report.status = dataclasses.replace(self.status, stack=look.stack.users_lines, is_pausing=is_pausing)

    def _look_from_outside(self) -> None:
        heard_s = self._heard_s
        try:
            stack = stack_of(self.pid, {site.file for site in self.status.stack})
            if heard_s == self._heard_s:
                self._look = _Look(time.monotonic(), stack)
        finally:
            self._is_looking = False


def _steps_in(row: Message) -> int:
    return (row.get("span_steps") or 1) * (row.get("sampled_from") or 1)


def location_of(site: Site) -> Location:
    return Location(file=site.file, line=site.line, function=site.function, text=without_secrets(site.text))
