"""A sweep's progress on the screen: a line for each run that ends, and between them the count with an ETA."""

from typing import Self

from hvbench import units
from hvbench.rundir.sweep import ENDED, PlannedRun, SweepDirectory
from hvbench.terminal import Progress, say

_LINE_EVERY_S = 60.0


class SweepProgress:
    def __init__(self, sweep: SweepDirectory, runs: list[PlannedRun]) -> None:
        self._sweep = sweep
        self._total = len(runs)
        self._open_runs = {run.id: run for run in runs if sweep.state(run).status not in ENDED}
        if self._ended:
            say(f"{self._ended:,} of {units.counted(self._total, 'run')} ended before, and will not be repeated.")
        self._progress = Progress("run", self._total, every_s=_LINE_EVERY_S)

    def __enter__(self) -> Self:
        self._progress.__enter__()
        self.show("")
        return self

    def __exit__(self, *exception: object) -> None:
        self._progress.__exit__(*exception)

    @property
    def _ended(self) -> int:
        return self._total - len(self._open_runs)

    def show(self, detail: str, always_print: bool = False) -> None:
        self._progress.update(self._ended, detail, always_print=always_print)

    def show_running(self, run: PlannedRun, step: str | None) -> None:
        """Shows which run is going on, with its step if the run directory has one."""
        self.show(f"now {run.label}: {step}" if step else f"now {run.label}")

    def announce_all_that_ended(self) -> None:
        for run in list(self._open_runs.values()):
            self.announce_if_ended(run)

    def announce_if_ended(self, run: PlannedRun) -> None:
        state = self._sweep.state(run)
        if state.status not in ENDED:
            return
        del self._open_runs[run.id]
        if state.status == "skipped":
            self._progress.leave_out_of_pace()
        ending = "diverged" if state.has_diverged else state.status
        line = f"{ending}: {run.label}"
        if state.cause:
            line += f". {state.cause}"
        self.show(line, always_print=True)
