"""The JSON that nccl-tests writes with -J, as the lines that the same start printed."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import BaseModel, Field

from hvbench.importers.options import MAX_RANKS
from hvbench.importers.parsing.whole_json import read_json
from hvbench.importers.source import Source

SIGN = re.compile(r'\A\{(?=.*"nccl_version"\s*:)(?=.*"(?:start_time|args)"\s*:)', re.DOTALL)
_Count = Annotated[int, Field(ge=1, le=256)]


class _Device(BaseModel):
    rank: int
    group: int = 0
    hostname: str
    device_info: str = ""


class _Config(BaseModel):
    nthreads: _Count
    ngpus: _Count
    iterations: int
    devices: list[_Device] = []
    """The first of each process."""


class _Times(BaseModel):
    time: float | None = None
    cpu_time: float | None = None
    alg_bw: float
    bus_bw: float
    nwrong: float | None = None


class _Result(BaseModel):
    size: int
    count: int
    type: str
    redop: str
    root: str
    out_of_place: _Times | None = None
    in_place: _Times | None = None


class _File(BaseModel):
    args: list[str] = []
    config: _Config
    results: list[_Result] = []


def printed_lines(source: Source) -> Iterator[str]:
    file = read_json(source, _File, "the JSON of nccl-tests", "Give what the test printed instead.")
    config = file.config
    yield from file.args[:1]
    yield f"# nThread {config.nthreads} nGpus {config.ngpus} iters: {config.iterations}"
    ranks_each = config.nthreads * config.ngpus
    for device in config.devices[: MAX_RANKS // ranks_each]:
        for rank in range(device.rank, device.rank + ranks_each):
            yield f"# Rank {rank} Group {device.group} on {device.hostname} device 0 [0] {device.device_info}"
    if any(result.in_place and result.in_place.time is None for result in file.results):
        yield "# size count type cputime algbw busbw"
    for result in file.results:
        if result.in_place:
            message = f"{result.size} {result.count} {result.type} {result.redop} {result.root}"
            yield f"{message} {_cells(result.out_of_place or result.in_place)} {_cells(result.in_place)}"


def _cells(times: _Times) -> str:
    wrong = "N/A" if times.nwrong is None else f"{times.nwrong:.0f}"
    return f"{times.time or times.cpu_time or 0:.2f} {times.alg_bw:.2f} {times.bus_bw:.2f} {wrong}"
