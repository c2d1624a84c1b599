"""Times the phases of a rank's steps, writes a row for each step, and shows other threads what the rank is doing."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping

# What a rank is doing, in the words of a fault's message.
STARTING = "start-up"
WAITING = "the gradient exchange"
RECORDING = "recording"
EVALUATING = "evaluation"
SAVING = "saving"

# Analysis may leave out this many first steps, and needs a sample of the host where those end.
SAMPLED_FIRST_STEPS = 10

# When a lap is booked to a column, the step enters the next phase. These are that phase's words in a fault's message.
_PHASE_AFTER_LAP = {"other_s": "input", "input_s": "compute", "compute_s": WAITING, "wait_s": "the update"}
# A phase that took long on little CPU time was waiting for something.
_CPU_COLUMNS = {"compute_s": "compute_cpu_s", "wait_s": "wait_cpu_s", "update_s": "update_cpu_s"}
# An exchange that is not timed may hide in any of these.
_NEED_THE_EXCHANGE = ("compute_s", "compute_cpu_s", "update_s", "update_cpu_s", "exchanged_bytes")


class StepTimer:
    """Books each stretch of a step to a phase:

        timer.begin()
        batch = next(batches)
        timer.lap("input_s")
        loss = train_on(batch)
        timer.lap("compute_s")
        timer.end(loss=loss)

    A step begins where the one before it ended, so the phases add up to the wall clock.

    A phase that has never been lapped is unknown, and its cell stays empty. Once it has been lapped, it is 0 in a
    step that lacks it. On several ranks, compute and update are unknown too until `wait_s` has been lapped.

    Any thread may read `step`, `phase` and `longest_step_s`.
    """

    def __init__(
        self,
        *,
        now_s: Callable[[], float],
        write_row: Callable[[Mapping[str, float | None]], None],
        sample_hosts: Callable[[], None],
        rank: int,
        ranks: int,
        first_step: int = 0,
        cpu_time_s: Callable[[], float] = time.process_time,
    ) -> None:
        self._now_s = now_s
        self._cpu_time_s = cpu_time_s
        self._write_row = write_row
        self._sample_hosts = sample_hosts
        self._rank = rank
        self._ranks = ranks
        self._first_step = first_step

        self.step = first_step
        """The number of the step that was begun last."""
        self.phase = STARTING
        """What the rank is doing. Laps set it during a step, and the loop may set it between steps."""
        self.longest_step_s = 0.0
        self.steps_done = first_step
        self.is_in_step = False
        self.step_s = 0.0
        """The length of the step that was begun last, up to its last lap."""
        self.lapped_s = now_s()
        """The time of the last lap, or of the end of a pause."""
        self.lapped_cpu_s = self._cpu_time_s()

        self._started_s = self.lapped_s
        self._known_phases = {"wait_s"} if ranks == 1 else set()  # One rank waits for nobody.
        self._seconds: dict[str, float] = {}

    @property
    def sees_exchange(self) -> bool:
        """False while the ranks may be exchanging gradients somewhere that is not timed."""
        return "wait_s" in self._known_phases

    def lose_sight_of_exchange(self) -> None:
        """The wait is unknown again until it is lapped, as when the exchange has moved into a CUDA graph."""
        if self._ranks > 1:
            self._known_phases.discard("wait_s")
            self._seconds.pop("wait_s", None)

    def seconds_in(self, phase: str) -> float:
        """The time that the current step has booked to `phase` so far."""
        return self._seconds.get(phase, 0.0)

    def begin(self) -> None:
        """Begins a step. One that was begun and not ended is dropped."""
        self.step = self.steps_done
        self.is_in_step = True
        self.step_s = 0.0
        self._started_s = self.lapped_s
        self._seconds = dict.fromkeys(self._known_phases, 0.0)

    def lap(self, phase: str) -> None:
        """Books the time since the last lap to `phase`, a column such as `input_s`. Outside a step it does nothing."""
        if not self.is_in_step:
            return
        now_s = self._now_s()
        cpu_s = self._cpu_time_s()
        self._seconds[phase] = self.seconds_in(phase) + now_s - self.lapped_s
        cpu_column = _CPU_COLUMNS.get(phase)
        if cpu_column:
            self._seconds[cpu_column] = self.seconds_in(cpu_column) + cpu_s - self.lapped_cpu_s
        self._known_phases.add(phase)
        self.step_s = now_s - self._started_s
        self.lapped_s = now_s
        self.lapped_cpu_s = cpu_s
        self.phase = _PHASE_AFTER_LAP.get(phase, RECORDING)

    @contextlib.contextmanager
    def exchanging(self, after: str) -> Iterator[None]:
        """Books the block as a wait for the other ranks, and the time before it to the phase `after`."""
        self.lap(after)
        self.phase = WAITING
        yield
        self.lap("wait_s")

    def skip_pause(self) -> None:
        """Keeps the time since the last lap out of the steps, as after an evaluation.

        A step that is under way then counts as having begun that much later.
        """
        now_s = self._now_s()
        self._started_s += now_s - self.lapped_s
        self.lapped_s = now_s
        self.lapped_cpu_s = self._cpu_time_s()

    def end(self, **figures: float | None) -> None:
        """Ends the step at its last lap, and writes its row with `figures` as further columns.

        If the figure `span_steps` says that several steps were timed as one, the row holds their mean times.
        """
        span_steps = int(figures.get("span_steps") or 1)
        self.is_in_step = False
        self.steps_done += span_steps
        self.longest_step_s = max(self.longest_step_s, self.step_s)

        row: dict[str, float | None] = {column: total_s / span_steps for column, total_s in self._seconds.items()}
        row.update(time_s=self._started_s, step=self.steps_done - 1, rank=self._rank, step_s=self.step_s / span_steps)
        row.update(figures)
        if not self.sees_exchange:
            row.update(dict.fromkeys(_NEED_THE_EXCHANGE))
        self._write_row(row)
        if self.steps_done - self._first_step <= SAMPLED_FIRST_STEPS:
            self._sample_hosts()
