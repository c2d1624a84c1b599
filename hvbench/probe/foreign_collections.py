"""Garbage collections that other threads start. They hold the interpreter's lock, and so stop the training too."""

from __future__ import annotations

import sys
import time

from . import sites
from .samples import Sample
from .segments import Segment
from .thread_frames import outwards
from .timeline import Timeline

_MAX_IN_A_SEGMENT = 64


class ForeignCollections:
    def __init__(self) -> None:
        self._started_s = 0.0
        self._others_cpu_s = 0.0
        self._segment: Segment | None = None

    def note(self, stage: str, timeline: Timeline) -> None:
        """Call it from the collecting thread, at the collection's start and at its stop."""
        now_s = time.monotonic()
        others_cpu_s = time.process_time() - time.thread_time()
        if stage == "start":
            self._started_s = now_s
            self._others_cpu_s = others_cpu_s
            # By the time of the call at the stop, the training thread may have got the lock and gone on.
            self._segment = timeline.current
            return
        segment = self._segment
        self._segment = None
        has_a_queue_of_work = timeline.gpu_clock is not None
        if segment is None or has_a_queue_of_work or len(segment.collections) >= _MAX_IN_A_SEGMENT:
            return
        # A kernel that was under way goes on without the lock.
        held_s = now_s - self._started_s - (others_cpu_s - self._others_cpu_s)
        if held_s > 0:
            segment.collections += (Sample(now_s, held_s, sites.innermost_site(outwards(sys._getframe()))),)
