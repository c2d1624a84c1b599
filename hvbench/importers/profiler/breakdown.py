"""What each step of a trace was spent on. Every figure is a union of intervals, so that streams count once."""

import numpy as np

from hvbench.importers.parsing.intervals import Intervals, Spans, covered_by
from hvbench.importers.profiler.events import Events, GpuEvents
from hvbench.importers.profiler.windows import Windows
from hvbench.rundir.manifest import NamedTime, Profile

Columns = dict[str, np.ndarray]

_LISTED_NAMES = 10
_MAX_NAME_LETTERS = 200
_SENDING = "send and receive"


def busy_on(gpu: GpuEvents) -> Intervals:
    return covered_by(*gpu.kernels.values(), *gpu.collectives.values(), gpu.copies)


def on_a_gpu(events: Events, gpu: GpuEvents, windows: Windows) -> tuple[Columns, Profile]:
    kernels = covered_by(*gpu.kernels.values())
    collectives = covered_by(*gpu.collectives.values())
    idle = Intervals.covering(windows.starts_us, windows.ends_us) - busy_on(gpu)
    loader = covered_by(events.loader)
    for_hosts = (idle - loader) & covered_by(*events.host_collectives.values())
    for_launches = idle - loader - for_hosts
    idle_on_own_s = windows.seconds_of(idle - for_hosts)
    input_s = np.minimum(_costly_loading_s(loader, idle, windows), idle_on_own_s)
    columns = _phases(windows, input_s, (collectives - kernels) | for_hosts) | {
        "kernel_s": windows.seconds_of(kernels),
        "allreduce_s": windows.seconds_of(collectives),
        "overlap_s": windows.seconds_of(collectives & kernels),
        "gpu_idle_s": windows.seconds_of(idle),
        "launch_idle_s": idle_on_own_s - input_s,
    }
    by_kind = _with_plain_names(gpu.collectives, events) | events.host_collectives
    profile = Profile(
        kernels=_longest(gpu.kernels, windows, Intervals.covering(windows.starts_us, windows.ends_us)),
        collectives=_longest(by_kind, windows, ~kernels),
        idle_in=_longest(events.annotations, windows, for_launches),
        kernels_per_step=_per_step(windows, *gpu.kernels.values()),
        synchronisations_per_step=_per_step(windows, events.synchronisations),
    )
    return columns | _loading(events, windows) | _exchanged(gpu.allreduces or events.allreduces, windows), profile


def on_cpus(events: Events, windows: Windows) -> tuple[Columns, Profile]:
    loader = covered_by(events.loader)
    operators = covered_by(events.operators) - loader
    waiting = covered_by(*events.host_collectives.values()) - operators - loader
    columns = _phases(windows, windows.seconds_of(loader), waiting) | {"kernel_s": windows.seconds_of(operators)}
    profile = Profile(collectives=_longest(events.host_collectives, windows, waiting))
    return columns | _loading(events, windows) | _exchanged(events.allreduces, windows), profile


def of_the_host_alone(events: Events, windows: Windows) -> Columns:
    """For a trace that does not show all that the job's devices did."""
    columns = _loading(events, windows)
    if "loader_s" in columns:
        columns["input_s"] = columns["loader_s"]
    return columns


def _costly_loading_s(loader: Intervals, idle: Intervals, windows: Windows) -> np.ndarray:
    """Loading costs nothing while the GPU has work, unless it mostly outlasts that work and so sets the pace."""
    loading_s = windows.seconds_of(loader)
    exposed_s = windows.seconds_of(loader & idle)
    return loading_s if exposed_s.sum() > loading_s.sum() / 2 else exposed_s


def _phases(windows: Windows, input_s: np.ndarray, waiting: Intervals) -> Columns:
    wait_s = windows.seconds_of(waiting)
    compute_s = (windows.lengths_us / 1e6 - input_s - wait_s).clip(min=0)
    return {"input_s": input_s, "compute_s": compute_s, "wait_s": wait_s}


def _loading(events: Events, windows: Windows) -> Columns:
    if not len(events.loader):  # The job may well load its batches in another way.
        return {"input_s": np.full(len(windows.numbers), np.nan)}
    return {"loader_s": windows.seconds_of(covered_by(events.loader))}


def _exchanged(allreduces: list[tuple[float, float]], windows: Windows) -> Columns:
    if not allreduces:
        return {}
    times_us, sizes_bytes = np.array(allreduces, dtype=float).T
    sums = windows.sums(times_us, sizes_bytes)
    return {"exchanged_bytes": sums} if sums.any() else {}


def _with_plain_names(collectives: dict[str, Spans], events: Events) -> dict[str, Spans]:
    """NCCL does an all-to-all with its kernel for sending and receiving."""
    if events.collective_calls[_SENDING] or not events.collective_calls["all_to_all"] or "all_to_all" in collectives:
        return collectives
    return {"all_to_all" if kind == _SENDING else kind: spans for kind, spans in collectives.items()}


def _longest(by_name: dict[str, Spans], windows: Windows, counted: Intervals) -> list[NamedTime]:
    """The names whose events cover most of the `counted` time in a step."""
    counted = counted & Intervals.covering(windows.starts_us, windows.ends_us)
    times = []
    for name, spans in by_name.items():
        covered = covered_by(spans)
        seconds = float(counted.within(covered.starts, covered.ends).sum()) / 1e6 / len(windows.numbers)
        if seconds > 0:
            times.append(NamedTime(name=name[:_MAX_NAME_LETTERS], seconds=seconds, calls=_per_step(windows, spans)))
    return sorted(times, key=lambda time: -time.seconds)[:_LISTED_NAMES]


def _per_step(windows: Windows, *every: Spans) -> float:
    return float(sum(windows.sums(spans.starts, np.ones(len(spans))).mean() for spans in every))
