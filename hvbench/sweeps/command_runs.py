"""A run of a user's command: when it has trained enough, whether it is the job that its point asks for, and its end."""

import math
import time
from collections import Counter
from dataclasses import dataclass

from hvbench import units
from hvbench.errors import UserError
from hvbench.launch import placeholders
from hvbench.launch.ssh import START_TIMEOUT_S
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import Launch, read_launches
from hvbench.rundir.sweep import Point, PointCommand, RunStatus
from hvbench.sweeps.run_records import RunRecords

# A program may take a step or two before it joins the other ranks, as to find its largest batch.
_TRAINING_STEPS = 5
_LOOK_EVERY_S = 1.0
# A host writes its steps at once, and reports the facts of its ranks a moment later.
_FACTS_ARRIVE_S = 3.0
# Reading takes CPU time on a host whose speed is being measured.
_LONGEST_BETWEEN_LOOKS_S = 15.0
_WHAT_THE_PROBE_SEES = (
    "The probe finds those of PyTorch and TensorFlow, unless Python is started with -I, -E or -S, in a container, or "
    "with a PYTHONPATH that leaves out the one it was given."
)
_STARTS = {"per_rank": "once for each rank", "per_host": "once on each host", "once": "once"}


@dataclass(frozen=True)
class Ending:
    status: RunStatus
    cause: str | None = None


@dataclass(frozen=True)
class _Sighting:
    time_s: float
    steps: int


def steps_to_stop_after(point: Point) -> int | None:
    """The steps after which the sweep stops the point's command. A program that is told its steps ends by itself."""
    if point.command is None or "steps" in placeholders.names_in(point.command.text):
        return None
    return point.command.steps_on(point.ranks)


class CommandWatch:
    """Follows the records of one run of a command."""

    def __init__(self, point: Point, command: PointCommand, records: RunRecords, stall_s: float) -> None:
        self._point = point
        self._records = records
        self._duration_s = command.duration_s
        self._most_steps = steps_to_stop_after(point)
        self._patience_s = max(stall_s, START_TIMEOUT_S)
        self._first: _Sighting | None = None
        self._latest = _Sighting(time.monotonic(), steps=0)
        self._next_look_s = 0.0
        self._is_checked = False
        self._has_enough = False
        self._problem: str | None = None

    @property
    def _has_limit(self) -> bool:
        return self._most_steps is not None or self._duration_s is not None

    def should_stop(self) -> bool:
        """Whether the run has trained enough, or is of no use. It is cheap enough to ask at any time."""
        now_s = time.monotonic()
        if now_s >= self._next_look_s and (self._has_limit or not self._is_checked):
            self._look(now_s)
        return self._has_enough or self._problem is not None

    def _look(self, now_s: float) -> None:
        self._next_look_s = now_s + _LOOK_EVERY_S
        steps = self._records.steps_of_slowest_rank()
        if steps > self._latest.steps:
            self._latest = _Sighting(now_s, steps)
            self._first = self._first or self._latest
        elif self._has_limit and now_s - self._latest.time_s > self._patience_s:
            self._problem = (
                f"No step was recorded for {units.duration(self._patience_s)}, so the sweep would not know when to "
                f"stop the program. {_WHAT_THE_PROBE_SEES} If the program may take that long, raise stall_s."
            )
        if self._first is None or steps < _TRAINING_STEPS:
            return
        if not self._is_checked and now_s - self._first.time_s >= _FACTS_ARRIVE_S:
            self._is_checked = True
            self._problem = self._problem or why_not_the_points_job(self._point, self._records.folder)
        left_s = self._time_left_s(self._first, now_s)
        self._has_enough = left_s <= 0
        if self._is_checked and steps > self._first.steps:  # Only then is the pace known.
            self._next_look_s = now_s + min(max(left_s / 2, _LOOK_EVERY_S), _LONGEST_BETWEEN_LOOKS_S)

    def _time_left_s(self, first: _Sighting, now_s: float) -> float:
        """About how long it is until the first limit is reached."""
        left_s = math.inf
        if self._duration_s is not None:
            left_s = first.time_s + self._duration_s - now_s
        if self._most_steps is not None:
            steps_left = self._most_steps - self._latest.steps
            if steps_left <= 0:
                return 0.0
            steps_seen = max(self._latest.steps - first.steps, 1)
            step_s = max(self._latest.time_s - first.time_s, _LOOK_EVERY_S) / steps_seen
            left_s = min(left_s, steps_left * step_s)
        return left_s

    def ending(self, *, is_sweep_stopping: bool, why_hung: str | None, failure_in_log: str) -> Ending:
        """How the run has ended, once its job has."""
        launch = self._records.launch()
        status = launch.status if launch else None
        fault = launch.fault if launch else None
        if self._problem:
            return Ending("failed", self._problem)
        if status == "complete" or (status == "stopped" and self._has_enough):
            problem = why_not_the_points_job(self._point, self._records.folder)
            return Ending("failed", problem) if problem else Ending("complete")
        if is_sweep_stopping:
            return Ending("interrupted")
        if launch and fault and any(alert.kind == "hang" for alert in launch.alerts):
            return Ending("hung", fault.message)
        if why_hung:
            return Ending("hung", why_hung)
        if status == "stopped":
            return Ending("interrupted")
        return Ending("failed", fault.message if fault else failure_in_log)


def why_not_the_points_job(point: Point, folder: RunDirectory) -> str | None:
    """How the job that the probe saw differs from the one that the point asks for, or None if it does not."""
    assert point.command
    try:
        launches = list(read_launches(folder).values())
    except UserError as error:
        return str(error)
    launch = launches[-1]
    if not launch.ranks or _steps_of(launch) == 0:
        return f"No steps were seen. {_WHAT_THE_PROBE_SEES}"
    trainings = 1 + sum((_steps_of(earlier) or 0) >= _TRAINING_STEPS for earlier in launches[:-1])
    started = f"The command was started {_STARTS[point.command.start]}."
    if point.command.start == "per_rank":
        advice = f'{started} If it starts ranks itself, give it {{ranks}} and set start = "once".'
    else:
        advice = f"{started} It must take its size from {{ranks}}, {{hosts}} or {{ranks_per_host}}."

    if len(launch.ranks) != point.ranks:
        seen = units.counted(len(launch.ranks), "rank")
        return f"The probe saw a job of {seen}, and the point has {point.ranks}. {advice}"
    if trainings > 1 or launch.stray_processes:
        return f"The probe saw several jobs train, at once or in turn, and a point is one job. {advice}"
    if any(rank.pid is None for rank in launch.ranks):
        return " ".join(["The probe did not see all ranks.", *launch.notes])
    if point.ranks > 1 and launch.collectives is None:
        return (
            f"The {point.ranks} processes never joined each other, so each trained alone. The program must call "
            "torch.distributed.init_process_group() or hvd.init()."
        )
    ranks_on_hosts = list(Counter(rank.host for rank in launch.ranks).values())
    if sorted(ranks_on_hosts) != sorted(point.slots):
        return f"The hosts had {_sum_of(ranks_on_hosts)} ranks, and the point has {_sum_of(point.slots)}. {advice}"
    if point.device == "gpu" and any(rank.device == "cpu" for rank in launch.ranks):
        return "The point's device is gpu, but the program trained on CPUs."
    return None


def _steps_of(launch: Launch) -> int | None:
    """The launch's steps, or None while it runs."""
    return None if launch.end_step is None else launch.end_step - launch.start_step


def _sum_of(counts: list[int]) -> str:
    return " + ".join(map(str, counts))
