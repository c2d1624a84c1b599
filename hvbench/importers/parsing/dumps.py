"""One rank's dump from PyTorch's flight recorder: the collectives that it has issued, and how far they got."""

import functools
import json
import re
import sys
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, TypeAdapter

from hvbench.importers.options import MAX_RANKS
from hvbench.importers.parsing.user_lines import users_frames
from hvbench.rundir.manifest import Location

# Ranks that fall out of step hang within a few collectives, so older ones that have finished tell nothing.
_KEPT_FINISHED = 256
_PEER = re.compile(r"\d+(?:->|<-)(\d{1,9})$")


class Operation(NamedTuple):
    group: str
    number: int
    """Its place among the group's collectives, or among this rank's sends and receives."""
    name: str
    """Such as "all_reduce" or "send 0->3"."""
    is_point_to_point: bool
    is_finished: bool
    """What this rank's dump says. Gloo says the same of an operation that has failed or timed out."""
    inputs: str
    """The types and shapes of its tensors."""
    frames: tuple[Location, ...]
    """The user's lines that issued it, the innermost first."""

    @property
    def peer_place(self) -> int | None:
        """The place in its group of the rank that a send or a receive is with."""
        match = _PEER.search(self.name)
        return int(match[1]) if match else None


class Progress(BaseModel):
    """The numbers of a group's last operations on one rank."""

    issued: int = Field(validation_alias="last_enqueued_collective")
    finished: int = Field(validation_alias="last_completed_collective")


def _from_text(ranks: Any) -> Any:
    return json.loads(ranks) if isinstance(ranks, str) else ranks


class Group(BaseModel):
    purpose: str = Field("", validation_alias="desc")
    ranks: Annotated[list[Annotated[int, Field(ge=0, lt=MAX_RANKS)]], BeforeValidator(_from_text)] = []


class _Frame(BaseModel, frozen=True):
    filename: str
    line: int
    name: str


class _Entry(BaseModel):
    pg_id: int = 0
    process_group: tuple[str, str] | str | None = None
    collective_seq_id: int = Field(validation_alias=AliasChoices("collective_seq_id", "seq_id"))
    p2p_seq_id: int = 0
    is_p2p: bool = False
    profiling_name: str
    state: str
    retired: bool = False
    input_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    time_created_ns: int = Field(0, ge=0, lt=2**63)
    frames: Any = ()

    @property
    def group(self) -> str:
        if isinstance(self.process_group, tuple):
            return self.process_group[0]
        return self.process_group or str(self.pg_id)

    @property
    def library(self) -> str:
        return self.profiling_name.partition(":")[0]

    @property
    def number(self) -> int:
        return self.p2p_seq_id if self.is_p2p else self.collective_seq_id


class _Dump(BaseModel):
    version: str
    pg_config: dict[str, Group] = {}
    pg_status: dict[int, Progress] = {}
    entries: list[_Entry] = []


_FRAMES = TypeAdapter(tuple[_Frame, ...])


@dataclass(frozen=True)
class RankDump:
    groups: dict[str, Group]
    progress: dict[str, Progress]
    """By the group's name. A group is missing if the dump does not tell which of its counters are that group's."""
    operations: list[Operation]
    """The oldest first. A dump may hold only those that have not finished."""
    library: str | None
    last_issued_s: float | None
    """Seconds since 1970."""


def rank_dump(content: Any) -> RankDump:
    """A dump from its unpickled or parsed content. Raises pydantic's ValidationError."""
    dump = _Dump.model_validate(content)
    operations = []
    for place, entry in enumerate(dump.entries):
        is_finished = _is_finished(entry, dump.pg_status.get(entry.pg_id))
        if not is_finished or place >= len(dump.entries) - _KEPT_FINISHED:
            operations.append(_operation(entry, is_finished))
    libraries = {entry.library for entry in dump.entries}
    last_issued_ns = max((entry.time_created_ns for entry in dump.entries), default=0)
    return RankDump(
        groups=dump.pg_config,
        progress=_progress_by_name(dump),
        operations=operations,
        library=max(libraries & {"gloo", "nccl"}, default=None),
        last_issued_s=last_issued_ns / 1e9 or None,
    )


def _is_finished(entry: _Entry, progress: Progress | None) -> bool:
    if entry.state == "completed":
        return True
    # Gloo's threads overwrite one counter in the order in which they end, so it can stay behind for good.
    if entry.library == "gloo":
        return entry.retired
    # An operation without CUDA events of its own keeps its first state and is only retired.
    return entry.retired and (progress is None or entry.is_p2p or entry.number <= progress.finished)


def _operation(entry: _Entry, is_finished: bool) -> Operation:
    name = entry.profiling_name.rpartition(":")[2]
    may_be_awaited = not is_finished or entry.library == "gloo"
    shapes = ", ".join(map(str, entry.input_sizes))
    return Operation(
        group=sys.intern(entry.group),
        number=entry.number,
        name=sys.intern(name.strip("_").removesuffix("_base")),
        is_point_to_point=entry.is_p2p or name.startswith(("send", "recv")),
        is_finished=is_finished,
        inputs=sys.intern(" ".join([*dict.fromkeys(entry.input_dtypes), shapes])),
        frames=_users_lines(_FRAMES.validate_python(entry.frames)) if may_be_awaited else (),
    )


@functools.lru_cache(maxsize=1024)
def _users_lines(stack: tuple[_Frame, ...]) -> tuple[Location, ...]:
    """Every step of every rank repeats a few stacks, which the cache lets them share."""
    locations = [Location(file=frame.filename, line=frame.line, function=frame.name) for frame in stack]
    return tuple(users_frames(locations))


def _progress_by_name(dump: _Dump) -> dict[str, Progress]:
    """The counters are kept by a number of the rank's own. Names and numbers both rise as groups are made."""
    names = {entry.pg_id: entry.group for entry in dump.entries}
    if len(dump.pg_config) == len(dump.pg_status) and all(
        name.isdecimal() and len(name) < 9 for name in dump.pg_config
    ):
        in_order = dict(zip(sorted(dump.pg_status), sorted(dump.pg_config, key=int), strict=True))
        if names.items() <= in_order.items():
            names = in_order
    return {names[number]: progress for number, progress in dump.pg_status.items() if number in names}
