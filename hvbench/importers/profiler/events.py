"""Sorting a trace's events by what they show. Only their starts and ends are kept, in microseconds."""

import enum
import functools
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from hvbench.importers.parsing.intervals import Spans
from hvbench.importers.parsing.user_lines import users_frames
from hvbench.rundir.manifest import Location

BACKWARD = "the backward pass"
# The categories have had two names each, and ROCm has had some of its own.
_KERNEL_CATEGORIES = frozenset({"kernel", "kernelexecution"})
_COPY_CATEGORIES = frozenset({"gpu_memcpy", "gpu_memset", "memcpy", "memset"})
_RUNTIME_CATEGORIES = frozenset({"cuda_runtime", "cuda_driver", "runtime", "hip_runtime"})
_HOST_CATEGORIES = frozenset({"cpu_op", "operator", "user_annotation", ""})
_COLLECTIVE_KERNEL = re.compile(r"nccl\w*kernel|^(void )?(nccl|rccl|msccl)", re.IGNORECASE)
_COPY_KERNEL = re.compile(r"__amd_rocclr_|Copy(Host|Device)To")
_STEP = re.compile(r"ProfilerStep#(\d{1,15})$")
# What programs call the loading of a batch, as in "## data_load ##" and Lightning's "train_dataloader_next".
_LOADING = re.compile(r"data[ _]?load(ing|er_next)?\b|(next|get|load|fetch)[ _](batch|data)\b", re.IGNORECASE)
_FRAME = re.compile(r"([^;]+)\((\d{1,9})\): ([^;]+)")
_COLLECTIVES = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "send": "send and receive",
    "recv": "send and receive",
    "reduce": "reduce",
    "barrier": "barrier",
}
_VALUE_BYTES = {"double": 8, "long": 8, "float": 4, "int": 4, "half": 2, "bfloat16": 2, "byte": 1, "char": 1}
# Annotations may have a step's number in their names, and then there is no end of them.
_MAX_NAMES = 2_000
_OTHERS = "others"
# No clock that counts microseconds since 1970 has got this far.
_LEAST_NANOSECONDS = 1e17


class _Role(enum.Enum):
    NONE = enum.auto()
    OPERATOR = enum.auto()
    KERNEL = enum.auto()
    COLLECTIVE_KERNEL = enum.auto()
    COPY = enum.auto()
    SYNCHRONISATION = enum.auto()
    STEP = enum.auto()
    LOADER = enum.auto()
    COLLECTIVE_CALL = enum.auto()
    BACKWARD = enum.auto()
    ANNOTATION = enum.auto()


@dataclass
class GpuEvents:
    kernels: dict[str, Spans] = field(default_factory=dict)
    collectives: dict[str, Spans] = field(default_factory=dict)
    copies: Spans = field(default_factory=Spans)
    allreduces: list[tuple[float, float]] = field(default_factory=list)
    """The start and the bytes of each, where the kernel tells them."""


class Events:
    def __init__(self) -> None:
        self.origin_us: float | None = None
        """The trace's time from which the others are counted."""
        self._us_per_unit = 1.0
        self._origin: float = 0
        self.gpus: dict[object, GpuEvents] = defaultdict(GpuEvents)
        self.steps: dict[int, tuple[float, float]] = {}
        self.operators = Spans()
        self.synchronisations = Spans()
        self.loader = Spans()
        self.has_loader_workers: bool | None = None
        self.loader_line: Location | None = None
        self.host_collectives: dict[str, Spans] = {}
        """Those that the CPUs carry out, as under Gloo."""
        self.collective_calls: Counter[str] = Counter()
        self.libraries: set[str] = set()
        self.allreduces: list[tuple[float, float]] = []
        """The start and the bytes of each, where the call tells them."""
        self.annotations: dict[str, Spans] = {}

    def take(self, event: dict[str, Any]) -> None:
        if event.get("ph") != "X":
            return
        name = event["name"]
        role = _role(event.get("cat") or "", name)
        if role is _Role.NONE or event.get("pid") == "CUDA functions":
            return
        if self.origin_us is None:
            self._set_origin(event["ts"])
        start_us = (event["ts"] - self._origin) * self._us_per_unit
        end_us = start_us + event.get("dur", 0) * self._us_per_unit
        # An event whose times the profiler has lost has 0, or a negative length.
        if not event["ts"] or not start_us <= end_us < math.inf:
            return
        if role is _Role.OPERATOR:
            self.operators.add(start_us, end_us)
        elif role in (_Role.KERNEL, _Role.COLLECTIVE_KERNEL, _Role.COPY):
            self._take_from_gpu(role, event, start_us, end_us)
        else:
            self._take_from_host(role, event, start_us, end_us)

    def _set_origin(self, time: float) -> None:
        self._origin = time
        self._us_per_unit = 1e-3 if time > _LEAST_NANOSECONDS else 1.0
        self.origin_us = time * self._us_per_unit

    def _take_from_gpu(self, role: _Role, event: dict[str, Any], start_us: float, end_us: float) -> None:
        arguments = event.get("args") or {}
        gpu = self.gpus[arguments.get("device", event.get("pid"))]
        if role is _Role.KERNEL:
            _spans_of(event["name"], gpu.kernels).add(start_us, end_us)
        elif role is _Role.COPY:
            gpu.copies.add(start_us, end_us)
        else:
            kind = _kind_of_collective(arguments.get("Collective name") or event["name"])
            _spans_of(kind, gpu.collectives).add(start_us, end_us)
            size_bytes = arguments.get("In msg nelems", 0) * _value_bytes(arguments.get("dtype", ""))
            if kind == "all_reduce" and size_bytes > 0:
                gpu.allreduces.append((start_us, size_bytes))

    def _take_from_host(self, role: _Role, event: dict[str, Any], start_us: float, end_us: float) -> None:
        name = event["name"]
        arguments = event.get("args") or {}
        if role is _Role.STEP:
            self.steps.setdefault(int(name.partition("#")[2]), (start_us, end_us))
        elif role is _Role.SYNCHRONISATION:
            self.synchronisations.add(start_us, end_us)
        elif role is _Role.LOADER:
            self.loader.add(start_us, end_us)
            if name.startswith("enumerate(DataLoader)"):
                self.has_loader_workers = self.has_loader_workers or "MultiProcessing" in name
            self.loader_line = self.loader_line or _users_line(arguments.get("Call stack", ""))
        elif role is _Role.COLLECTIVE_CALL:
            self._take_collective_call(name, arguments, start_us, end_us)
        elif role is _Role.BACKWARD:
            _spans_of(BACKWARD, self.annotations).add(start_us, end_us)
        else:
            _spans_of(name, self.annotations).add(start_us, end_us)

    def _take_collective_call(self, name: str, arguments: dict[str, Any], start_us: float, end_us: float) -> None:
        library, _, operation = name.partition(":")
        kind = _kind_of_collective(operation)
        self.libraries.add(library)
        self.collective_calls[kind] += 1
        if library != "nccl":
            _spans_of(kind, self.host_collectives).add(start_us, end_us)
        shapes = arguments.get("Input Dims")
        types = arguments.get("Input type")
        if kind == "all_reduce" and shapes and types:
            self.allreduces.append((start_us, math.prod(map(float, shapes[0])) * _value_bytes(types[0])))


def _spans_of(name: str, by_name: dict[str, Spans]) -> Spans:
    if name not in by_name:
        return by_name.setdefault(name if len(by_name) < _MAX_NAMES else _OTHERS, Spans())
    return by_name[name]


@functools.lru_cache(maxsize=1 << 14)
def _role(category: str, name: str) -> _Role:
    category = category.lower()
    if category in _KERNEL_CATEGORIES:
        if _COLLECTIVE_KERNEL.search(name):
            return _Role.COLLECTIVE_KERNEL
        return _Role.COPY if _COPY_KERNEL.match(name) else _Role.KERNEL
    if category in _COPY_CATEGORIES:
        return _Role.COPY
    if category in _RUNTIME_CATEGORIES:
        return _Role.SYNCHRONISATION if name.endswith("Synchronize") else _Role.NONE
    if category not in _HOST_CATEGORIES:
        return _Role.NONE
    if _STEP.match(name):
        return _Role.STEP
    if name.startswith("enumerate(DataLoader)") or (category == "user_annotation" and _LOADING.search(name)):
        return _Role.LOADER
    if name.startswith(("nccl:", "gloo:", "mpi:")):
        return _Role.COLLECTIVE_CALL
    if name.startswith("autograd::engine::"):
        return _Role.BACKWARD
    if category == "user_annotation" or name.startswith(("Optimizer.", "DistributedDataParallel.")):
        return _Role.ANNOTATION
    return _Role.OPERATOR


def _kind_of_collective(name: str) -> str:
    letters = name.lower().replace("_", "")
    return next((kind for word, kind in _COLLECTIVES.items() if word in letters), "collective")


def _value_bytes(dtype: str) -> int:
    """The size of one value of a type such as `Float`, `c10::BFloat16` or `unsigned char`, or 0 if it is not known."""
    return _VALUE_BYTES.get(re.split("[: ]", dtype.lower())[-1], 0)


def _users_line(call_stack: str) -> Location | None:
    frames = [Location(file=file, line=int(line), function=name) for file, line, name in _FRAME.findall(call_stack)]
    return next(iter(users_frames(frames)), None)
