"""From the segments of each step to its row, its pauses, and the seconds of the user's lines."""

from __future__ import annotations

import math
import threading
import zlib
from collections import defaultdict, deque
from typing import Any, Mapping

from .messages import LOADER_PHASE, WARM_UP_STEPS, Site
from .phases import Phase, PhaseNamer, Piece
from .samples import Sample
from .segments import Kind, Work
from .step_timer import StepTimer
from .timeline import Stretch

ROWS_PER_DOUBLING = 4_096
"""Twice this many first steps all get a row. Each time that the steps have doubled, this many more rows are written."""
_MAX_UNSENT = 20_000
_MAX_UNBOOKED = 100
# Less than this is a loss or a counter, and shows nothing about where the gradients travel.
_LEAST_GRADIENT_BYTES = 1_000
_PAUSES = (Phase.EVALUATION, Phase.SAVING)
# The table has these as parts of `other_s`.
_PARTS_OF_OTHER = (Phase.USER_CODE, Phase.GC, Phase.COMPILE)


class Books:
    """Collects what the reporter sends.

    The training thread hands its steps in, and the reporter books several at a time. Right after a step, the
    processor's caches hold the model, and booking that one step alone would cost several times as much.
    """

    def __init__(self) -> None:
        self.namer = PhaseNamer()
        self.rows: deque[Mapping[str, Any]] = deque(maxlen=_MAX_UNSENT)
        self.pauses: deque[dict[str, Any]] = deque(maxlen=_MAX_UNSENT)
        self.lines: deque[tuple[str, Site, float]] = deque(maxlen=_MAX_UNSENT)
        self.longest_step_s = 0.0
        self.not_finite_from_step: int | None = None
        self.exchange_is_hidden = False
        """Whether gradients are known to travel where no hook can time the wait for them."""
        self._unbooked: deque[Stretch] = deque()
        self._booking = threading.Lock()
        self._timer: StepTimer | None = None
        self._steps_done = 0
        self._clock_s = 0.0
        self._cpu_clock_s = 0.0
        self._seconds: dict[Phase, float] = defaultdict(float)
        self._cpu_s: dict[Phase, float] = defaultdict(float)
        self._pause_starts_s: dict[Phase, float] = {}
        self._overlap_window_s = 0.0
        self._small_wait_s = 0.0
        self._buffer_wait_s = 0.0

    def open(self, rank: int, ranks: int) -> None:
        """Begins to write rows. Steps before this were not those of a rank."""
        self._steps_done = 0
        self._timer = StepTimer(
            now_s=lambda: self._clock_s,
            cpu_time_s=lambda: self._cpu_clock_s,
            write_row=self._keep_row,
            sample_hosts=lambda: None,
            rank=rank,
            ranks=ranks,
        )

    def hand_in(self, stretch: Stretch) -> None:
        """Takes a stretch from the training thread, which alone may read or free a tensor or a CUDA event."""
        if stretch.work is not None:
            stretch.work.losses = list(map(float, stretch.work.losses))
        self._unbooked.append(stretch)
        if stretch.is_on_a_gpu or len(self._unbooked) >= _MAX_UNBOOKED:
            self.catch_up()

    def catch_up(self) -> None:
        """Books what has been handed in, unless another thread is doing so."""
        if not self._booking.acquire(blocking=False):
            return
        try:
            for _ in range(len(self._unbooked)):
                self.book(self._unbooked.popleft())
        finally:
            self._booking.release()

    def book(self, stretch: Stretch) -> None:
        segments = stretch.segments[:-1]
        if self._steps_done == 0:
            if stretch.work is None:
                return
            segments = _without_start_up(segments)
            self._clock_s = segments[0].started_s
        for piece in self.namer.pieces(segments, ends_step=stretch.work is not None):
            self._add(piece)
        if stretch.work is not None:
            self.end_pauses()
            self._end_step(stretch.work)

    def end_pauses(self) -> None:
        for phase in _PAUSES:
            duration_s = self._seconds.pop(phase, 0.0)
            if duration_s and self._steps_done:
                started_s = self._pause_starts_s[phase]
                self.pauses.append(
                    {"phase": phase.value, "time_s": started_s, "step": self._steps_done, "duration_s": duration_s}
                )
            self._clock_s += duration_s
        self._pause_starts_s.clear()

    def _add(self, piece: Piece) -> None:
        segment = piece.segment
        seconds = piece.share * segment.seconds
        self._seconds[piece.phase] += seconds
        self._cpu_s[piece.phase] += piece.share * segment.cpu_s
        if piece.phase in _PAUSES:
            self._pause_starts_s.setdefault(piece.phase, segment.started_s)
        if segment.kind is Kind.OVERLAP:
            self._overlap_window_s += seconds
        if segment.is_small_wait and piece.phase is Phase.WAIT:
            self._small_wait_s += seconds
        if segment.is_buffer_wait and piece.phase is Phase.WAIT:
            self._buffer_wait_s += seconds
        if self._steps_done < WARM_UP_STEPS:
            return
        # The sampler tends to get its turn just when the training thread pauses, so a short piece gets too many.
        sampled_s = sum(sample.seconds for sample in piece.samples)
        for sample in piece.samples:
            if sample.site is not None:
                at_line_s = sample.seconds * min(1.0, seconds / max(sampled_s, 1e-9))
                self.lines.append((_phase_of_line(piece, sample), sample.site, at_line_s))

    def _end_step(self, work: Work) -> None:
        if not all(map(math.isfinite, work.losses)):
            if self.not_finite_from_step is None:
                self.not_finite_from_step = self._steps_done
        elif work.losses:
            self.not_finite_from_step = None
        if self._timer is not None:
            self._write_row(self._timer, work)
            if self._steps_done >= WARM_UP_STEPS:
                self.longest_step_s = max(self.longest_step_s, self._timer.step_s)
        self._steps_done += work.steps
        self._seconds.clear()
        self._cpu_s.clear()
        self._overlap_window_s = 0.0
        self._small_wait_s = 0.0
        self._buffer_wait_s = 0.0

    def _write_row(self, timer: StepTimer, work: Work) -> None:
        """Replays the step's phases, one after another, on the timer's clock."""
        timer.skip_pause()
        timer.begin()
        self._lap(timer, "other_s", *_PARTS_OF_OTHER)
        self._lap(timer, "input_s", Phase.INPUT)
        if self.exchange_is_hidden:
            timer.lose_sight_of_exchange()
        has_exchanged = work.exchanged_bytes is None or work.exchanged_bytes >= _LEAST_GRADIENT_BYTES
        if timer.sees_exchange or (has_exchanged and not self.exchange_is_hidden):
            self._lap(timer, "compute_s", Phase.COMPUTE)
            self._lap(timer, "wait_s", Phase.WAIT)
        else:
            self._lap(timer, "compute_s", Phase.COMPUTE, Phase.WAIT)
        self._lap(timer, "update_s", Phase.UPDATE)

        totals = {f"{phase.value}_s": self._seconds[phase] for phase in _PARTS_OF_OTHER}
        figures: dict[str, float | None] = {
            **totals,
            "input_cpu_s": self._cpu_s[Phase.INPUT],
            "overlap_window_s": self._overlap_window_s or None,
            "exchanged_bytes": work.exchanged_bytes,
            "small_collectives": work.small_collectives or None,
            "small_wait_s": self._small_wait_s or None,
            "buffer_wait_s": self._buffer_wait_s or None,
            "loader_starts": work.loader_starts or None,
            "examples": work.examples,
            "input_values": work.input_values,
        }
        if work.steps > 1:
            means = {name: total / work.steps for name, total in figures.items() if total is not None}
            timer.end(span_steps=work.steps, **means)
        else:
            timer.end(passes=work.passes, exchanges=work.exchanges or None, **figures)

    def _lap(self, timer: StepTimer, column: str, *phases: Phase) -> None:
        for phase in phases:
            self._clock_s += self._seconds[phase]
            self._cpu_clock_s += self._cpu_s[phase]
        timer.lap(column)

    def _keep_row(self, row: Mapping[str, Any]) -> None:
        number = row["step"] // (row.get("span_steps") or 1)
        one_in = rows_in_sample(number)
        if one_in == 1:
            self.rows.append(row)
        elif is_sampled(number):
            self.rows.append({**row, "sampled_from": one_in})


def _phase_of_line(piece: Piece, sample: Sample) -> str:
    if piece.phase is Phase.INPUT and sample.is_of_a_loader:
        return LOADER_PHASE
    if piece.phase is Phase.WAIT and piece.segment.is_small_wait:
        return "small_wait"
    return piece.phase.value


def rows_in_sample(number: int) -> int:
    """Of how many neighbouring steps one is written, around the step with this number."""
    return 1 << max(0, (number // ROWS_PER_DOUBLING).bit_length() - 1)


def is_sampled(number: int) -> bool:
    """All ranks choose the same step. A fixed choice would always, or never, meet what happens every eighth step."""
    block, offset = divmod(number, rows_in_sample(number))
    scrambled = zlib.crc32(str(block).encode()) >> 8
    return offset == scrambled % rows_in_sample(number)


def _without_start_up(segments: list[Any]) -> list[Any]:
    """The first step begins with its first batch or pass."""
    for number, segment in enumerate(segments):
        if segment.kind in (Kind.INPUT, Kind.FORWARD, Kind.BACKWARD, Kind.PASS):
            return segments[number:]
    return segments[-1:]
