"""Which rank's end brought a job down. The others follow within moments, by an error or by the launcher's hand."""

from collections.abc import Sequence

from hvbench.watching.standstill import RankView


def has_failed(view: RankView) -> bool:
    """Whether the rank has raised an error, or has ended without a word."""
    report = view.report
    if report.stood_down is not None:
        return False
    return report.status.error is not None or (report.ended_s is not None and not report.status.is_ending)


def first_to_fail(views: Sequence[RankView], now_s: float) -> list[RankView]:
    """The ranks at fault, given that some have failed. It is empty if all only lost contact with the others."""
    followers = [view for view in views if view.report.status.has_failed_waiting]
    by_themselves = [view for view in views if has_failed(view) and view not in followers]
    raisers = [view for view in by_themselves if view.report.status.error is not None]
    if raisers:
        return raisers
    candidates = by_themselves
    if followers:  # A rank that ended in good order breaks the others' collectives too.
        candidates = [view for view in views if view.report.ended_s is not None and view not in followers]
    if not candidates:
        return []
    first = min(candidates, key=lambda view: view.report.ended_s or now_s)
    # What ended after the followers did was the launcher's doing.
    if any((view.report.ended_s or now_s) < (first.report.ended_s or now_s) for view in followers):
        return []
    return [first]
