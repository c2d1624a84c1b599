"""Horovod's timeline. It has a row of nested activities for each tensor, and does not mark steps."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, History, Record, Span
from hvbench.importers.options import MAX_RANKS, Options
from hvbench.importers.source import NothingUsable, Source
from hvbench.importers.trace import events

_SIGN = re.compile(r'"ph"\s*:\s*"[MBEXi]"')
_PYTORCH_SIGN = re.compile(r'"(?:schemaVersion|deviceProperties|distributedInfo)"\s*:')
_LIBRARIES = ("NCCL_", "MPI_", "GLOO_", "CCL_", "DDL_")

_Tensor = tuple[int, str]
"""Its row in the trace, and its shape: unnamed tensors share a row."""


@dataclass
class _Step:
    tensors: set[_Tensor] = field(default_factory=set)
    running_us: list[Span] = field(default_factory=list)
    exchanged_bytes: int | None = 0
    end_us: float = -math.inf


class _Timeline:
    def __init__(self) -> None:
        self.epoch_us: float | None = None
        self.ranks = 0
        self.libraries: set[str] = set()
        self.gathers = 0
        self.steps: list[Record] = []
        self.counts: Counter[_Tensor] = Counter()
        self.step = _Step()
        self._last_end_us = math.nan
        self._open: dict[int, list[tuple[str, float]]] = defaultdict(list)
        self._running_us: dict[int, list[Span]] = defaultdict(list)

    def take(self, event: dict[str, Any]) -> None:
        phase = event.get("ph")
        if phase == "X":  # A rank is ready.
            if (name := str(event.get("name"))).isdecimal() and self.ranks <= int(name) < MAX_RANKS:
                self.ranks = int(name) + 1
        elif phase == "B":
            self._open[event["pid"]].append((str(event.get("name")), float(event["ts"])))
        elif phase == "E" and (stack := self._open[event["pid"]]):
            name, start_us = stack.pop()
            span_us = start_us, float(event["ts"])
            if name == "ALLREDUCE":
                self._allreduce(event["pid"], span_us, event.get("args") or {})
            elif name.startswith(_LIBRARIES) and stack and stack[-1][0] == "ALLREDUCE":
                self._running_us[event["pid"]].append(span_us)
                self.libraries.add(name.partition("_")[0].lower())
            self.gathers += name == "ALLGATHER"
        elif phase == "M" and "start_time_since_epoch_in_micros" in (event.get("args") or {}):
            self.epoch_us = float(event["args"]["start_time_since_epoch_in_micros"])

    def _allreduce(self, row: int, span_us: Span, about: dict[str, Any]) -> None:
        tensor = row, str(about.get("shape", ""))
        if tensor in self.step.tensors:  # A step reduces each gradient once.
            self.end_step()
        step, size_bytes = self.step, _size_bytes(tensor[1], str(about.get("dtype")))
        step.tensors.add(tensor)
        step.running_us += self._running_us.pop(row, [span_us])
        step.end_us = max(step.end_us, span_us[1])
        known = size_bytes is not None and step.exchanged_bytes is not None
        step.exchanged_bytes = (step.exchanged_bytes or 0) + (size_bytes or 0) if known else None

    def end_step(self) -> None:
        """A step lasts from the end of the last allreduce before it to the end of its own last."""
        step, self.step = self.step, _Step()
        start_us = self._last_end_us if self.steps else min(step.running_us)[0]
        self.steps.append(
            {
                "time_s": start_us / 1e6,
                "step": len(self.steps),
                "span_steps": 1,
                "step_s": (step.end_us - start_us) / 1e6 if self.steps and step.end_us > start_us else None,
                "allreduce_s": _union_us(step.running_us) / 1e6,
                "exchanged_bytes": step.exchanged_bytes,
            }
        )
        self.counts.update(step.tensors)
        self._last_end_us = step.end_us

    def gradients(self) -> set[_Tensor]:
        """Tensors that most steps reduce. The others are metrics, averaged now and then."""
        return {tensor for tensor, count in self.counts.items() if 2 * count > len(self.steps)}


def recognises(source: Source) -> bool:
    return bool(_SIGN.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    if _PYTORCH_SIGN.search(source.opening):
        raise NothingUsable(
            f"{source.path} is a trace of PyTorch's profiler, which hvbench does not read. "
            "The only trace that it reads is the timeline that HOROVOD_TIMELINE records."
        )
    timeline = _Timeline()
    for event in events(source):
        try:
            timeline.take(event)
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{source.path} has an event that Horovod does not write: {str(event)[:120]}.") from None
    if timeline.step.tensors and timeline.step.tensors >= timeline.gradients():
        timeline.end_step()
    if not timeline.steps:
        raise NothingUsable(f"{source.path} is a trace, but holds no finished allreduce of a Horovod timeline.")
    steps, gradients = timeline.steps, timeline.gradients()
    for row in steps:
        row["time_s"] += (timeline.epoch_us or 0) / 1e6
    span = steps[0]["time_s"], steps[-1]["time_s"] + (steps[-1]["step_s"] or 0)
    capture = Capture("", history=History(steps, span=span, dated=timeline.epoch_us is not None))
    capture.ranks, capture.on_gpus = timeline.ranks or None, "nccl" in timeline.libraries
    capture.collectives = "nccl" if capture.on_gpus else min(timeline.libraries, default=None)
    # A tensor without dimensions is a loss or a count.
    capture.parameters = sum(_values(shape) for _, shape in gradients if re.search(r"\d", shape)) or None
    parts = [units.counted(len(steps), "step"), units.counted(len(gradients), "tensor")]
    parts += [units.counted(capture.parameters, "parameter")] if capture.parameters else []
    parts += [units.counted(capture.ranks, "rank")] if capture.ranks else []
    capture.summary = ", ".join(parts)
    capture.notes.append("A timeline does not number steps: they count from 0, and one ends when a tensor repeats.")
    if timeline.gathers >= len(steps):
        capture.notes.append("Its allgathers, which carry sparse gradients, are not in the times, bytes or parameters.")
    return capture


@lru_cache(maxsize=4096)
def _values(shape: str) -> int:
    return math.prod(map(int, re.findall(r"\d+", shape)))


@lru_cache(maxsize=4096)
def _size_bytes(shape: str, dtype: str) -> int | None:
    bits = re.search(r"\d+$", dtype)
    return _values(shape) * int(bits[0]) // 8 if shape and bits else None


def _union_us(spans_us: list[Span]) -> float:
    """Fused tensors each repeat the same interval."""
    total_us, reached_us = 0.0, -math.inf
    for start_us, end_us in sorted(spans_us):
        total_us += max(0.0, end_us - max(start_us, reached_us))
        reached_us = max(reached_us, end_us)
    return total_us
