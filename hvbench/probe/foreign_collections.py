"""Garbage collections that other threads start. They hold the interpreter's lock, and so stop the training too."""

from __future__ import annotations

import sys
import time

from . import sites
from .samples import Sample
from .segments import Kind
from .thread_frames import outwards
from .timeline import Timeline

_MAX_IN_A_SEGMENT = 64


class ForeignCollections:
    def __init__(self) -> None:
        self._started_s = 0.0
        self._others_cpu_s = 0.0

    def note(self, stage: str, timeline: Timeline) -> None:
        """Call it from the collecting thread, at the collection's start and at its stop."""
        now_s = time.monotonic()
        others_cpu_s = time.process_time() - time.thread_time()
        if stage == "start":
            self._started_s = now_s
            self._others_cpu_s = others_cpu_s
            return
        segment = timeline.current
        # A wait would have gone on anyway, and a GPU has its queue.
        may_be_free = segment.kind is Kind.WAIT or timeline.gpu_clock is not None
        if may_be_free or not self._started_s or len(segment.collections) >= _MAX_IN_A_SEGMENT:
            return
        # A kernel that was under way goes on without the lock.
        held_s = now_s - self._started_s - (others_cpu_s - self._others_cpu_s)
        if held_s > 0:
            segment.collections += (Sample(now_s, held_s, sites.innermost_site(outwards(sys._getframe()))),)
