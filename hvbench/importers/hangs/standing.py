"""Where each rank of a job stood when it wrote its dump."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from hvbench.importers.parsing.dumps import Operation, Progress, RankDump


class Standing:
    def __init__(self, dumps: dict[int, RankDump], stated_ranks: int | None) -> None:
        self.dumps = dumps
        self._groups = {name: group for dump in dumps.values() for name, group in dump.groups.items()}
        listed = [rank for group in self._groups.values() for rank in group.ranks]
        self.size = max(stated_ranks or 0, max([*dumps, *listed]) + 1)
        self.without_dump = sorted(set(range(self.size)) - set(dumps))
        self.on_gloo = any(dump.library == "gloo" for dump in dumps.values())

    def members(self, group: str) -> Sequence[int]:
        """The ranks of a group. The list of the group of all ranks may be left empty."""
        if group in self._groups and self._groups[group].ranks:
            return self._groups[group].ranks
        if group in ("", "0"):
            return range(self.size)
        return [rank for rank, issued in self.collectives.items() if group in issued]

    def purpose(self, group: str) -> str | None:
        """What the program calls a group, such as TENSOR_MODEL_PARALLEL_GROUP."""
        purpose = self._groups[group].purpose if group in self._groups else ""
        return None if purpose in ("", "undefined") else purpose

    @cached_property
    def collectives(self) -> dict[int, dict[str, dict[int, Operation]]]:
        """By rank, group and number. Of several that were coalesced under one number, the last stands for all."""
        by_rank: dict[int, dict[str, dict[int, Operation]]] = {}
        for rank, dump in self.dumps.items():
            by_rank[rank] = {}
            for operation in dump.operations:
                if not operation.is_point_to_point:
                    by_rank[rank].setdefault(operation.group, {})[operation.number] = operation
        return by_rank

    @cached_property
    def by_collective(self) -> dict[tuple[str, int], dict[int, Operation]]:
        """For a collective's group and number, what each rank issued as it."""
        operations: dict[tuple[str, int], dict[int, Operation]] = defaultdict(dict)
        for rank, by_group in self.collectives.items():
            for group, issued in by_group.items():
                for number, operation in issued.items():
                    operations[group, number][rank] = operation
        return dict(operations)

    @cached_property
    def waits(self) -> dict[int, list[Operation]]:
        """Each rank's unfinished operations, the oldest first."""
        unfinished = {rank: _unfinished(dump) for rank, dump in self.dumps.items()}
        if any(unfinished.values()) and not self.on_gloo:
            return unfinished
        waits = {
            rank: [operation for operation in dump.operations if self._cannot_have_finished(rank, operation)]
            for rank, dump in self.dumps.items()
        }
        return waits if any(waits.values()) else unfinished

    @cached_property
    def first_waits(self) -> dict[tuple[str, int], list[int]]:
        """For a collective's group and number, the ranks whose oldest unfinished collective it is."""
        ranks = defaultdict(list)
        for rank in sorted(self.waits):
            collective = self.first_collective(rank)
            if collective:
                ranks[collective.group, collective.number].append(rank)
        return dict(ranks)

    def first_collective(self, rank: int) -> Operation | None:
        return next((operation for operation in self.waits[rank] if not operation.is_point_to_point), None)

    def has_issued(self, rank: int, group: str, number: int) -> bool:
        return self._last_issued(rank, group) >= number

    def last_finished(self, rank: int, group: str) -> int:
        """The number of the last of a group's collectives that a rank has finished, or -1 if that is not known."""
        issued = self.collectives[rank].get(group)
        if issued:
            unfinished = [number for number, operation in issued.items() if not operation.is_finished]
            return min(unfinished) - 1 if unfinished else max(issued)
        progress = self._progress(rank, group)
        return progress.finished if progress else -1

    def _cannot_have_finished(self, rank: int, operation: Operation) -> bool:
        """Judge an operation by the dumps of its whole group.

        One rank's word is not enough. A collective that has timed out can read as finished, and Gloo marks one as
        finished only some time after its caller has gone on.
        """
        if operation.is_point_to_point:
            return not operation.is_finished
        group = operation.group
        if (group, operation.number) in self._finished_nowhere:
            return True
        last_common = self._last_issued_by_all[group]
        if last_common < 0:
            # A member's dump has no trace of the group, perhaps because newer entries have filled its buffer.
            return not operation.is_finished or self.dumps[rank].operations[-1].group == group
        return operation.number > last_common

    @cached_property
    def _finished_nowhere(self) -> set[tuple[str, int]]:
        """The collectives that no member has finished, or for which Gloo's members issued different kinds."""
        found = set()
        for collective, operations in self.by_collective.items():
            is_finished = any(operation.is_finished for operation in operations.values())
            names = {operation.name for operation in operations.values()}
            if not is_finished or (self.on_gloo and len(names) > 1):
                found.add(collective)
        return found

    @cached_property
    def _last_issued_by_all(self) -> dict[str, int]:
        """For each group, the last collective that all its members with a dump have issued, or -1 if not known."""
        numbers = {}
        for group in {group for group, _ in self.by_collective}:
            members = [member for member in self.members(group) if member in self.dumps]
            numbers[group] = min((self._last_issued(member, group) for member in members), default=-1)
        return numbers

    def _last_issued(self, rank: int, group: str) -> int:
        issued = self.collectives[rank].get(group)
        if issued:
            return max(issued)
        progress = self._progress(rank, group)
        return progress.issued if progress else -1

    def _progress(self, rank: int, group: str) -> Progress | None:
        """A group's counters, unless they may have been set by a send or a receive, which count apart."""
        if group in self._groups_with_sends:
            return None
        return self.dumps[rank].progress.get(group)

    @cached_property
    def _groups_with_sends(self) -> set[str]:
        operations = (operation for dump in self.dumps.values() for operation in dump.operations)
        return {operation.group for operation in operations if operation.is_point_to_point}


def _unfinished(dump: RankDump) -> list[Operation]:
    if dump.operations:
        return [operation for operation in dump.operations if not operation.is_finished]
    # A dump may have been written with its counters alone.
    return [
        Operation(group, progress.finished + 1, "collective", False, is_finished=False, inputs="", frames=())
        for group, progress in dump.progress.items()
        if progress.issued > progress.finished >= 0
    ]
