"""Where in the user's code each rank's time went. Each line of a rank's file is JSON with the totals so far."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from hvbench.errors import UserError
from hvbench.rundir.layout import host_folder, rank_lines
from hvbench.rundir.manifest import Launch, Location

_MAX_TOTALS_BYTES = 1 << 19


class TimeAtLine(BaseModel):
    phase: str
    location: Location
    seconds: float = Field(ge=0, lt=1e12)


class _Totals(BaseModel):
    time_s: float
    lines: list[TimeAtLine]


def append_totals(folder: Path, rank: int, time_s: float, lines: Iterable[TimeAtLine]) -> None:
    totals = _Totals(time_s=time_s, lines=list(lines))
    with rank_lines(folder, rank).open("ab") as file:
        file.write(json.dumps(totals.model_dump()).encode() + b"\n")


def read_lines(launch_folder: Path, launch: Launch) -> dict[int, list[TimeAtLine]]:
    """The last totals of each rank that has any."""
    if launch.program is None:
        return {}
    paths = {rank.rank: rank_lines(host_folder(launch_folder, rank.host), rank.rank) for rank in launch.ranks}
    return {rank: _last_totals(path) for rank, path in paths.items() if path.is_file()}


def _last_totals(path: Path) -> list[TimeAtLine]:
    """A line that is cut off, by a kill or by a full disk, is passed over."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_TOTALS_BYTES))
        tail = file.read()
    for line in reversed(tail.splitlines()):
        try:
            return _Totals.model_validate(json.loads(line)).lines
        except ValidationError as error:
            raise UserError(
                f"{path} is damaged or was edited ({error.errors()[0]['msg']}). Move it away to report on the rest."
            ) from None
        except (ValueError, RecursionError):
            continue
    return []
