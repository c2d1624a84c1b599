"""Horovod's timeline. It has a row of nested activities for each tensor, and does not mark steps."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, History, Record, Span
from hvbench.importers.format import Format
from hvbench.importers.options import MAX_RANKS, Options
from hvbench.importers.parsing.trace import Trace
from hvbench.importers.source import NothingUsable, Source

_SIGN = re.compile(r'"ph"\s*:\s*"[MBEXi]"')
_LIBRARIES = ("NCCL_", "MPI_", "GLOO_", "CCL_", "DDL_")


class _Tensor(NamedTuple):
    row: int
    shape: str
    """Unnamed tensors share a row of the trace, and differ only in their shapes."""


class _Interval(NamedTuple):
    start_us: float
    end_us: float


class _Activity(NamedTuple):
    name: str
    start_us: float


@dataclass
class _Step:
    tensors: set[_Tensor] = field(default_factory=set)
    running: list[_Interval] = field(default_factory=list)
    """When a library was running one of the step's allreduces."""
    exchanged_bytes: int | None = 0
    """None once a tensor's size was not given."""
    end_us: float = -math.inf


class _Timeline:
    def __init__(self) -> None:
        self.epoch_us: float | None = None
        self.ranks = 0
        self.libraries: set[str] = set()
        self.gathers = 0
        self.steps: list[Record] = []
        self._step = _Step()
        self._steps_with_tensor: Counter[_Tensor] = Counter()
        self._last_end_us = math.nan
        self._open_by_row: dict[int, list[_Activity]] = defaultdict(list)
        self._running_by_row: dict[int, list[_Interval]] = defaultdict(list)

    def take(self, event: dict[str, Any]) -> None:
        phase = event.get("ph")
        if phase == "X":  # A rank is ready.
            name = str(event.get("name"))
            if name.isdecimal() and self.ranks <= int(name) < MAX_RANKS:
                self.ranks = int(name) + 1
        elif phase == "B":
            self._open_by_row[event["pid"]].append(_Activity(str(event.get("name")), float(event["ts"])))
        elif phase == "E":
            self._end_activity(event)
        elif phase == "M" and "start_time_since_epoch_in_micros" in (event.get("args") or {}):
            self.epoch_us = float(event["args"]["start_time_since_epoch_in_micros"])

    def finish(self) -> None:
        """Ends the last step, unless the timeline stops before all gradients are reduced."""
        if self._step.tensors and self._step.tensors >= self.gradients():
            self._end_step()

    def gradients(self) -> set[_Tensor]:
        """The tensors that most steps reduce. The others are metrics, averaged now and then."""
        return {tensor for tensor, count in self._steps_with_tensor.items() if 2 * count > len(self.steps)}

    def _end_activity(self, event: dict[str, Any]) -> None:
        row = event["pid"]
        still_open = self._open_by_row[row]
        if not still_open:
            return
        name, start_us = still_open.pop()
        interval = _Interval(start_us, float(event["ts"]))
        if name == "ALLREDUCE":
            self._add_allreduce(row, interval, event.get("args") or {})
        elif name == "ALLGATHER":
            self.gathers += 1
        elif name.startswith(_LIBRARIES) and still_open and still_open[-1].name == "ALLREDUCE":
            self._running_by_row[row].append(interval)
            self.libraries.add(name.partition("_")[0].lower())

    def _add_allreduce(self, row: int, interval: _Interval, about: dict[str, Any]) -> None:
        tensor = _Tensor(row, str(about.get("shape", "")))
        if tensor in self._step.tensors:  # A step reduces each gradient once.
            self._end_step()
        step = self._step
        step.tensors.add(tensor)
        step.running += self._running_by_row.pop(row, [interval])
        step.end_us = max(step.end_us, interval.end_us)
        size_bytes = _size_bytes(tensor.shape, str(about.get("dtype")))
        if size_bytes is None or step.exchanged_bytes is None:
            step.exchanged_bytes = None
        else:
            step.exchanged_bytes += size_bytes

    def _end_step(self) -> None:
        """Adds the step's row. A step lasts from the end of the last allreduce before it to the end of its own last."""
        step = self._step
        self._step = _Step()
        start_us = self._last_end_us if self.steps else min(step.running).start_us
        self.steps.append(
            {
                "time_s": start_us / 1e6,
                "step": len(self.steps),
                "span_steps": 1,
                "step_s": (step.end_us - start_us) / 1e6 if self.steps and step.end_us > start_us else None,
                "allreduce_s": _covered_us(step.running) / 1e6,
                "exchanged_bytes": step.exchanged_bytes,
            }
        )
        self._steps_with_tensor.update(step.tensors)
        self._last_end_us = step.end_us


def recognises(source: Source) -> bool:
    return bool(_SIGN.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    timeline = _Timeline()
    for event in Trace(source).events():
        try:
            timeline.take(event)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UserError(f"{source.path} has an event that Horovod does not write: {str(event)[:120]}.") from None
    timeline.finish()
    if not timeline.steps:
        raise NothingUsable(f"{source.path} is a trace, but holds no finished allreduce of a Horovod timeline.")
    gradients = timeline.gradients()
    # A tensor without dimensions is a loss or a count.
    parameters = sum(_value_count(tensor.shape) for tensor in gradients if re.search(r"\d", tensor.shape))
    on_gpus = "nccl" in timeline.libraries
    capture = Capture(
        history=_history(timeline),
        ranks=timeline.ranks or None,
        parameters=parameters or None,
        on_gpus=on_gpus,
        collectives="nccl" if on_gpus else min(timeline.libraries, default=None),
    )
    capture.summary = _summary(capture, len(gradients))
    capture.notes.append("A timeline does not number steps: they count from 0, and one ends when a tensor repeats.")
    if timeline.gathers >= len(timeline.steps):
        capture.notes.append("Its allgathers, which carry sparse gradients, are not in the times, bytes or parameters.")
    return capture


def _history(timeline: _Timeline) -> History:
    steps = timeline.steps
    for row in steps:
        row["time_s"] += (timeline.epoch_us or 0) / 1e6
    span = Span(steps[0]["time_s"], steps[-1]["time_s"] + (steps[-1]["step_s"] or 0))
    return History(steps, span=span, dated=timeline.epoch_us is not None)


def _summary(capture: Capture, tensor_count: int) -> str:
    parts = [units.counted(len(capture.history.steps), "step"), units.counted(tensor_count, "tensor")]
    if capture.parameters:
        parts.append(units.counted(capture.parameters, "parameter"))
    if capture.ranks:
        parts.append(units.counted(capture.ranks, "rank"))
    return ", ".join(parts)


@lru_cache(maxsize=4096)
def _value_count(shape: str) -> int:
    return math.prod(map(int, re.findall(r"\d+", shape)))


@lru_cache(maxsize=4096)
def _size_bytes(shape: str, dtype: str) -> int | None:
    bits = re.search(r"\d+$", dtype)
    if not shape or bits is None:
        return None
    return _value_count(shape) * int(bits[0]) // 8


def _covered_us(intervals: list[_Interval]) -> float:
    """The time that lies in any of the intervals. Fused tensors each repeat the same one."""
    total_us = 0.0
    reached_us = -math.inf
    for start_us, end_us in sorted(intervals):
        total_us += max(0.0, end_us - max(start_us, reached_us))
        reached_us = max(reached_us, end_us)
    return total_us


FORMAT = Format(
    kind="horovod-timeline", description="a Horovod timeline", recognises=recognises, read=read, is_whole_file=True
)
