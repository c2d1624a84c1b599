"""The words for every kind of finding. A cause that is not listed here is worded from the names of its facts."""

import dataclasses
from collections.abc import Callable
from typing import Any

from hvbench import units
from hvbench.analysis.causes.buffer_broadcast import BufferBroadcast
from hvbench.analysis.causes.computing import Computing, Doubt, GpusLookBusy, SamplesSayNothing, TimedAsComputing
from hvbench.analysis.causes.cpu_contention import AllStopped, WaitForCores
from hvbench.analysis.causes.exchange import BadPath, FullLink, SlowExchange
from hvbench.analysis.causes.finding import Finding
from hvbench.analysis.causes.garbage_collection import Collections
from hvbench.analysis.causes.gpu_throttle import Throttled
from hvbench.analysis.causes.host import IdleGpu
from hvbench.analysis.causes.one_rank import AgainstOneRank
from hvbench.analysis.causes.other_waits import OtherCollectives, UnexplainedWait
from hvbench.analysis.causes.recompilation import Recompilations
from hvbench.analysis.causes.samples_only import GpuLooksThrottled, HostsAddTime, LinkLooksFull, RanksLookWaiting
from hvbench.analysis.causes.saving import Saves
from hvbench.analysis.causes.slow_input import InputWait
from hvbench.analysis.causes.stalls import Stalls
from hvbench.analysis.causes.straggler import Straggler
from hvbench.analysis.causes.uneven_work import UnevenWork
from hvbench.analysis.causes.user_code import UserCode
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.reports.wording.causes import (
    computing,
    cpu_contention,
    exchange,
    garbage_collection,
    gpu_throttle,
    host,
    other_waits,
    recompilation,
    samples_only,
    saving,
    slow_input,
    stalls,
    straggler,
    uneven_work,
    user_code,
)
from hvbench.reports.wording.causes.words import Scene, Words

LABELS = {
    "compute": "compute",
    "input": "input",
    "user_code": "your own code",
    "garbage_collection": "garbage collection",
    "recompilation": "compiling again and again",
    "host": "the host, which leaves the GPU idle",
    "straggler": "a slow rank",
    "uneven_work": "uneven work",
    "link": "the network link",
    "communication": "the gradient exchange",
    "cpu_contention": "competition for cores",
    "gpu_throttle": "a throttled GPU",
    "checkpoint": "saving checkpoints",
    "unknown": "something that is not known",
}

WORDING: dict[type, Callable[[Any, Scene], Words]] = {
    InputWait: slow_input.input_wait,
    UserCode: user_code.user_code,
    Collections: garbage_collection.collections,
    Recompilations: recompilation.recompilations,
    IdleGpu: host.idle_gpu,
    Throttled: gpu_throttle.throttled,
    WaitForCores: cpu_contention.wait_for_cores,
    AllStopped: cpu_contention.all_stopped,
    Straggler: straggler.straggler,
    UnevenWork: uneven_work.uneven_work,
    FullLink: exchange.full_link,
    BadPath: exchange.bad_path,
    SlowExchange: exchange.slow_exchange,
    OtherCollectives: other_waits.other_collectives,
    BufferBroadcast: other_waits.buffer_broadcast,
    UnexplainedWait: other_waits.unexplained_wait,
    Saves: saving.saves,
    Stalls: stalls.stalls,
    TimedAsComputing: computing.timed_as_computing,
    Computing: computing.computing,
    Doubt: computing.doubt,
    AgainstOneRank: computing.against_one_rank,
    LinkLooksFull: samples_only.link_looks_full,
    GpuLooksThrottled: samples_only.gpu_looks_throttled,
    RanksLookWaiting: samples_only.ranks_look_waiting,
    HostsAddTime: samples_only.hosts_add_time,
    GpusLookBusy: samples_only.gpus_look_busy,
    SamplesSayNothing: samples_only.samples_say_nothing,
}

# How a figure is shown, by the end of its field's name. The first ending that fits counts.
_FORMATS: dict[str, Callable[[float], str]] = {
    "_bytes_per_s": units.bit_rate,
    "_s": units.duration,
    "_bytes": units.size,
}


def cause_label(cause: str) -> str:
    """A cause as a noun, such as "the network link"."""
    return LABELS.get(cause, cause.replace("_", " "))


def words_for(finding: Finding, measured: MeasuredRun) -> Words:
    scene = Scene(measured, finding.ranks, finding.step_s, finding.location)
    wording = WORDING.get(type(finding.facts))
    if wording is None:
        return _from_field_names(finding, scene)
    return wording(finding.facts, scene)


def _from_field_names(finding: Finding, scene: Scene) -> Words:
    figures = []
    if dataclasses.is_dataclass(finding.facts):
        for field in dataclasses.fields(finding.facts):
            figures.append(_figure(field.name, getattr(finding.facts, field.name)))
    label = cause_label(finding.cause)
    evidence = f"The records show {label}"
    if finding.ranks:
        evidence += f" on {scene.who}"
    if figures:
        evidence += f": {', '.join(figures)}"
    return Words(f"{evidence}.", mending=f"Do away with {label}.")


def _figure(name: str, value: Any) -> str:
    if name.endswith("_share"):
        return f"{name.replace('_', ' ')} {units.percent(value)}"
    for ending, formatted in _FORMATS.items():
        if name.endswith(ending):
            return f"{name.removesuffix(ending).replace('_', ' ')} {formatted(value)}"
    return f"{name.replace('_', ' ')} {units.figure(value) if isinstance(value, float) else value}"
