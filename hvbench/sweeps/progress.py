"""A line for each run that ends, and between them the count with an ETA."""

from typing import Self

from hvbench import units
from hvbench.rundir.sweep import ENDED, PlannedRun, SweepDirectory
from hvbench.terminal import Progress, say

_LINE_EVERY_S = 60.0


class SweepProgress:
    def __init__(self, sweep: SweepDirectory, runs: list[PlannedRun]) -> None:
        self._sweep, self._total = sweep, len(runs)
        self.open = {run.id: run for run in runs if sweep.state(run).status not in ENDED}
        if done := self._total - len(self.open):
            say(f"{done:,} of {units.counted(self._total, 'run')} ended before, and will not be repeated.")
        self._progress = Progress("run", self._total, every_s=_LINE_EVERY_S)

    def __enter__(self) -> Self:
        self._progress.__enter__()
        self.show("")
        return self

    def __exit__(self, *exception: object) -> None:
        self._progress.__exit__(*exception)

    def show(self, detail: str, always_print: bool = False) -> None:
        self._progress.update(self._total - len(self.open), detail, always_print=always_print)

    def at(self, run: PlannedRun, step: str | None) -> None:
        self.show(f"now {run.label}: {step or 'starting'}")

    def look(self, run: PlannedRun) -> None:
        """Says so if it has ended."""
        if (state := self._sweep.state(run)).status not in ENDED:
            return
        del self.open[run.id]
        if state.status == "skipped":
            self._progress.leave_out_of_pace()
        self.show(
            f"{'diverged' if state.has_diverged else state.status}: {run.label}"
            + (f". {state.cause}" if state.cause else ""),
            always_print=True,
        )
