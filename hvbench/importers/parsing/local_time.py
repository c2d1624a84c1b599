"""Local times as seconds that run steadily, past midnight and through a change to or from summer time."""

import time

import numpy as np

from hvbench import units
from hvbench.importers.parsing.values import DAY_S, seconds_of_day

_HOUR_S = 3600
# Every country that changes its clocks does so on the hour, between midnight and this hour.
_LATEST_HOUR_OF_CHANGE = 4
# Summer time begins in these months, north and south of the equator. In others, a missing hour is a pause.
_MONTHS_OF_SPRING = (3, 4, 9, 10, 11)
_SAR_INTERVAL_S = 600
_HICCUP_S = 60


class DayClock:
    """Turns times of day into seconds that go on rising past midnight."""

    def __init__(self, midnight_s: float = 0.0) -> None:
        self._midnight_s = midnight_s
        self._last_s = 0

    def __call__(self, text: str) -> float:
        now_s = seconds_of_day(text)
        if now_s < self._last_s - DAY_S / 2:
            self._midnight_s += DAY_S
        self._last_s = now_s
        return self._midnight_s + now_s


class SteadyClock:
    """Takes the hour of a clock change out of one sampler's local times, which must come in the order of sampling."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._shift_s = 0
        self._last_s: float | None = None
        self._period_s: float | None = None

    def __call__(self, local_s: float) -> float:
        if self._last_s is not None and local_s != self._last_s:
            change_s = self._change_s(self._last_s, local_s)
            if change_s:
                self._shift_s -= change_s
                direction = "forward" if change_s > 0 else "back"
                self.notes.append(f"Its local clock went {direction} by an hour. The times after that are corrected.")
            elif local_s > self._last_s:
                self._period_s = local_s - self._last_s
            elif not self.notes and self._last_s - local_s > _HICCUP_S and self._period_s:
                self.notes.append(
                    f"Its times go back by {units.duration(self._last_s - local_s)}. The samples are read at the "
                    "times that they give; if the clock was set, the wall time and energy are too low."
                )
        self._last_s = local_s
        return local_s + self._shift_s

    def runs_steadily(self, local_s: np.ndarray) -> bool:
        """Whether these next times never go back or leap an hour, so that the clock cannot have been set among them."""
        if self._last_s is None:
            return False
        gaps_s = np.diff(local_s, prepend=self._last_s)
        return bool(((gaps_s >= 0) & (gaps_s <= _HOUR_S)).all())

    def run_through(self, local_s: np.ndarray) -> np.ndarray:
        """Does what a call for each time would do, for times that run steadily."""
        assert self._last_s is not None
        gaps_s = np.diff(local_s, prepend=self._last_s)
        if gaps_s.any():
            self._period_s = float(gaps_s[gaps_s > 0][-1])
        self._last_s = float(local_s[-1])
        return local_s + self._shift_s

    def starts_again_at(self, local_s: float) -> bool:
        """Whether this time is so far back that it must belong to another capture."""
        if self._last_s is None or self._period_s is None or self._change_s(self._last_s, local_s):
            return False
        return local_s < self._last_s - self._period_s / 2

    def _change_s(self, last_s: float, local_s: float) -> int:
        """The seconds by which the clock was set between two samples: an hour forward, an hour back, or 0."""
        if local_s > last_s and (local_s - last_s <= _HOUR_S or self._period_s is None or not _may_be_spring(local_s)):
            return 0
        change_s = _HOUR_S if local_s > last_s else -_HOUR_S
        passed_s = local_s - change_s - last_s
        period_s = self._period_s or _SAR_INTERVAL_S
        if not period_s / 2 <= passed_s <= max(2 * period_s, _HICCUP_S):
            return 0
        to_full_hour_s = -last_s % _HOUR_S
        hour = (last_s + to_full_hour_s) % DAY_S / _HOUR_S
        if to_full_hour_s <= passed_s and round(hour) <= _LATEST_HOUR_OF_CHANGE:
            return change_s
        return 0


def _may_be_spring(local_s: float) -> bool:
    date = time.gmtime(local_s)
    has_no_date = date.tm_year == 1970
    return has_no_date or date.tm_mon in _MONTHS_OF_SPRING
