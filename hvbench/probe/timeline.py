"""Cuts the training thread's time into segments as the hooks fire, and hands them on step by step."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from typing import Callable, NamedTuple

from . import sites
from .gpu_clock import CudaClock
from .messages import Site
from .samples import Sample
from .segments import Kind, Segment, Work
from .thread_frames import outwards

# Whatever happens inside these belongs to them.
_OPAQUE = (Kind.EVALUATION, Kind.SAVING, Kind.COMPILING, Kind.INPUT)
# No sample can be taken in a collection, and while compiling the call matters more than the code that is compiled.
BLAMED_ON_THE_CALLER = (Kind.COLLECTING, Kind.COMPILING)
# A long evaluation is handed on in parts.
_MAX_SEGMENTS = 2_000
_SMALL_COLLECTIVE_BYTES = 16_000
_AROUND_SMALL_COLLECTIVES = (Kind.GAP, Kind.FORWARD)


class Stretch(NamedTuple):
    """Consecutive segments, of which the last only marks the end."""

    segments: list[Segment]
    work: Work | None
    """None unless the stretch ends a step."""
    is_on_a_gpu: bool = False


class Timeline:
    """Only the training thread changes it, or a thread for which that one is waiting. Any thread may read it."""

    def __init__(self, book: Callable[[Stretch], None]) -> None:
        self._book = book
        self.thread_id = threading.get_ident()
        self.gpu_clock: CudaClock | None = None
        self.calls: list[Kind] = []
        """The hooked calls that are under way, the outermost first."""
        self.current = Segment(Kind.GAP, time.monotonic(), time.process_time())
        self.work = Work()
        self.steps_done = 0
        self.moved_s = self.current.started_s
        self.stack_of_a_step: list[Site] = []
        self.has_failed_waiting = False
        self.is_changing = False
        """Keeps the garbage collector's callback, which may run at any allocation, from meddling."""
        self._is_in_small_collective = False
        self._ended: list[Segment] = []
        self._unread: deque[Stretch] = deque()

    @property
    def innermost(self) -> Kind:
        calls = self.calls[-1:]
        return calls[0] if calls else Kind.GAP

    def enter(self, kind: Kind) -> None:
        self.calls.append(kind)
        self._move_on(is_progress=kind is not Kind.COLLECTING)

    def leave(self, has_failed: bool = False) -> None:
        kind = self.calls.pop()
        if has_failed:
            self.current.has_failed = True
            self.has_failed_waiting |= kind is Kind.WAIT
        self._move_on(is_progress=kind is not Kind.COLLECTING)

    def switch(self, kind: Kind) -> None:
        """The innermost call goes on as another kind, as a backward pass does when it begins to wait."""
        self.calls[-1] = kind
        self._move_on(is_progress=True)

    def note_collective(self, size_bytes: float | None) -> None:
        """Call it before the wait. It tells the loop's own small collectives from those of gradients and weights."""
        is_small = size_bytes is not None and size_bytes <= _SMALL_COLLECTIVE_BYTES
        self._is_in_small_collective = is_small and self.innermost in _AROUND_SMALL_COLLECTIVES
        self.work.small_collectives += self._is_in_small_collective

    def end_step(self, steps: int = 1) -> None:
        self.is_changing = True
        self.work.steps = steps
        self.steps_done += steps
        self.has_failed_waiting = False
        self.stack_of_a_step = sites.users_stack(outwards(sys._getframe()))
        self._hand_on(self.work)
        self.work = Work()
        self.is_changing = False

    def finish(self) -> None:
        """Hands on what followed the last step, such as a last save."""
        self.is_changing = True
        # An event would not have happened yet when it is read, and there is no later chance.
        self._cut(self.current.kind, has_event=False)
        self._hand_on(None)

    def _move_on(self, is_progress: bool) -> None:
        self.is_changing = True
        kind = self._kind_to_book()
        if kind is not self.current.kind:
            self._cut(kind)
            if len(self._ended) >= _MAX_SEGMENTS:
                self._hand_on(None)
        if is_progress:
            self.moved_s = time.monotonic()
        self.is_changing = False

    def _kind_to_book(self) -> Kind:
        innermost = self.innermost
        for kind in self.calls:
            if kind in _OPAQUE:
                is_garbage_of_input = kind is Kind.INPUT and innermost is Kind.COLLECTING
                return innermost if is_garbage_of_input else kind
        return innermost

    def _cut(self, kind: Kind, has_event: bool = True) -> None:
        ended = self.current
        # The host's time comes first, because the GPU's clock relies on no event being earlier than that.
        self.current = Segment(kind, time.monotonic(), time.process_time())
        if self.gpu_clock and has_event:
            self.current.event = self.gpu_clock.record()
        self._ended.append(ended)
        if kind is Kind.WAIT:
            self.current.is_small_wait = self._is_in_small_collective
        elif kind not in (*_AROUND_SMALL_COLLECTIVES, Kind.COLLECTING):
            self._is_in_small_collective = False
        if ended.kind in BLAMED_ON_THE_CALLER:
            now_s = self.current.started_s
            ended.add(Sample(now_s, now_s - ended.started_s, sites.innermost_site(outwards(sys._getframe()))))

    def _hand_on(self, work: Work | None) -> None:
        """Books the stretches that the GPU has got through. The others stay for a later step, so nothing waits."""
        if not self._ended:
            self._cut(self.current.kind)
        self._unread.append(Stretch([*self._ended, self.current], work, is_on_a_gpu=self.gpu_clock is not None))
        self._ended = []
        while self._unread:
            segments = self._unread[0].segments
            if self.gpu_clock and not self.gpu_clock.has_reached(segments):
                return
            self._measure(segments)
            self._book(self._unread.popleft())

    def _measure(self, segments: list[Segment]) -> None:
        times_s = self.gpu_clock.times_s(segments) if self.gpu_clock else [segment.started_s for segment in segments]
        for number, segment in enumerate(segments[:-1]):
            following = segments[number + 1]
            segment.seconds = times_s[number + 1] - times_s[number]
            segment.cpu_s = following.started_cpu_s - segment.started_cpu_s
            if self.gpu_clock and segment.seconds:
                _set_hosts_part_apart(segment, gpu_started_s=times_s[number], host_ended_s=following.started_s)
            elif self.gpu_clock:
                segment.samples = []


def _set_hosts_part_apart(segment: Segment, gpu_started_s: float, host_ended_s: float) -> None:
    """The host's code can have held the GPU up only from when the GPU got to a segment until the host left it."""
    hosts_s = max(0.0, host_ended_s - gpu_started_s)
    segment.samples = [sample for sample in segment.samples if sample.taken_s >= gpu_started_s]
    if segment.kind in BLAMED_ON_THE_CALLER:
        segment.samples = [sample._replace(seconds=hosts_s) for sample in segment.samples]
    # In a forward pass, the host may be waiting for that pass's own kernels, or be hidden behind them.
    segment.gpu_work_share = 1.0 if segment.kind is Kind.FORWARD else max(0.0, 1 - hosts_s / segment.seconds)
