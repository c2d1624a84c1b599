"""Whether a run is hung: it has printed nothing, recorded nothing and done no work for `stall_s`."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from typing import Self

from hvbench import units
from hvbench.doctor.host_questions import RankActivity
from hvbench.errors import UserError
from hvbench.host.activity import LONGEST_WORK_S
from hvbench.launch.ssh import START_TIMEOUT_S, Agent, is_local
from hvbench.rundir import tables
from hvbench.rundir.layout import RunDirectory
from hvbench.sweeps.process import RunProcess

_LOOK_EVERY_S = 1.0
# A run that prints is not looked at, so that no measured step shares its host with the watchdog.
_LONGEST_UNWATCHED_SILENCE_S = 30.0


class Watchdog:
    def __init__(self, process: RunProcess, folder: RunDirectory, hosts: list[str], token: str, stall_s: float) -> None:
        """`token` is in the environment of the run's processes."""
        self._process = process
        self._folder = folder
        self._stall_s = stall_s
        self._hosts = hosts
        self._token = token
        self._ranks: _RanksAtWork | None = None
        self._printed_lines = 0
        self._silent_s = 0.0
        self._idle_s = 0.0
        self._checked_s = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_watching_ranks()

    def _stop_watching_ranks(self) -> None:
        if self._ranks:
            self._ranks.close()
            self._ranks = None

    def why_hung(self) -> str | None:
        """To be called several times a second. Time in which the sweep itself was suspended does not count."""
        now_s = time.monotonic()
        passed_s = min(now_s - self._checked_s, 2 * _LOOK_EVERY_S)
        self._checked_s = now_s
        self._silent_s += passed_s
        self._idle_s += passed_s

        if self._process.printed_lines != self._printed_lines:
            self._printed_lines = self._process.printed_lines
            self._silent_s = 0.0
            self._idle_s = 0.0
            self._stop_watching_ranks()
        if not self._ranks and self._silent_s > min(self._stall_s / 3, _LONGEST_UNWATCHED_SILENCE_S):
            self._ranks = _RanksAtWork(self._hosts, self._token)
        is_endless = self._silent_s > max(self._stall_s, LONGEST_WORK_S)
        if self._ranks and self._ranks.may_have_worked() and not is_endless:
            self._idle_s = 0.0

        step = self._process.step
        limit_s = self._stall_s if step else max(self._stall_s, START_TIMEOUT_S)
        if self._idle_s <= limit_s:
            return None
        if self._has_recorded_steps(limit_s):
            self._idle_s = 0.0
            return None
        when = f"after {step}" if step else "in start-up"
        if is_endless:
            return (
                f"No progress for {units.duration(self._silent_s)} {when}: it was busy and printed nothing, as in an "
                "endless loop. If it may work that long, raise stall_s beyond that."
            )
        return (
            f"No progress for {units.duration(limit_s)} {when}: it printed nothing, and no rank computed or read "
            f"anything. If it may wait that long, raise stall_s, as in --set stall_s={4 * limit_s:.0f}."
        )

    def _has_recorded_steps(self, within_s: float) -> bool:
        """Steps that mostly wait for their input use no CPU, and a long `log_every_s` hides them."""
        for path in self._folder.path.glob(f"launch-*/host-*/{tables.STEPS.name}-*"):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime < within_s:
                    return True
        return False


class _RanksAtWork:
    """Looks at the ranks until it is closed. Each host has a thread, because one that is down is slow to say so."""

    def __init__(self, hosts: list[str], token: str) -> None:
        self._token = token
        self._unheard_hosts = set(hosts)
        self._has_seen_work = threading.Event()
        self._is_closed = threading.Event()
        for host in hosts:
            threading.Thread(target=self._watch_host, args=(host,), daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()

    def may_have_worked(self) -> bool:
        """Whether a rank was seen working since the last call, or some host has yet to give its first answer."""
        if self._has_seen_work.is_set():
            self._has_seen_work.clear()
            return True
        return bool(self._unheard_hosts)

    def _watch_host(self, host: str) -> None:
        while not self._is_closed.is_set():
            with contextlib.suppress(UserError, OSError), contextlib.ExitStack() as held:
                held.callback(self._unheard_hosts.discard, host)  # A host that fails has answered too.
                has_worked: Callable[[str], bool] = RankActivity().has_worked
                if not is_local(host):
                    has_worked = functools.partial(held.enter_context(Agent(host)).call, "has_worked")
                while not self._is_closed.wait(_LOOK_EVERY_S):
                    if has_worked(self._token):
                        self._has_seen_work.set()
                    self._unheard_hosts.discard(host)
            self._is_closed.wait(_LOOK_EVERY_S)
