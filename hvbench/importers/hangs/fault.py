"""The fault that a job's dumps show, with its message."""

from collections import defaultdict

from hvbench import units
from hvbench.importers.hangs.culprits import Culprit, Reason, culprits_in
from hvbench.importers.hangs.standing import Standing
from hvbench.importers.parsing.dumps import Operation
from hvbench.rundir.manifest import Fault, Location, StackGroup

_MAX_STACK_GROUPS = 32
_NO_CULPRIT = "The dumps show no rank at fault."
_ALL_ARRIVED = (
    "Every rank of that group has issued it, so look at the network, and at NCCL's warnings under NCCL_DEBUG=WARN. "
    "A GPU that has failed looks the same: `dmesg` on each host shows its Xid."
)
_ALL_ARRIVED_ON_GLOO = (
    "Every rank of that group has issued it, so look at the network, and at the interface in GLOO_SOCKET_IFNAME."
)
_WHAT_TO_CHECK = {
    Reason.MISMATCH: "Find the branch or the batch that differs between the ranks.",
    Reason.DEVICE_STUCK: "A GPU or its link has failed: look for an Xid in `dmesg`, and for a CUDA error in the log.",
    Reason.STOPPED_ISSUING: "A rank that issues none has failed, or is stuck in other code: read its log.",
    Reason.NO_DUMP: "A rank that was killed, or whose host went down, writes none. If you have it, import it too.",
    Reason.ALONE: "Look for a collective under a branch such as `if rank == 0`, or read the others' logs for an error.",
    Reason.ELSEWHERE: "All ranks must issue their collectives in the same order.",
}


def fault_in(standing: Standing) -> Fault | None:
    """None if no rank waits for anything."""
    culprits = culprits_in(standing)
    ranks = [culprit.rank for culprit in culprits]
    waiting, operation = _main_wait(standing, set(ranks))
    if operation is None:
        return None
    verb = "waits" if len(waiting) == 1 else "wait"
    wait = f"{units.ranks(waiting).capitalize()} {verb} in {_described(operation, standing)}"
    if any(culprit.reason is Reason.MISMATCH for culprit in culprits):
        wait += f" with {operation.inputs or 'no tensor'}"
    wait += f", at {operation.frames[0].place}." if operation.frames else "."
    if culprits:
        checks = dict.fromkeys(_WHAT_TO_CHECK[culprit.reason] for culprit in culprits)
        sentences = [*_blame(culprits, standing), wait, *checks]
    else:
        sentences = [wait, *_without_culprit(operation, standing)]
    # A rank that issued nothing has no line of its own, so it gets that of the collective which it left out.
    frames = [culprit.operation.frames for culprit in culprits if culprit.operation] or [operation.frames]
    return Fault(
        kind="hung",
        rank=ranks[0] if ranks else None,
        ranks=ranks,
        step=None,
        phase="a collective",
        group=operation.group,
        group_purpose=standing.purpose(operation.group),
        collective=operation.name,
        collective_number=operation.number,
        message=" ".join(sentences),
        location=next((stack[0] for stack in frames if stack), None),
        stacks=_stack_groups(standing, set(ranks)),
    )


def _main_wait(standing: Standing, at_fault: set[int]) -> tuple[list[int], Operation | None]:
    """The operation that the most ranks wait in first, of those in a group with a rank at fault."""
    by_operation: dict[tuple[str, int, str], list[int]] = defaultdict(list)
    operations: dict[tuple[str, int, str], Operation] = {}
    for rank, waits in sorted(standing.waits.items()):
        if waits:
            operation = standing.first_collective(rank) or waits[0]
            key = (operation.group, operation.number, operation.name)
            by_operation[key].append(rank)
            operations.setdefault(key, operation)
    if not operations:
        return [], None

    def weight(key: tuple[str, int, str]) -> tuple[bool, bool, int]:
        innocent = set(by_operation[key]) - at_fault
        is_with_culprit = not at_fault.isdisjoint(standing.members(key[0]))
        return bool(innocent) and is_with_culprit, not operations[key].is_point_to_point, len(innocent)

    main = max(operations, key=weight)
    return [rank for rank in by_operation[main] if rank not in at_fault] or by_operation[main], operations[main]


def _described(operation: Operation, standing: Standing) -> str:
    """Such as "all_reduce 812 of group 3 (DATA_PARALLEL_GROUP)"."""
    purpose = standing.purpose(operation.group)
    text = f"{operation.name} {operation.number} of group {operation.group or 0}"
    return f"{text} ({purpose})" if purpose else text


def _blame(culprits: list[Culprit], standing: Standing) -> list[str]:
    ranks_by_deed: dict[str, list[int]] = defaultdict(list)
    for culprit in culprits:
        ranks_by_deed[_deed(culprit, standing)].append(culprit.rank)
    return [f"{units.ranks(ranks).capitalize()} {deed}." for deed, ranks in ranks_by_deed.items()]


def _deed(culprit: Culprit, standing: Standing) -> str:
    operation = culprit.operation
    if culprit.reason is Reason.DEVICE_STUCK:
        return "never finished collectives that other members did finish"
    if operation is None:
        return "left no dump" if culprit.reason is Reason.NO_DUMP else "stopped issuing collectives before the others"
    if culprit.reason is Reason.MISMATCH:
        return f"issued {_described(operation, standing)} with {operation.inputs or 'no tensor'}"
    if culprit.reason is Reason.ALONE:
        return f"issued {operation.name}, and most ranks did not"
    return f"went into {_described(operation, standing)} first"


def _without_culprit(operation: Operation, standing: Standing) -> list[str]:
    members = set(standing.members(operation.group))
    missing = sorted(members.intersection(standing.without_dump))
    if missing:
        return [_NO_CULPRIT, f"Import those of {units.ranks(missing)} too."]
    # Gloo's members time out one by one, and those that have done so no longer wait.
    if standing.on_gloo and all(standing.has_issued(rank, operation.group, operation.number) for rank in members):
        return [_NO_CULPRIT, _ALL_ARRIVED_ON_GLOO]
    if members == set(standing.first_waits.get((operation.group, operation.number), ())):
        return [_NO_CULPRIT, _ALL_ARRIVED]
    return [_NO_CULPRIT, "Dumps that were asked for at different moments of a healthy job look like this too."]


def _stack_groups(standing: Standing, at_fault: set[int]) -> list[StackGroup]:
    """The ranks by their oldest unfinished operation, those at fault first."""
    ranks_by_place: dict[tuple[str, tuple[Location, ...]], list[int]] = defaultdict(list)
    for rank, waits in sorted(standing.waits.items(), key=lambda item: (item[0] not in at_fault, item[0])):
        operation = standing.first_collective(rank) or next(iter(waits), None)
        place = (_described(operation, standing), operation.frames) if operation else ("no collective", ())
        ranks_by_place[place].append(rank)
    groups = [
        StackGroup(
            ranks=sorted(ranks), step=None, phase=phase, is_waiting=bool(standing.waits[ranks[0]]), frames=list(frames)
        )
        for (phase, frames), ranks in ranks_by_place.items()
    ]
    return groups[:_MAX_STACK_GROUPS]
