"""The sentences of the alerts that are raised while a job runs, and the faults that go with them."""

from collections.abc import Sequence
from typing import assert_never

from hvbench import units
from hvbench.config.credentials import without_secrets
from hvbench.probe.messages import Site
from hvbench.rundir.manifest import Fault, StackGroup
from hvbench.watching.standstill import RankView, Reason, Standstill, grouped_by_place
from hvbench.watching.trends import Shortage, Slowdown
from hvbench.watching.watched_rank import location_of

_KIND_OF_FAULT = {Reason.SILENT: "silent", Reason.NOT_KNOWN: "stalled"}


def hang_fault(standstill: Standstill, first_step: int) -> Fault:
    views = standstill.at_fault or standstill.waiting or standstill.all_ranks
    step = first_step + min(view.steps_done for view in standstill.waiting or views)
    sentences = [f"No rank has made progress for {units.duration(standstill.quiet_s)}, at step {step:,}."]
    sentences.append(_why_they_stand(standstill))
    if standstill.waiting and standstill.reason is not Reason.NOT_KNOWN:
        largest_group = grouped_by_place(standstill.waiting)[0]
        verb = _agreeing(largest_group, "waits", "wait")
        sentences.append(f"{_who(largest_group)} {verb} for that{_at(largest_group[0])}.")
    site = standstill.site_at_fault()
    ranks = standstill.ranks
    return Fault(
        kind=_KIND_OF_FAULT.get(standstill.reason, "hung"),
        rank=ranks[0] if ranks else None,
        ranks=ranks,
        host=standstill.at_fault[0].host if standstill.at_fault else None,
        step=step,
        phase=views[0].report.status.phase,
        message=" ".join(sentences),
        location=location_of(site) if site else None,
        stacks=_stack_groups(standstill.all_ranks, first_step),
    )


def _why_they_stand(standstill: Standstill) -> str:
    views = standstill.at_fault
    match standstill.reason:
        case Reason.STOPPED:
            verb = _agreeing(views, "is", "are")
            return (
                f"{_who(views)} {verb} stopped by a signal{_at(views[0])}; `kill -CONT {views[0].report.pid}` wakes it."
            )
        case Reason.SILENT:
            verb = _agreeing(views, "has", "have")
            return f"{_who(views)} {verb} gone silent: the host is down or frozen, or its link is cut."
        case Reason.ENDED:
            verb = _agreeing(views, "has", "have")
            return f"{_who(views)} {verb} ended after {units.counted(views[0].steps_done, 'step')}."
        case Reason.NEVER_CAME:
            return f"{units.ranks(standstill.missing_ranks).capitalize()} never joined the others."
        case Reason.STUCK:
            return " ".join(_stuck(group) for group in grouped_by_place(views)[:2])
        case Reason.LEFT_THE_LOOP:
            verb = _agreeing(views, "has", "have")
            return f"{_who(views)} {verb} left the loop early, as with fewer batches, and gone on{_at(views[0], 'to')}."
        case Reason.IN_ANOTHER_COLLECTIVE:
            verb = _agreeing(views, "is", "are")
            return f"{_who(views)} {verb} in another collective than the rest{_at(views[0])}, so one was skipped."
        case Reason.NOT_KNOWN:
            return _nobody_to_blame(standstill)
        case _:
            assert_never(standstill.reason)


def _stuck(views: list[RankView]) -> str:
    report = views[0].report
    if report.is_unresponsive:
        how = "in native code that holds Python's interpreter lock"
    elif report.is_active:
        how = f"in {report.status.phase}, and busy,"
    else:
        how = f"in {report.status.phase}, and idle,"
    where = _at(views[0])
    return f"{_who(views)} {_agreeing(views, 'is', 'are')} stuck {how if where else how.rstrip(',')}{where}."


def _nobody_to_blame(standstill: Standstill) -> str:
    groups = grouped_by_place([view for view in standstill.all_ranks if view.report.is_live])
    places = " ".join(f"{_who(group)} {_agreeing(group, 'stands', 'stand')}{_at(group[0])}." for group in groups[:2])
    if standstill.missing_ranks:
        return f"{places} The cause may be with {units.ranks(standstill.missing_ranks)}, of which nothing is known."
    if len(groups) > 1:
        return f"{places} Nothing shows which of them went wrong."
    return f"{places} No rank is behind, so look at the network, and at whether the ranks' tensors are alike."


def death_fault(at_fault: Sequence[RankView], views: Sequence[RankView], first_step: int) -> Fault:
    """The fault of a job in which some rank has failed. `at_fault` is empty if all only lost contact."""
    view = at_fault[0] if at_fault else next(view for view in views if view.report.status.has_failed_waiting)
    status = view.report.status
    step = first_step + view.steps_done
    error = without_secrets(status.error or "").rstrip(".")
    if not at_fault:
        message = f"A collective failed at step {step:,}{_at(view)}, and no rank had died before: {error}."
    elif status.error is not None:
        alike = [other for other in at_fault if other.report.status.stack == status.stack]
        message = f"{_who(alike)} failed at step {step:,}{_at(view)}: {error}."
    elif status.is_ending:
        message = f"{_who(at_fault)} ended after {units.counted(view.steps_done, 'step')}, while the others went on."
    else:
        first = " was the first to die" if len(views) > 1 else " died"
        message = (
            f"{_who(at_fault)}{first}, at about step {step:,}: by a signal, a crash, or the kernel for lack of "
            f"memory. It was last seen in {status.phase}{_at(view)}."
        )
    return Fault(
        kind="failed" if status.error is not None or status.is_ending else "killed",
        rank=view.rank if at_fault else None,
        ranks=[view.rank for view in at_fault],
        host=view.host if at_fault else None,
        step=step,
        phase=status.phase,
        message=message,
        location=location_of(status.stack[0]) if status.stack else None,
        stacks=_stack_groups(views, first_step),
    )


def not_finite_summary(step: int, first: Sequence[RankView], size: int) -> str:
    where = f", first on {_who(first).replace('Rank', 'rank', 1)}" if len(first) < size else ""
    return f"The loss has been NaN or infinite since step {step:,}{where}. These steps train nothing."


def slowdown_summary(slowdown: Slowdown) -> str:
    summary = f"A step now takes {units.duration(slowdown.step_s)}, and took {units.duration(slowdown.normal_step_s)}."
    if slowdown.ranks:
        summary += f" The others wait for {units.ranks(slowdown.ranks)}."
    return summary


def shortage_summary(what: str, shortage: Shortage) -> str:
    """`what` is such as "The memory of host a"."""
    left = f"{units.size(shortage.room.free_bytes)} of {units.size(shortage.room.total_bytes)}"
    if shortage.seconds_left is None:
        return f"{what} is nearly full: {left} are left."
    return f"{what} is filling up: at this rate, the {left} that are left last {units.duration(shortage.seconds_left)}."


def _who(views: Sequence[RankView]) -> str:
    hosts = list(dict.fromkeys(view.host for view in views))
    return f"{units.ranks([view.rank for view in views]).capitalize()} on {units.listed(hosts)}"


def _agreeing(views: Sequence[RankView], singular: str, plural: str) -> str:
    return singular if len(views) == 1 else plural


def _at(view: RankView, preposition: str = "at") -> str:
    """Such as " at train.py:12 in main (`sleep(60)`)". It is empty if no line of the user's is known."""
    stack = view.report.status.stack
    if not stack:
        return ""
    if not view.report.stack_is_current:
        return f" (its stack could not be read; it was last seen at {_place(stack[0])})"
    return f" {preposition} {_place(stack[0])}"


def _place(site: Site) -> str:
    return location_of(site).described


def _stack_groups(views: Sequence[RankView], first_step: int) -> list[StackGroup]:
    groups = []
    for group in grouped_by_place(views):
        status = group[0].report.status
        groups.append(
            StackGroup(
                ranks=[view.rank for view in group],
                step=first_step + status.steps_done,
                phase=status.phase,
                is_waiting=status.is_waiting and not group[0].report.is_unresponsive,
                frames=[location_of(site) for site in status.stack],
            )
        )
    return groups
