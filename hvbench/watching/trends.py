"""Alerts that come of watching a figure over time: the pace of the steps, and the room left in memory and on disks."""

import itertools
import math
import statistics
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from hvbench.watching.protocol import Pace, Room

_WINDOW_STEPS = 8
_WINDOW_S = 2.0
_NORMAL_WINDOWS = 300


class _Rule(NamedTuple):
    slower_by: float
    windows: int
    normal_windows: int


# A steep drop shows within seconds. A slight one must last a minute, to be told from noise.
_RULES = (_Rule(slower_by=1.8, windows=3, normal_windows=1), _Rule(slower_by=1.3, windows=30, normal_windows=30))
_RECOVERED_BELOW = 1.2
_RECOVERY_WINDOWS = 3


class _Window(NamedTuple):
    step_s: float
    busy_s: dict[int, float]


@dataclass(frozen=True)
class Slowdown:
    step_s: float
    normal_step_s: float
    ranks: list[int]
    """Those whose own work has grown. It is empty if that of all or of none has."""


class PaceWatch:
    """Compares the latest steps with those before, in windows of at least eight steps and two seconds."""

    def __init__(self) -> None:
        self.slowdown: Slowdown | None = None
        self._paces: dict[int, list[Pace]] = {}
        self._normal: deque[_Window] = deque(maxlen=_NORMAL_WINDOWS)
        self._latest: deque[_Window] = deque(maxlen=max(rule.windows for rule in _RULES))
        self._windows = 0

    def add(self, rank: int, pace: Pace, is_chief: bool) -> None:
        paces = self._paces.setdefault(rank, [])
        paces.append(pace)
        del paces[:-_NORMAL_WINDOWS]
        is_full = sum(pace.steps for pace in paces) >= _WINDOW_STEPS
        if is_chief and is_full and sum(pace.steps * pace.step_s for pace in paces) >= _WINDOW_S:
            busy_s = {number: statistics.median(pace.busy_s for pace in kept) for number, kept in self._paces.items()}
            self._add_window(_Window(statistics.median(pace.step_s for pace in paces), busy_s))
            self._paces = {}

    def _add_window(self, window: _Window) -> None:
        self._latest.append(window)
        if self.slowdown:
            recent = list(self._latest)[-_RECOVERY_WINDOWS:]
            if max(window.step_s for window in recent) < _RECOVERED_BELOW * self.slowdown.normal_step_s:
                self.slowdown = None
            return
        self._normal.append(window)
        for rule in _RULES:
            windows = list(self._normal)
            before = windows[: -rule.windows]
            recent = windows[-rule.windows :]
            if len(before) < rule.normal_windows:
                continue
            normal_step_s = statistics.median(window.step_s for window in before)
            if min(window.step_s for window in recent) >= rule.slower_by * normal_step_s:
                step_s = statistics.median(window.step_s for window in recent)
                self.slowdown = Slowdown(step_s, normal_step_s, _slowed_ranks(before, recent, step_s - normal_step_s))
                self._normal = deque(before, maxlen=_NORMAL_WINDOWS)
                return


def _slowed_ranks(before: list[_Window], recent: list[_Window], lost_s: float) -> list[int]:
    def busy_s(windows: list[_Window], rank: int) -> float:
        known = [window.busy_s[rank] for window in windows if rank in window.busy_s]
        return statistics.median(known) if known else math.nan

    ranks = sorted({rank for window in recent for rank in window.busy_s})
    slowed = [rank for rank in ranks if busy_s(recent, rank) - busy_s(before, rank) >= lost_s / 2]
    return slowed if len(slowed) < len(ranks) else []


@dataclass(frozen=True)
class Shortage:
    room: Room
    seconds_left: float | None
    """Until the room is used up at the present rate. None if it is nearly gone already."""


class RoomLimits(NamedTuple):
    low_share: float
    low_bytes: float
    """The room is nearly gone when it is below both of these."""
    horizon_s: float
    """Steady growth that would use up the room within this time counts too."""


MEMORY = RoomLimits(low_share=0.05, low_bytes=4e9, horizon_s=3600.0)
DISK = RoomLimits(low_share=0.05, low_bytes=2e9, horizon_s=900.0)
_READING_EVERY_S = 3.0
_RISING_READINGS = 6


class RoomWatch:
    """Tells when some room is nearly gone, or is being used up so steadily that it soon will be."""

    def __init__(self, limits: RoomLimits) -> None:
        self._limits = limits
        self._readings: deque[tuple[float, float]] = deque(maxlen=_RISING_READINGS)

    def shortage(self, now_s: float, room: Room, used_bytes: float | None) -> Shortage | None:
        """`used_bytes` is the figure whose growth counts, or None while growth is to be expected."""
        if used_bytes is None:
            self._readings.clear()
        elif not self._readings or now_s - self._readings[-1][0] >= _READING_EVERY_S:
            self._readings.append((now_s, used_bytes))
        if room.free_bytes < min(self._limits.low_share * room.total_bytes, self._limits.low_bytes):
            return Shortage(room, None)
        if len(self._readings) < _RISING_READINGS:
            return None
        pairs = itertools.pairwise(self._readings)
        rates = [(later_bytes - bytes_) / (later_s - time_s) for (time_s, bytes_), (later_s, later_bytes) in pairs]
        if min(rates) * self._limits.horizon_s <= room.free_bytes:
            return None
        return Shortage(room, room.free_bytes / statistics.mean(rates))
