"""The probe of this process. It watches from the import of a framework on, and reports once the process is a rank."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import os
import signal
import sys
import threading
import traceback
from typing import Any, Callable, NamedTuple

from . import samples, sites
from .agent_client import AgentClient, AgentGone, start_agent_if_missing
from .booking import Books
from .foreign_collections import ForeignCollections
from .gpu_clock import never_free
from .identity import Identity, launched_as
from .messages import WARM_UP_STEPS, Program, Settings, Site, Status
from .reporter import Reporter, drained, sample_training, summed
from .segments import Kind
from .thread_frames import outwards, stack_of_thread
from .timeline import Timeline

_PAUSES = (Kind.EVALUATION, Kind.SAVING, Kind.COMPILING, Kind.INFERENCE, Kind.SCORING)
_LAST_RECORDS_S = 1.5
_MAX_ERROR_LETTERS = 300


class _Exit(NamedTuple):
    """A call of `sys.exit` that reports a failure. The job may still catch it and go on."""

    steps_done: int
    error: BaseException
    stack: list[Site]


class Probe:
    def __init__(self) -> None:
        self.settings = Settings.from_environment()
        self.is_on = self.settings is not None
        self.program = Program(versions={"python": sys.version.split()[0]})
        self._has_process_hooks = False
        self._start_afresh()
        os.register_at_fork(after_in_child=self._after_fork)

    def _start_afresh(self) -> None:
        self.books = Books()
        self.timeline = Timeline(self.books.hand_in)
        self.identity: Identity | None = None
        self.collectives_begun = 0
        self.is_in_gradient_exchange = False
        self.model_is_evaluating: Callable[[], bool] = lambda: False
        self.found_invitation: str | None = None
        self._reporter: Reporter | None = None
        self._is_collecting = False
        self._foreign_collections = ForeignCollections()
        self._is_ending = False
        self._exit: _Exit | None = None

    @property
    def watches_this_thread(self) -> bool:
        return self.is_on and threading.get_ident() == self.timeline.thread_id

    def safely(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Runs a part of the probe. If that fails, the probe stands down and the job goes on."""
        if not self.is_on:
            return None
        try:
            return action(*arguments)
        except Exception:
            self._stand_down_after_error()
            return None

    def stand_down(self, reason: str) -> None:
        """From now on, every hook only calls what it wraps."""
        self.is_on = False
        reporter = self._reporter
        self._reporter = None
        if reporter is not None:
            reporter.stop()
            with contextlib.suppress(Exception):
                reporter.send_now(lambda: {"stood_down": reason})
            reporter.client.close()
        elif reason and self.settings is not None:
            with contextlib.suppress(Exception), contextlib.closing(AgentClient(self.settings)) as client:
                client.send({"stood_down_early": reason})

    def become_rank(self, identity: Identity | None = None) -> None:
        """Begins to report. `identity` is what the framework says, which outweighs what the launcher said."""
        if self.settings is None or (self.identity is not None and identity in (None, self.identity)):
            return
        if self._reporter is not None:  # It trained alone before it joined the others.
            self._say_goodbye()
            self._start_afresh()
        self.identity = identity or launched_as()
        self.timeline.thread_id = threading.get_ident()
        self.books.open(*self.identity)
        self._hook_process()
        self._hello: dict[str, Any] | None = {**self.identity._asdict(), "environment": dict(os.environ)}
        sample = functools.partial(sample_training, self.timeline)
        self._reporter = Reporter(AgentClient(self.settings), sample, self._message, self._stand_down_after_error)

    def begin_pass(self) -> None:
        """A process that computes gradients is a rank, if only of one."""
        if self.timeline.steps_done == 0 and self.timeline.work.passes == 0:
            sites.adopt_training_package(sys._getframe())
            self.become_rank()
        if self.timeline.steps_done <= WARM_UP_STEPS and self._reporter is not None:
            self._reporter.start_over()  # After these steps, a rank that sticks is not just slow to start.
        self.timeline.work.passes += 1

    def _stand_down_after_error(self) -> None:
        is_expected = isinstance(sys.exc_info()[1], AgentGone)
        self.stand_down("" if is_expected else traceback.format_exc())

    def _after_fork(self) -> None:
        if self._reporter is not None:
            self._reporter.client.close()  # Or the agent would not notice the parent's death.
        if self.timeline.gpu_clock:
            never_free(self.timeline)
        calls_of_parent = self.timeline.calls
        self._start_afresh()
        self.timeline.calls = calls_of_parent  # The child may return from them.

    def _hook_process(self) -> None:
        if self._has_process_hooks:
            return
        self._has_process_hooks = True
        gc.callbacks.append(self._on_collection)
        atexit.register(self.safely, self._say_goodbye)
        os._exit = self._after(self._say_goodbye, os._exit)
        sys.exit = self._after(self._note_exit, sys.exit)
        os.abort = self._after(self._report_now, os.abort)
        os.kill = self._after(self._report_if_fatal, os.kill)

    def _after(self, action: Callable[..., None], function: Callable[..., Any]) -> Any:
        """`function`, with `action` before it. A rank that ends itself gets to say at which line."""

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self.safely(action, *args)
            return function(*args, **kwargs)

        return wrapper

    def _on_collection(self, stage: str, details: dict[str, int]) -> None:
        # The youngest generation is small, so that its collections are part of the price of allocating.
        if not details["generation"] or not self.is_on:
            return
        if not self.watches_this_thread:
            self.safely(self._foreign_collections.note, stage, self.timeline)
        elif stage == "start" and not self.timeline.is_changing:
            self._is_collecting = True
            self.safely(self.timeline.enter, Kind.COLLECTING)
        elif stage == "stop" and self._is_collecting:
            self._is_collecting = False
            self.safely(self.timeline.leave)

    def _note_exit(self, status: object = None) -> None:
        if not status or not self.watches_this_thread:
            return
        handled = sys.exc_info()[1]  # A worker of `multiprocessing` ends in this way after an exception.
        stack = sites.users_traceback(handled) if handled else sites.users_stack(outwards(sys._getframe()))
        self._exit = _Exit(self.timeline.steps_done, handled or SystemExit(status), stack)

    def _report_if_fatal(self, pid: int, number: int) -> None:
        if pid == os.getpid() and number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGSEGV, signal.SIGABRT):
            self._report_now()

    def _report_now(self) -> None:
        if self._reporter is not None:
            self._reporter.send_now(self._message)

    def _say_goodbye(self, exit_status: int = 0) -> None:
        reporter = self._reporter
        if reporter is None:
            return
        self._reporter = None
        reporter.stop()
        self._is_ending = not exit_status
        with contextlib.suppress(Exception):  # After a CUDA error, even an event fails.
            self.timeline.finish()
        reporter.send_now(self._last_message)
        with contextlib.suppress(OSError):
            reporter.client.wait_until_delivered(_LAST_RECORDS_S)
        reporter.client.close()

    def _last_message(self) -> dict[str, Any]:
        self.books.catch_up()
        self.books.end_pauses()
        return self._message()

    def _message(self) -> dict[str, Any]:
        books = self.books
        books.catch_up()
        message = {
            "hello": self._hello,
            "program": vars(self.program).copy(),
            "status": vars(self._status()),
            "steps": drained(books.rows),
            "pauses": drained(books.pauses),
            "lines": summed(drained(books.lines)),
            "invitation": self.found_invitation,
        }
        self._hello = None
        return message

    def _status(self) -> Status:
        timeline = self.timeline
        stack = sites.users_stack(stack_of_thread(timeline.thread_id))
        error = getattr(sys, "last_value", None)
        if error is not None:
            stack = sites.users_traceback(error)
        elif self._reporter is None and self._exit and self._exit.steps_done == timeline.steps_done:
            error = self._exit.error
            stack = self._exit.stack
        is_waiting = timeline.innermost is Kind.WAIT
        phase = Kind.WAIT.value if is_waiting else timeline.current.kind.value
        if timeline.steps_done == 0 and timeline.current.kind is Kind.GAP:
            phase = "start-up"
        is_pausing = timeline.current.kind in _PAUSES or timeline.steps_done < WARM_UP_STEPS
        looks_like_pause = samples.looks_like_a_pause(stack, timeline.stack_of_a_step) or self.model_is_evaluating()
        return Status(
            steps_done=timeline.steps_done,
            moved_s=timeline.moved_s,
            phase=phase,
            stack=stack,
            is_waiting=is_waiting,
            is_in_gradient_exchange=is_waiting and self.is_in_gradient_exchange,
            is_pausing=is_pausing or looks_like_pause,
            has_left_loop=sites.has_left_loop(stack, timeline.stack_of_a_step),
            collectives_begun=self.collectives_begun,
            longest_step_s=self.books.longest_step_s,
            not_finite_from_step=self.books.not_finite_from_step,
            error=None if error is None else f"{type(error).__name__}: {error}"[:_MAX_ERROR_LETTERS],
            has_failed_waiting=timeline.has_failed_waiting,
            is_ending=self._is_ending,
        )


probe = Probe()
# While the framework loads, the agent has time to start. A rank that sticks in its first second is then heard too.
if probe.settings is not None and launched_as().size > 1:
    probe.safely(start_agent_if_missing, probe.settings)
