"""Whether a run is hung: it has recorded no step, printed nothing and done no work for `stall_s`."""

import contextlib
import threading
import time
from typing import Self

from hvbench import units
from hvbench.errors import UserError
from hvbench.host.activity import LONGEST_WORK_S
from hvbench.launch.host_connection import HostConnection
from hvbench.launch.ssh import START_TIMEOUT_S, is_local
from hvbench.sweeps.host_questions import activity_meter, has_worked, recorded_step_bytes
from hvbench.sweeps.run_log import RunLog
from hvbench.sweeps.run_records import RunRecords

_LOOK_EVERY_S = 1.0
# The ranks of a run that advances are not looked at, so that no measured step shares its host with the watchdog.
_LONGEST_UNWATCHED_SILENCE_S = 30.0


class Watchdog:
    """Watches one job, whose processes on `hosts` have `token` in their environment, until the `with` ends."""

    def __init__(self, records: RunRecords, log: RunLog, *, hosts: list[str], token: str, stall_s: float) -> None:
        self._records = records
        self._log = log
        self._hosts = hosts
        self._token = token
        self._stall_s = stall_s
        self._ranks: _RankWatcher | None = None
        self._step_bytes = 0
        self._output_lines = 0
        self._silent_s = 0.0
        """The time since the run last recorded a step or printed."""
        self._idle_s = 0.0
        """The time since the run last did either of those, or was seen working."""
        self._looked_s = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_watching_ranks()

    def why_hung(self) -> str | None:
        """Why the run counts as hung, or None if it does not. Call it at least once a second."""
        now_s = time.monotonic()
        if now_s - self._looked_s < _LOOK_EVERY_S:
            return None
        # A longer gap means that the sweep itself was suspended, which does not count.
        passed_s = min(now_s - self._looked_s, 2 * _LOOK_EVERY_S)
        self._looked_s = now_s
        if self._has_advanced():
            self._silent_s = 0.0
            self._idle_s = 0.0
            self._stop_watching_ranks()
            return None

        self._silent_s += passed_s
        self._idle_s += passed_s
        if self._ranks is None and self._silent_s > min(self._stall_s / 3, _LONGEST_UNWATCHED_SILENCE_S):
            self._ranks = _RankWatcher(self._hosts, self._token, self._records)
        is_endless = self._silent_s > max(self._stall_s, LONGEST_WORK_S)
        if self._ranks and self._ranks.may_have_worked() and not is_endless:
            self._idle_s = 0.0

        is_starting = self._step_bytes == 0
        limit_s = max(self._stall_s, START_TIMEOUT_S) if is_starting else self._stall_s
        if self._idle_s <= limit_s:
            return None
        if is_endless:
            return (
                f"No progress for {units.duration(self._silent_s)} {self._when()}: it was busy and printed nothing, as "
                "in an endless loop. If it may work that long, raise stall_s beyond that."
            )
        return (
            f"No progress for {units.duration(limit_s)} {self._when()}: it printed nothing, and no rank computed or "
            f"read anything. If it may wait that long, raise stall_s, as in --set stall_s={4 * limit_s:.0f}."
        )

    def _has_advanced(self) -> bool:
        """Whether the run has recorded a step or printed since the last call."""
        step_bytes = max(self._step_bytes, self._records.step_bytes())
        if self._ranks:
            step_bytes = max(step_bytes, self._ranks.step_bytes_on_first_host)
        output_lines = self._log.output_lines
        has_advanced = step_bytes > self._step_bytes or output_lines > self._output_lines
        self._step_bytes = step_bytes
        self._output_lines = output_lines
        return has_advanced

    def _when(self) -> str:
        if self._step_bytes == 0:
            return "in start-up"
        step = self._records.last_step()
        return f"after {step}" if step else "in training"

    def _stop_watching_ranks(self) -> None:
        if self._ranks:
            self._ranks.close()
            self._ranks = None


class _RankWatcher:
    """Looks at the ranks until it is closed. Each host has a thread, because one that is down is slow to say so."""

    def __init__(self, hosts: list[str], token: str, records: RunRecords) -> None:
        self.step_bytes_on_first_host = 0
        """What rank 0's host has recorded, if it is another host. It need not share the run directory with this one."""
        self._first_host = hosts[0]
        self._token = token
        self._records = records
        self._unheard_hosts = set(hosts)
        self._has_seen_work = threading.Event()
        self._is_closed = threading.Event()
        for host in hosts:
            threading.Thread(target=self._watch, args=(host,), daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()

    def may_have_worked(self) -> bool:
        """Whether a rank was seen working since the last call, or some host has yet to give its first answer."""
        if self._has_seen_work.is_set():
            self._has_seen_work.clear()
            return True
        return bool(self._unheard_hosts)

    def _watch(self, host: str) -> None:
        """Watches one host, and connects again whenever that fails."""
        while not self._is_closed.is_set():
            with contextlib.suppress(UserError, OSError):
                if is_local(host):
                    self._watch_this_host(host)
                else:
                    self._watch_other_host(host)
            self._unheard_hosts.discard(host)  # A host that fails has answered too.
            self._is_closed.wait(_LOOK_EVERY_S)

    def _watch_this_host(self, host: str) -> None:
        meter = activity_meter(self._token)
        while not self._is_closed.wait(_LOOK_EVERY_S):
            self._take_answer(host, meter.has_worked())

    def _watch_other_host(self, host: str) -> None:
        run_path = str(self._records.folder.path)
        with HostConnection(host) as connection:
            while not self._is_closed.wait(_LOOK_EVERY_S):
                if host == self._first_host:
                    step_bytes = connection.call(recorded_step_bytes, run_path, self._records.first_launch)
                    self.step_bytes_on_first_host = step_bytes
                self._take_answer(host, connection.call(has_worked, self._token))

    def _take_answer(self, host: str, a_rank_has_worked: bool) -> None:
        if a_rank_has_worked:
            self._has_seen_work.set()
        self._unheard_hosts.discard(host)
