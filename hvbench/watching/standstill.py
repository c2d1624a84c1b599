"""Whether a job's ranks have stopped making progress, and which of them the others wait for."""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hvbench.host.activity import LONGEST_WORK_S
from hvbench.probe.messages import WARM_UP_STEPS, Site
from hvbench.probe.segments import Kind
from hvbench.watching.protocol import RankReport

_PATIENCE_IN_LONGEST_STEPS = 3
# An idle start-up, evaluation or save may be waiting for a disk, a download or a compiler on another host.
_PATIENCE_WITH_A_PAUSE = 10
_LEAST_PATIENCE_WITH_A_PAUSE_S = 120.0
# A line at which the host waits until its GPU has done all that it was given.
_READS_FROM_GPU = re.compile(r"\.(item|cpu|tolist|numpy|synchronize)\(")


@dataclass(frozen=True)
class RankView:
    """A rank as the leader sees it."""

    report: RankReport
    host: str
    is_silent: bool = False
    """Whether its host no longer reports, so that `report` is old."""

    @property
    def rank(self) -> int:
        return self.report.rank

    @property
    def steps_done(self) -> int:
        return self.report.status.steps_done


class Reason(enum.Enum):
    """Why the others wait for the ranks at fault."""

    STOPPED = enum.auto()
    SILENT = enum.auto()
    ENDED = enum.auto()
    NEVER_CAME = enum.auto()
    STUCK = enum.auto()
    LEFT_THE_LOOP = enum.auto()
    IN_ANOTHER_COLLECTIVE = enum.auto()
    NOT_KNOWN = enum.auto()
    """All ranks wait, and nothing shows which of them went wrong."""


@dataclass(frozen=True)
class Standstill:
    quiet_s: float
    reason: Reason
    at_fault: list[RankView]
    waiting: list[RankView]
    """The other ranks that wait."""
    missing_ranks: list[int]
    """Those that have never reported."""
    all_ranks: list[RankView]
    is_pause: bool
    """Whether start-up, an evaluation or a save could explain it."""

    @property
    def ranks(self) -> list[int]:
        if self.reason is Reason.NEVER_CAME:
            return self.missing_ranks
        return [view.rank for view in self.at_fault]

    def lasts_beyond(self, stall_s: float) -> bool:
        """Whether no step of this job explains a standstill as long as this one, nor does the limit allow it."""
        longest_step_s = max(view.report.status.longest_step_s for view in self.all_ranks)
        return self.quiet_s >= max(stall_s, _PATIENCE_IN_LONGEST_STEPS * longest_step_s)

    def is_a_hang(self, stall_s: float) -> bool:
        if not self.is_pause:
            return self.lasts_beyond(stall_s)
        if any(view.report.is_active for view in self.at_fault):
            return self.lasts_beyond(max(stall_s, LONGEST_WORK_S))
        return self.lasts_beyond(max(_PATIENCE_WITH_A_PAUSE * stall_s, _LEAST_PATIENCE_WITH_A_PAUSE_S))

    def site_at_fault(self) -> Site | None:
        """The line to look at. Where a rank has skipped a collective, it is the call that the others are in."""
        views = self.at_fault or self.waiting
        has_skipped = self.reason is Reason.IN_ANOTHER_COLLECTIVE and views[0].report.status.is_in_gradient_exchange
        if has_skipped and not self.waiting[0].report.status.is_in_gradient_exchange:
            views = self.waiting
        stack = views[0].report.status.stack
        if not stack or self.reason in (Reason.NEVER_CAME, Reason.SILENT) or not views[0].report.stack_is_current:
            return None
        return stack[0]


def standstill_of(views: Sequence[RankView], size: int, now_s: float) -> Standstill | None:
    """How the ranks stand, however briefly they have stood so. None if no live rank is being heard."""
    heard = [view for view in views if view.report.is_live and not view.is_silent]
    # What a rank does whose probe has stood down is not known, so it may be making progress.
    if not heard or any(view.report.stood_down is not None for view in views):
        return None
    since_ends_s = [now_s - view.report.ended_s for view in views if view.report.ended_s is not None]
    quiet_s = min([*(view.report.quiet_s for view in heard), *since_ends_s])
    waiting = _waiting_ranks(views, heard)
    missing_ranks = sorted(set(range(size)) - {view.rank for view in views})
    reason, at_fault = _blame(views, heard, waiting, bool(missing_ranks))

    is_starting = all(view.steps_done < WARM_UP_STEPS for view in heard)
    is_after_training = not waiting and all(view.report.status.has_left_loop for view in heard)
    is_pausing = reason is Reason.STUCK and all(view.report.status.is_pausing for view in at_fault)
    return Standstill(
        quiet_s=quiet_s,
        reason=reason,
        at_fault=at_fault,
        waiting=[view for view in waiting if view not in at_fault],
        missing_ranks=missing_ranks,
        all_ranks=list(views),
        is_pause=reason is not Reason.STOPPED and (is_starting or is_after_training or is_pausing),
    )


def grouped_by_place(views: Sequence[RankView]) -> list[list[RankView]]:
    """The ranks with equal stacks in the same step, the largest group first."""
    groups: dict[object, list[RankView]] = {}
    for view in views:
        status = view.report.status
        groups.setdefault((tuple(status.stack), status.steps_done, status.is_waiting), []).append(view)
    return sorted(groups.values(), key=len, reverse=True)


def _are_several_gpus(views: Sequence[RankView]) -> bool:
    return len(views) > 1 and any(view.report.program.device == "gpu" for view in views)


def _reads_from_gpu(view: RankView) -> bool:
    status = view.report.status
    is_on_the_host = status.phase == Kind.INPUT.value or status.is_pausing
    return not is_on_the_host and bool(status.stack and _READS_FROM_GPU.search(status.stack[0].text))


def _waiting_ranks(views: Sequence[RankView], heard: list[RankView]) -> list[RankView]:
    fewest_collectives = min(view.report.status.collectives_begun for view in views)
    waiting = []
    for view in heard:
        report = view.report
        # A collective on a GPU returns at once, and the rank blocks later, wherever it needs a result.
        is_ahead = report.status.collectives_begun > fewest_collectives
        waits_on_gpu = _are_several_gpus(views) and (is_ahead or _reads_from_gpu(view))
        # The status of an unresponsive rank is from before it stuck. Waiting for others leaves the probe running.
        if not report.is_unresponsive and (report.status.is_waiting or waits_on_gpu):
            waiting.append(view)
    return waiting


def _stuck_on_gpus(views: Sequence[RankView], not_waiting: list[RankView]) -> list[RankView]:
    """Those known to be stuck by themselves. One that is behind in no collective may be waiting for its GPU."""
    most_collectives = max(view.report.status.collectives_begun for view in views)
    stuck = []
    for view in not_waiting:
        status = view.report.status
        is_on_the_host = view.report.is_unresponsive or status.phase == Kind.INPUT.value or status.is_pausing
        if is_on_the_host or status.collectives_begun < most_collectives:
            stuck.append(view)
    return stuck


def _blame(
    views: Sequence[RankView], heard: list[RankView], waiting: list[RankView], has_missing_ranks: bool
) -> tuple[Reason, list[RankView]]:
    stopped = [view for view in heard if view.report.is_stopped]
    if stopped:
        return Reason.STOPPED, stopped
    not_waiting = [view for view in heard if view not in waiting]
    stuck = not_waiting
    if _are_several_gpus(views) and len(heard) > 1:
        stuck = _stuck_on_gpus(views, not_waiting)
    if stuck:
        return Reason.STUCK, stuck
    silent = [view for view in views if view.is_silent and view.report.is_live]
    if silent:
        return Reason.SILENT, silent
    ended = [view for view in views if view.report.ended_s is not None]
    if ended:
        return Reason.ENDED, ended
    if has_missing_ranks:
        has_trained = any(view.steps_done for view in heard)
        return (Reason.NOT_KNOWN if has_trained else Reason.NEVER_CAME), []
    return _blame_among_waiting(heard)


def _blame_among_waiting(waiting: list[RankView]) -> tuple[Reason, list[RankView]]:
    """All ranks are in collectives. If those are not the same one, some ranks have taken another way."""
    outside = [view for view in waiting if view.report.status.has_left_loop]
    if 0 < len(outside) < len(waiting):
        return Reason.LEFT_THE_LOOP, outside
    groups = grouped_by_place(waiting)
    # A host that waits for its GPU may stand anywhere after the collective.
    if len(groups) == 1 or not all(view.report.status.is_waiting for view in waiting):
        return Reason.NOT_KNOWN, []
    if len(groups[0]) > len(waiting) / 2:
        return Reason.IN_ANOTHER_COLLECTIVE, [view for view in waiting if view not in groups[0]]
    # Without a majority, the ranks that are further on have skipped what the others wait in.
    fewest_steps = min(view.steps_done for view in waiting)
    ahead = [view for view in waiting if view.steps_done > fewest_steps]
    if not ahead:
        ahead = [view for view in waiting if view.report.status.is_in_gradient_exchange]
    if 0 < len(ahead) < len(waiting):
        return Reason.IN_ANOTHER_COLLECTIVE, ahead
    return Reason.NOT_KNOWN, []
