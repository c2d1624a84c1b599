"""The probe's one thread. It samples the training thread's stack, and tells the agent how the rank is doing."""

from __future__ import annotations

import _thread
import contextlib
import signal
import threading
import time
from collections import deque
from typing import Any, Callable

from . import samples, sites
from .agent_client import AgentClient
from .messages import Site
from .segments import Kind
from .thread_frames import stack_of_thread, stacks_beside
from .timeline import BLAMED_ON_THE_CALLER, Timeline

# A short job needs frequent samples to show its lines. A long one has enough, and would only pay for more.
SAMPLE_EVERY_S = 0.025
_SAMPLE_AT_LEAST_EVERY_S = 0.2
_FREQUENT_SAMPLES = 120
_SEND_EVERY_S = 0.5
# Adding this again and again spreads the pauses evenly, so that the samples keep no time with the steps.
_GOLDEN_RATIO = 0.6180339887
_WAIT_FOR_THREAD_S = 0.5


class Reporter:
    """Calls `sample` often and sends `message` twice a second, until `stop`. An error in either goes to `on_error`."""

    def __init__(
        self,
        client: AgentClient,
        sample: Callable[[float], None],
        message: Callable[[], dict[str, Any]],
        on_error: Callable[[], None],
    ) -> None:
        self.client = client
        self._sample = sample
        self._message = message
        self._on_error = on_error
        self._is_stopped = False
        self._is_message_due = False
        self._samples = 0
        self._sending = threading.RLock()
        # A thread of `threading` would show in the job's own lists of threads.
        _thread.start_new_thread(self._run, ())

    def send_now(self, message: Callable[[], dict[str, Any]]) -> None:
        """Sends from the calling thread, unless the reporter's own is stuck."""
        if self._sending.acquire(timeout=_WAIT_FOR_THREAD_S):
            try:
                self.client.send(message())
            finally:
                self._sending.release()

    def start_over(self) -> None:
        """Has the next message sent with the next sample, and samples as often as at the start."""
        self._is_message_due = True
        self._samples = 0

    def stop(self) -> None:
        self._is_stopped = True

    def _run(self) -> None:
        # The job's signals are for its own threads. An agent that starts from here inherits the mask.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._loop()
        except Exception:
            with contextlib.suppress(Exception):
                self._on_error()

    def _loop(self) -> None:
        jitter = 0.0
        sampled_s = time.monotonic()
        sent_s = 0.0
        while not self._is_stopped:
            if self._is_message_due or sampled_s - sent_s >= _SEND_EVERY_S:
                self._is_message_due = False
                sent_s = sampled_s
                with self._sending:
                    if not self._is_stopped:
                        self.client.send(self._message())
            jitter = (jitter + _GOLDEN_RATIO) % 1
            self._samples += 1
            slowing = max(1.0, self._samples / _FREQUENT_SAMPLES) ** 2
            time.sleep(min(slowing * SAMPLE_EVERY_S, _SAMPLE_AT_LEAST_EVERY_S) * (0.5 + jitter))
            now_s = time.monotonic()
            self._sample(now_s - sampled_s)
            sampled_s = now_s


def sample_training(timeline: Timeline, elapsed_s: float) -> None:
    """Adds a sample to the current segment."""
    segment = timeline.current
    stack = stack_of_thread(timeline.thread_id)
    if not stack or segment.kind in BLAMED_ON_THE_CALLER:
        return
    now_s = time.monotonic()
    # A call that held the interpreter's lock has kept this thread waiting, and may have been in an earlier segment.
    seconds = min(elapsed_s, now_s - segment.started_s + SAMPLE_EVERY_S)
    site = sites.innermost_site(stack)
    clues = samples.Clues()
    if segment.kind in (Kind.GAP, Kind.FORWARD):
        clues = samples.clues_in(stack, timeline.stack_of_a_step)
    loaders_site = None
    if (segment.kind is Kind.INPUT or clues.is_loading) and not sites.is_users(stack[0]):  # It may wait for a thread.
        loaders_site = samples.loading_site(stacks_beside(timeline.thread_id))
    if segment is timeline.current:
        segment.add(samples.Sample(now_s, seconds, loaders_site or site, clues, loaders_site is not None))


def drained(queue: deque[Any]) -> list[Any]:
    """Takes what a queue holds now, while another thread may add to it."""
    return [queue.popleft() for _ in range(len(queue))]


def summed(lines: list[tuple[str, Site, float]]) -> list[tuple[str, Site, float]]:
    totals: dict[tuple[str, Site], float] = {}
    for phase, site, seconds in lines:
        totals[phase, site] = totals.get((phase, site), 0.0) + seconds
    return [(phase, site, seconds) for (phase, site), seconds in totals.items()]
