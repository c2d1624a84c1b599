"""The dump that PyTorch's flight recorder writes for each rank when a collective times out, as a pickle or as JSON."""

import json
import re
from typing import Any

from pydantic import ValidationError

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, RankedDump
from hvbench.importers.format import Format
from hvbench.importers.options import MAX_RANKS, Options
from hvbench.importers.parsing.dumps import RankDump, rank_dump
from hvbench.importers.source import DamagedPart, NothingUsable, Source
from hvbench.inert_pickle import NotPlain, plain_data

MAX_DUMP_BYTES = 100_000_000
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")
_PICKLE_KEYS = (b"pg_config", b"pg_status", b"profiling_name")
_JSON_KEY = re.compile(r'"(?:pg_status|collective_seq_id)"\s*:')
_RANK_IN_NAME = re.compile(r"rank[-_]?(\d{1,9})|(\d{1,9})(?:\.[a-z]+)*$", re.IGNORECASE)


def recognises(source: Source) -> bool:
    if _PICKLE_START.match(source.head):
        return True
    return source.opening.startswith("{") and bool(_JSON_KEY.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    is_pickle = bool(_PICKLE_START.match(source.head))
    if is_pickle and not any(key in source.head for key in _PICKLE_KEYS):
        raise NothingUsable(f"{source.path} is a pickle, but no dump of PyTorch's flight recorder, or only its start.")
    try:
        dump = rank_dump(_content(source, is_pickle))
    except NotPlain:
        raise DamagedPart(
            f"{source.path} names a class or a function, which no flight recorder's dump does. Nothing of it was run."
        ) from None
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        where = ".".join(map(str, problem["loc"]))
        raise DamagedPart(f"{source.path} is no whole flight recorder's dump: {where}: {problem['msg']}.") from None
    except (ValueError, RecursionError):
        raise DamagedPart(f"{source.path} is a flight recorder's dump that is cut off or damaged.") from None
    rank = _rank(source, dump)
    unfinished = sum(not operation.is_finished for operation in dump.operations)
    return Capture(
        summary=f"rank {rank}, {units.counted(unfinished, 'unfinished operation')}",
        dump=RankedDump(rank, dump),
        collectives=dump.library,
        on_gpus=dump.library == "nccl",
    )


def _content(source: Source, is_pickle: bool) -> Any:
    if source.size_bytes > MAX_DUMP_BYTES:
        raise UserError(f"{source.path} is over {units.size(MAX_DUMP_BYTES)}, the limit for a flight recorder's dump.")
    return plain_data(source.path.read_bytes()) if is_pickle else json.loads("".join(source.chunks()))


def _rank(source: Source, dump: RankDump) -> int:
    """A dump does not hold its rank, but that is a member of all its groups."""
    memberships = [set(group.ranks) for group in dump.groups.values() if group.ranks]
    possible = set.intersection(*memberships) if memberships else set()
    if len(possible) == 1:
        return possible.pop()
    match = _RANK_IN_NAME.search(source.path.name)
    rank = int(match[1] or match[2]) if match else MAX_RANKS
    if rank >= MAX_RANKS or (possible and rank not in possible):
        raise UserError(
            f"{source.path} is a flight recorder's dump, but its name does not tell of which rank. "
            "Let the name end in the rank's number, as PyTorch does."
        )
    return rank


FORMAT = Format(
    kind="flight-recorder",
    description="a flight recorder's dump",
    recognises=recognises,
    read=read,
    is_whole_file=True,
)
