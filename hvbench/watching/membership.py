"""An agent's standing connection to the leader of one run."""

import logging
import secrets
import threading
import time
from collections.abc import Callable

from pydantic import ValidationError

from hvbench.monitors.link.channel import Channel
from hvbench.monitors.link.clock import ClockOffset, offset_over
from hvbench.monitors.link.handshake import ANSWER_S, Caller, call
from hvbench.watching.host_recorder import HostRecorder
from hvbench.watching.protocol import HostReport, Orders, RunInvitation

_REPORT_EVERY_S = 1.0
_CALL_AGAIN_AFTER_S = 0.5


class Membership:
    """From a thread, it sends `report` every second and gives the leader's answer to `obey`."""

    def __init__(
        self,
        invitation: RunInvitation,
        report: Callable[["Membership"], HostReport],
        obey: Callable[["Membership", Orders], None],
    ) -> None:
        self.invitation = invitation
        self._report = report
        self._obey = obey
        self.recorder: HostRecorder | None = None
        self.is_finished = False
        """Whether the host records no more for this run."""
        self.has_been_answered = False
        self.clock_anchor_s = time.time() - time.monotonic()
        """Added to the monotonic clock, it gives the leader's."""
        self.clock_offset: ClockOffset | None = None
        # Only the leader and this agent know it, so that nobody else can speak for this host.
        self._caller = Caller("host", secrets.randbits(62))
        self._wake_up = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def report_now(self) -> None:
        self._wake_up.set()

    def wait_for_last_report(self, within_s: float) -> None:
        self._wake_up.set()
        self._thread.join(within_s)

    def _run(self) -> None:
        has_logged = False
        while True:
            was_finished = self.is_finished
            try:
                if self.clock_offset is None:
                    self._set_clock()
                with call(self.invitation.route, self._caller) as channel:
                    self._report_until_finished(channel)
                return
            except (OSError, ValidationError) as error:
                if not has_logged:
                    has_logged = True
                    logging.info("The monitor on %s was not reached: %s", self.invitation.host_name, error)
            if was_finished:
                return
            time.sleep(_CALL_AGAIN_AFTER_S)

    def _set_clock(self) -> None:
        with call(self.invitation.route, Caller("clock", 0)) as channel:
            offset = offset_over(channel, lambda: time.monotonic() + self.clock_anchor_s)
        self.clock_anchor_s += offset.offset_s
        self.clock_offset = ClockOffset(0.0, 0.0) if self.invitation.is_of_this_host else offset

    def _report_until_finished(self, channel: Channel) -> None:
        while True:
            self._wake_up.clear()
            report = self._report(self)
            orders = Orders.model_validate(channel.ask(report.model_dump(), ANSWER_S))
            if report.is_finished:
                return
            self._obey(self, orders)
            self.has_been_answered = True
            self._wake_up.wait(_REPORT_EVERY_S)
