"""The probe in a DataLoader's worker. It is no rank: it only says at which lines the batches take their time."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from typing import Any

from . import sites
from .agent_client import AgentClient
from .messages import LOADER_PHASE, Settings, Site
from .reporter import Reporter, drained, summed
from .thread_frames import stack_of_thread


class LoaderWorker:
    def __init__(self, settings: Settings) -> None:
        self._thread_id = threading.get_ident()
        self._lines: deque[tuple[str, Site, float]] = deque()
        self._cpu_s = time.process_time()
        client = AgentClient(settings)
        self._reporter = Reporter(client, self._sample, self._message, on_error=client.close)

    def finish(self) -> None:
        self._reporter.stop()
        with contextlib.suppress(Exception):
            self._reporter.send_now(self._message)

    def _sample(self, elapsed_s: float) -> None:
        for site in self._stack()[:1]:
            self._lines.append((LOADER_PHASE, site, elapsed_s))

    def _stack(self) -> list[Site]:
        """The user's lines, the innermost first. It is empty while the worker has nothing to do."""
        stack = []
        for frame in stack_of_thread(self._thread_id):
            # Beyond this, a forked worker still has the frames of the rank that started it.
            if frame.f_code.co_name == "_worker_loop":
                break
            if sites.is_users(frame):
                stack.append(sites.site_of(frame))
        return stack

    def _message(self) -> dict[str, Any]:
        cpu_before_s = self._cpu_s
        self._cpu_s = time.process_time()
        return {
            "worker_lines": summed(drained(self._lines)),
            "worker_stack": self._stack(),
            "worker_cpu_s": self._cpu_s - cpu_before_s,
        }
