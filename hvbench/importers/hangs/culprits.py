"""Which ranks a hung job waits for. Most ranks only wait for others that wait too, and those are not at fault."""

import enum
from collections import Counter, defaultdict
from typing import NamedTuple

from hvbench.importers.hangs.standing import Standing
from hvbench.importers.parsing.dumps import Operation

# The sender in one of these can finish before the others have begun.
_ROOTED = ("broadcast", "reduce", "gather", "scatter")
_SAME_INPUTS_ON_ALL_RANKS = ("all_reduce", "reduce", "broadcast", "all_gather_into_tensor", "reduce_scatter")
_LEAST_AGREEING_RANKS = 2


class Reason(enum.Enum):
    MISMATCH = enum.auto()
    """It issued another collective, or another tensor, than the rest of its group."""
    DEVICE_STUCK = enum.auto()
    """It has not finished a collective that the rest of its group has."""
    STOPPED_ISSUING = enum.auto()
    ALONE = enum.auto()
    """It issued a collective that most ranks did not."""
    NO_DUMP = enum.auto()
    ELSEWHERE = enum.auto()
    """It waits in another group, for ranks that wait for it."""


class Culprit(NamedTuple):
    rank: int
    reason: Reason
    operation: Operation | None = None
    """What it issued in place of the others' collective, or what it is stuck in."""


def culprits_in(standing: Standing) -> list[Culprit]:
    """The ranks at fault, in order. The list is empty if the dumps show none."""
    mismatched = _mismatched(standing)
    if mismatched:  # Their numbers no longer mean the same collectives, so no other sign can be trusted.
        return mismatched
    idle = _idle(standing)
    stuck = _stuck(standing)
    if len(idle) > standing.size / 2 and not stuck:
        return [Culprit(rank, Reason.ALONE, waits[0]) for rank, waits in sorted(standing.waits.items()) if waits]
    found = {culprit.rank: culprit for culprit in (*idle, *stuck)}
    for rank in _stopped_early(standing):
        # The first and the last rank often read the loss to print it, and then wait for their GPU while others go on.
        if not found or rank not in (0, standing.size - 1):
            found.setdefault(rank, Culprit(rank, Reason.STOPPED_ISSUING))
    found |= {rank: Culprit(rank, Reason.NO_DUMP) for rank in _gone(standing, set(found))}
    return sorted(found.values(), key=lambda culprit: culprit.rank) or _deadlocked(standing)


def _mismatched(standing: Standing) -> list[Culprit]:
    waiting_groups = {operation.group for waits in standing.waits.values() for operation in waits}
    found: dict[int, Culprit] = {}
    for (group, _), operations in sorted(standing.by_collective.items()):
        if group not in waiting_groups:
            continue
        counts = Counter(map(_signature, operations.values())).most_common()
        if len(counts) == 1:
            continue
        waiting_groups.remove(group)  # All later ones differ because this one did.
        usual = counts[0][0] if counts[0][1] > counts[1][1] else None
        for rank, operation in operations.items():
            if _signature(operation) != usual:
                found[rank] = Culprit(rank, Reason.MISMATCH, operation)
    return [found[rank] for rank in sorted(found)]


def _signature(operation: Operation) -> tuple[str, str]:
    return operation.name, operation.inputs if operation.name in _SAME_INPUTS_ON_ALL_RANKS else ""


def _stuck(standing: Standing) -> list[Culprit]:
    if standing.on_gloo:  # The member that seems to have finished may only have timed out first.
        return []
    furthest: dict[str, int] = {}
    found = []
    for rank, waits in standing.waits.items():
        for operation in waits:
            group = operation.group
            if operation.is_point_to_point or operation.name in _ROOTED:
                continue
            if group not in furthest:
                members = [member for member in standing.members(group) if member in standing.dumps]
                furthest[group] = max((standing.last_finished(member, group) for member in members), default=-1)
            # Nobody can have finished what this rank has not issued, unless the dumps are of different moments.
            if operation.number <= furthest[group] and standing.has_issued(rank, group, furthest[group]):
                found.append(Culprit(rank, Reason.DEVICE_STUCK, operation))
                break
    return found


def _idle(standing: Standing) -> list[Culprit]:
    """The ranks that wait for nobody, and have not issued what another rank waits in."""
    idle = {rank for rank, waits in standing.waits.items() if not waits}
    awaited: set[int] = set()
    for operation in {operation._replace(frames=()) for waits in standing.waits.values() for operation in waits}:
        members = standing.members(operation.group)
        place = operation.peer_place
        if place is not None:
            awaited.update(members[place : place + 1])
            continue
        for rank in idle.intersection(members):
            if operation.is_point_to_point or not standing.has_issued(rank, operation.group, operation.number):
                awaited.add(rank)
    return [Culprit(rank, Reason.STOPPED_ISSUING) for rank in idle & awaited]


def _stopped_early(standing: Standing) -> list[int]:
    """The ranks that stopped issuing, although others with the same unfinished operations went on to one place."""
    ranks_by_waits: dict[tuple, list[int]] = defaultdict(list)
    for rank, waits in standing.waits.items():
        if waits:
            course = tuple((standing.purpose(wait.group), wait.number, wait.name) for wait in waits)
            ranks_by_waits[course].append(rank)
    stopped = []
    for course, ranks in ranks_by_waits.items():
        further = [
            len(others)
            for longer, others in ranks_by_waits.items()
            if len(longer) > len(course) and longer[: len(course)] == course
        ]
        if max(further, default=0) >= max(_LEAST_AGREEING_RANKS, len(ranks) + 1):
            stopped += ranks
    return sorted(stopped)


def _gone(standing: Standing, known: set[int]) -> set[int]:
    """The ranks without a dump in a collective that all the others have reached. Few dumps prove nothing."""
    missing = set(standing.without_dump)
    if len(missing) > standing.size / 2:
        return set()
    gone = set()
    for (group, _), waiting in standing.first_waits.items():
        absent = set(standing.members(group)) - set(waiting)
        is_what_blocks_them = not any(standing.waits[rank][0].is_point_to_point for rank in waiting)
        if absent <= missing and is_what_blocks_them and known.isdisjoint(waiting):
            gone |= absent
    return gone if gone or known else missing


def _deadlocked(standing: Standing) -> list[Culprit]:
    """The few ranks that wait in another group, for ranks that wait for them."""
    if not standing.first_waits:
        return []
    (group, _), waiting = max(standing.first_waits.items(), key=lambda item: len(item[1]))
    found = []
    for rank in sorted(set(standing.members(group)).intersection(standing.dumps) - set(waiting)):
        own = standing.first_collective(rank)
        if own and own.group != group and set(standing.members(own.group)) & set(waiting):
            found.append(Culprit(rank, Reason.ELSEWHERE, own))
    return found if len(found) < len(waiting) else []
