"""Timing the phases of one step."""

import time
from collections.abc import Callable

# A phase that took long on little CPU time was waiting for something.
_CPU_COLUMNS = {"compute_s": "compute_cpu_s", "wait_s": "wait_cpu_s", "update_s": "update_cpu_s"}


class Stopwatch:
    def __init__(
        self, now_s: Callable[[], float], started_s: float, on_lap: Callable[[str], None] | None = None
    ) -> None:
        self._on_lap = on_lap
        self._now_s, self._lapped_s, self._lapped_cpu_s = now_s, started_s, time.process_time()
        self.row = {"time_s": started_s}

    def lap(self, phase: str) -> float:
        """Adds the time since the last lap to `phase`."""
        now_s, cpu_s = self._now_s(), time.process_time()
        self.row |= {phase: self.row.get(phase, 0.0) + now_s - self._lapped_s, "step_s": now_s - self.row["time_s"]}
        if column := _CPU_COLUMNS.get(phase):
            self.row[column] = self.row.get(column, 0.0) + cpu_s - self._lapped_cpu_s
        self._lapped_s, self._lapped_cpu_s = now_s, cpu_s
        if self._on_lap:
            self._on_lap(phase)
        return now_s

    def skip_pause(self) -> None:
        """Leaves the time since the last lap out of the step, which then counts as having begun that much later."""
        now_s = self._now_s()
        self.row["time_s"] += now_s - self._lapped_s
        self._lapped_s = now_s
        self._lapped_cpu_s = time.process_time()
