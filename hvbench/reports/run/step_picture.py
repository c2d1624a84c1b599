"""The picture beside the verdict: where a step's time goes on each rank. It has a few bars, however many ranks ran."""

from typing import NamedTuple

import numpy as np

from hvbench import units
from hvbench.analysis.measures.timing import RankTime
from hvbench.analysis.measures.waiting import straggler_seconds
from hvbench.reports.labels import BLUE, BROWN, GREY, INK, ORANGE, PINK, PURPLE, RED, SKY, SLATE, TEAL
from hvbench.reports.outline import Bar, BarChart, BarPart

_MAX_BARS = 8
_MAX_BARS_AT_FAULT = 4
# A part that is smaller than this on every rank is left out of the key.
_LEAST_VISIBLE_SHARE = 0.005

_INPUT = BarPart("input", PINK, "i", text_colour=INK)
_COMPUTE = BarPart("compute", BLUE, "#")
_GPU_IDLE = BarPart("GPU idle", SKY, "_", text_colour=INK)
_SLOWER_RANK = BarPart("waiting for a slower rank", RED, ".")
_EXCHANGE = BarPart("exchange", ORANGE, "x", text_colour=INK)
_EXCHANGE_AND_WAITING = BarPart("exchange and waiting", ORANGE, "w", text_colour=INK)
_UPDATE = BarPart("update", SKY, "u", text_colour=INK)
_USER_CODE = BarPart("your own code", BROWN, "y")
_GC = BarPart("garbage collection", PURPLE, "g")
_COMPILING = BarPart("compiling", TEAL, "c")
_OTHER = BarPart("other", GREY, "o", text_colour=INK)
_NOT_TIMED = BarPart("not timed apart", SLATE, "-")
_PARTS = (
    _INPUT,
    _COMPUTE,
    _GPU_IDLE,
    _SLOWER_RANK,
    _EXCHANGE,
    _EXCHANGE_AND_WAITING,
    _UPDATE,
    _USER_CODE,
    _GC,
    _COMPILING,
    _OTHER,
    _NOT_TIMED,
)


class _RankStep(NamedTuple):
    rank: int
    host: str
    parts_s: dict[BarPart, float]

    @property
    def waited_s(self) -> float:
        """The wait for other ranks. The slowest rank is the one that waits least."""
        return self.parts_s[_SLOWER_RANK] + self.parts_s[_EXCHANGE] + self.parts_s[_EXCHANGE_AND_WAITING]


class _Group(NamedTuple):
    """The ranks whose mean step is one bar."""

    label: str
    note: str
    steps: list[_RankStep]
    is_at_fault: bool = False

    def mean_s(self, part: BarPart) -> float:
        return float(np.mean([step.parts_s[part] for step in self.steps]))


def step_picture(
    ranks: list[RankTime], *, step_s: float | None, exchange_s: float | None, ranks_at_fault: list[int]
) -> BarChart | None:
    """The mean step of each rank, by its parts. None if no rank timed any part of its steps."""
    steps = [_rank_step(rank, step_s, exchange_s) for rank in ranks if has_timed_phases(rank)]
    longest_s = max((sum(step.parts_s.values()) for step in steps), default=0.0)
    if not longest_s:
        return None
    # If every rank is at fault, no rank stands out.
    marked = set(ranks_at_fault) if len(ranks_at_fault) < len(ranks) else set()
    note = ""
    if len(steps) <= _MAX_BARS:
        groups = [_single(step, step.host, is_at_fault=step.rank in marked) for step in steps]
    else:
        groups = _groups_at_fault([step for step in steps if step.rank in marked])
        groups += _other_groups([step for step in steps if step.rank not in marked], are_all=not marked)
        note = "A bar of several ranks is their mean."

    parts = []
    for part in _PARTS:
        if max(group.mean_s(part) for group in groups) >= _LEAST_VISIBLE_SHARE * longest_s:
            parts.append(part)
    bars = [_bar(group, parts) for group in groups]
    return BarChart("Where a step's time goes", parts, bars, note)


def has_timed_phases(rank: RankTime) -> bool:
    return rank.phases.wait_s is not None or rank.phases.input_s is not None


def _rank_step(rank: RankTime, step_s: float | None, exchange_s: float | None) -> _RankStep:
    phases = rank.phases
    parts_s = dict.fromkeys(_PARTS, 0.0)
    parts_s[_INPUT] = phases.input_s or 0.0
    parts_s[_GPU_IDLE] = rank.launch_idle_s or 0.0
    parts_s[_COMPUTE] = (phases.compute_s or 0.0) - parts_s[_GPU_IDLE]
    parts_s[_UPDATE] = phases.update_s or 0.0
    parts_s[_USER_CODE] = rank.interruptions.user_code_s or 0.0
    parts_s[_GC] = rank.interruptions.gc_s or 0.0
    parts_s[_COMPILING] = rank.interruptions.compile_s or 0.0
    parts_s[_OTHER] = (phases.other_s or 0.0) - parts_s[_USER_CODE] - parts_s[_GC] - parts_s[_COMPILING]
    wait_s = phases.wait_s or 0.0
    if exchange_s is None:
        parts_s[_EXCHANGE_AND_WAITING] = wait_s
    else:
        parts_s[_SLOWER_RANK] = straggler_seconds(wait_s, exchange_s)
        parts_s[_EXCHANGE] = wait_s - parts_s[_SLOWER_RANK]
    if step_s is not None and None in phases.parts().values():
        parts_s[_NOT_TIMED] = step_s - sum(parts_s.values())
    return _RankStep(rank.rank, rank.host, {part: max(0.0, seconds) for part, seconds in parts_s.items()})


def _single(step: _RankStep, note: str, is_at_fault: bool = False) -> _Group:
    return _Group(f"rank {step.rank}", note, [step], is_at_fault)


def _groups_at_fault(steps: list[_RankStep]) -> list[_Group]:
    if len(steps) <= _MAX_BARS_AT_FAULT:
        return [_single(step, step.host, is_at_fault=True) for step in steps]
    hosts = {step.host for step in steps}
    where = steps[0].host if len(hosts) == 1 else units.counted(len(hosts), "host")
    return [_Group(units.counted(len(steps), "rank"), where, steps, is_at_fault=True)]


def _other_groups(steps: list[_RankStep], are_all: bool) -> list[_Group]:
    """The slowest and the fastest of the ranks that are not at fault, and between them one bar for the rest."""
    if len(steps) <= _MAX_BARS - _MAX_BARS_AT_FAULT:
        return [_single(step, step.host) for step in steps]
    slowest, *middle, fastest = sorted(steps, key=lambda step: step.waited_s)
    return [
        _single(slowest, "slowest" if are_all else "next slowest"),
        _Group(units.counted(len(middle), "rank"), "the rest", middle),
        _single(fastest, "fastest"),
    ]


def _bar(group: _Group, parts: list[BarPart]) -> Bar:
    return Bar(
        label=group.label,
        note=group.note,
        lengths_s=[group.mean_s(part) for part in parts],
        total_s=sum(group.mean_s(part) for part in _PARTS),
        is_at_fault=group.is_at_fault,
    )
