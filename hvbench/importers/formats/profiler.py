"""A trace of PyTorch's profiler. It shows one rank."""

import re
from typing import Annotated

import pandas as pd
from pydantic import BaseModel, Field, ValidationError

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, RankSteps
from hvbench.importers.format import Format
from hvbench.importers.options import MAX_RANKS, Options
from hvbench.importers.parsing.intervals import covered_by
from hvbench.importers.parsing.trace import Trace
from hvbench.importers.profiler import breakdown
from hvbench.importers.profiler.events import Events, GpuEvents
from hvbench.importers.profiler.windows import steps_in
from hvbench.importers.source import DamagedPart, NothingUsable, Source
from hvbench.rundir.manifest import Profile, ProgramFacts

_SIGN = re.compile(
    r'"(?:schemaVersion|deviceProperties|distributedInfo)"\s*:\s*[\d\[{]|"ProfilerStep#\d|"CPU functions"'
    r'|"cat"\s*:\s*"(?:cpu_op|user_annotation|python_function|cuda_runtime|kernel|Kernel|Operator)"'
)
_RANK_IN_NAME = re.compile(r"(?:rank|worker)[-_]?(\d{1,5})(?!\d)", re.IGNORECASE)
_YEAR_2001_S = 1e9
_YEAR_2100_S = 4.1e9
_CUT_OFF = (
    "It is cut off. A trace has its kernels last and in no order, so only the steps' times and the loader's are read."
)
_NO_KERNELS = "It has no kernels. Add `ProfilerActivity.CUDA` to the profiler's activities to see the GPU's time."


class _Distribution(BaseModel):
    backend: str = ""
    rank: Annotated[int, Field(ge=0, lt=MAX_RANKS)] | None = None
    world_size: Annotated[int, Field(ge=1, le=MAX_RANKS)] | None = None


class _Facts(BaseModel):
    distribution: _Distribution = Field(_Distribution(), validation_alias="distributedInfo")
    origin_ns: float = Field(0, validation_alias="baseTimeNanoseconds")
    host_name: str = ""


def recognises(source: Source) -> bool:
    is_a_trace = '"traceEvents"' in source.opening or '"ph"' in source.opening
    return is_a_trace and bool(_SIGN.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    trace = Trace(source, ("distributedInfo", "baseTimeNanoseconds", "host_name"))
    events = Events()
    for event in trace.events():
        try:
            events.take(event)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            raise UserError(f"{source.path} has an event that PyTorch does not write: {str(event)[:120]}.") from None
    try:
        facts = _Facts.model_validate(trace.facts)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{source.path} is damaged: {problem['loc'][-1]}: {problem['msg']}.") from None
    if trace.is_cut_off and not events.steps:
        raise DamagedPart(f"{source.path} is a trace of PyTorch's profiler that is cut off before its first step.")

    libraries = events.libraries | set(re.findall("nccl|gloo|mpi", facts.distribution.backend))
    capture = Capture(ranks=facts.distribution.world_size, program=_program(events), on_gpus=bool(events.gpus))
    capture.collectives = max(events.libraries or libraries, default=None)
    capture.on_gpus |= capture.collectives == "nccl"
    steps, profile = _steps(events, trace.is_cut_off, capture)
    if steps.empty:
        raise NothingUsable(f"{source.path} is a trace of PyTorch's profiler, but holds no step, operator or kernel.")

    rank = facts.distribution.rank
    if rank is None and (in_name := _RANK_IN_NAME.search(source.path.name)):
        rank = int(in_name[1])
    steps["rank"] = rank or 0
    steps["time_s"] += (events.origin_us or 0) / 1e6 + facts.origin_ns / 1e9
    capture.rank_steps = RankSteps(
        steps,
        dated=_YEAR_2001_S < steps["time_s"].min() < _YEAR_2100_S,
        knows_ranks=facts.distribution.rank is not None,
        profile=profile,
        loader_line=events.loader_line,
        is_warm=True,
    )
    if facts.host_name and facts.distribution.rank is not None:
        capture.host_of_rank[facts.distribution.rank] = facts.host_name
    mean = units.duration(steps["step_s"].mean())
    capture.summary = f"{units.counted(len(steps), 'step')} of {mean}" + ("" if rank is None else f" on rank {rank}")
    return capture


def _steps(events: Events, is_cut_off: bool, capture: Capture) -> tuple[pd.DataFrame, Profile | None]:
    """The steps, with their times counted from the events' origin."""
    gpu = None if is_cut_off else _busiest_gpu(events, capture.notes)
    windows = steps_in(events, breakdown.busy_on(gpu) if gpu else covered_by(), capture.notes)
    if not len(windows.numbers):
        return pd.DataFrame(), None
    profile = None
    if gpu:
        columns, profile = breakdown.on_a_gpu(events, gpu, windows)
    elif is_cut_off or capture.on_gpus or len(events.synchronisations):
        capture.notes.append(_CUT_OFF if is_cut_off else _NO_KERNELS)
        if is_cut_off and not events.gpus and len(windows.numbers) > 1:
            windows = windows.only(slice(-1))
        columns = breakdown.of_the_host_alone(events, windows)
    else:
        capture.notes.append("It has no kernels, so it is read as a job on CPUs.")
        columns, profile = breakdown.on_cpus(events, windows)
    times = {"time_s": windows.starts_us / 1e6, "step": windows.numbers, "step_s": windows.lengths_us / 1e6}
    return pd.DataFrame(times | columns), profile


def _busiest_gpu(events: Events, notes: list[str]) -> GpuEvents | None:
    def kernels_us(gpu: GpuEvents) -> float:
        kernels = covered_by(*gpu.kernels.values())
        return float((kernels.ends - kernels.starts).sum())

    working = [gpu for gpu in events.gpus.values() if gpu.kernels]
    if len(working) > 1:
        notes.append(f"It shows {len(working)} GPUs in one process, and only the busiest is read.")
    return max(working, key=kernels_us, default=None)


def _program(events: Events) -> ProgramFacts:
    program = ProgramFacts(framework="pytorch", has_loader_workers=events.has_loader_workers)
    if events.has_loader_workers is False:
        program.loader_workers = 0
    if any(name.startswith(("FullyShardedDataParallel", "FSDP::")) for name in events.annotations):
        program.parallelism = "fsdp"
    elif any(name.startswith("DistributedDataParallel") for name in events.annotations):
        program.parallelism = "ddp"
    return program


FORMAT = Format(
    kind="pytorch-profiler",
    description="a trace of PyTorch's profiler",
    recognises=recognises,
    read=read,
    is_whole_file=True,
)
