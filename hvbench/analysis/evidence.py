"""All that verdicts rest on, step by step, so that any stretch of a run can be judged like the whole."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hvbench.analysis.measures.hardware_use import hosts_by_machine, throttled
from hvbench.analysis.measures.links import Link
from hvbench.analysis.measures.steps import TimedSteps, mean_of
from hvbench.rundir import tables
from hvbench.rundir.manifest import Launch
from hvbench.rundir.reader import Run

_BUSY_SHARE = 0.5


@dataclass(frozen=True)
class Evidence:
    """Each array has a row for each step that all ranks recorded. NaN is a reading that was not taken."""

    launch: Launch
    measured: dict[str, Any]
    """The whole run's `network`, `machines` and `gpus`."""
    step: np.ndarray
    started_s: np.ndarray
    step_s: np.ndarray
    exchange_s: np.ndarray
    """What the step waits for."""
    transfer_s: np.ndarray
    """That, and what the backward pass hides."""
    overlap_window_s: np.ndarray
    overlap_cpu_s: np.ndarray
    saving_s: np.ndarray
    """After the step."""
    between_loops_s: np.ndarray
    """After the step, and outside any step, evaluation or save of a user's own program."""

    # A column for each rank.
    input_s: np.ndarray
    user_code_s: np.ndarray
    """In a user's own program, time that is certainly not training."""
    busy_after_log_s: np.ndarray
    """Such time with the cores busy, which is training after all if the loop logs too early."""
    work_s: np.ndarray
    """All that is not `user_code_s`, or waiting for input or for the exchange."""
    compute_s: np.ndarray
    compute_cpu_s: np.ndarray
    update_s: np.ndarray
    update_cpu_s: np.ndarray
    wait_cpu_s: np.ndarray
    work_done: np.ndarray
    """Operations, or else tokens or examples."""
    cpu_s: np.ndarray
    running_s: np.ndarray
    queued_s: np.ndarray
    """Its busiest thread's time on a core, and in line for one."""
    stopped_s: np.ndarray
    on_disk_s: np.ndarray
    confined_s: np.ndarray
    """With fewer cores allowed than it started with."""
    gpu_throttled_s: np.ndarray

    # A column for each host.
    link_queued_s: np.ndarray
    sent_bytes: np.ndarray
    own_sent_bytes: np.ndarray

    # A column for each machine.
    busy_s: np.ndarray
    stolen_s: np.ndarray

    def only(self, rows: np.ndarray) -> Self:
        arrays = {
            f.name: v[rows] for f in dataclasses.fields(self) if isinstance(v := getattr(self, f.name), np.ndarray)
        }
        return dataclasses.replace(self, **arrays)

    @cached_property
    def mean_step_s(self) -> float:
        return mean_of(self.step_s)

    @cached_property
    def mean_cycle_s(self) -> float:
        """A mean step, with its share of the saves and of the time between epochs."""
        return self.mean_step_s + mean_of(self.saving_s + self.between_loops_s)

    def delay_by(self, waits_s: np.ndarray) -> float:
        """What the ranks' waits before their work cost a step. One holds up all, unless another was still working."""
        work_s = np.nan_to_num(self.work_s)
        return mean_of((work_s + waits_s).max(axis=1) - work_s.max(axis=1))

    def means(self, name: str) -> np.ndarray:
        """Of each column."""
        return np.array([mean_of(column) for column in getattr(self, name).T])

    @property
    def on_gpus(self) -> bool:
        return self.launch.ranks[0].device == "gpu"

    @property
    def gpus_in_use(self) -> list[dict[str, Any]]:
        """A host's other GPUs are sampled too."""
        return [gpu for gpu in self.measured["gpus"] if not gpu["spare"]]

    @property
    def gpu_busy_share(self) -> float | None:
        """The utilisation of the least busy GPU in use, over the whole run. None unless it was read for all."""
        readings = [gpu["utilization_mean_pct"] for gpu in self.gpus_in_use]
        return None if not readings or None in readings else min(readings) / 100

    def host_of(self, rank: int) -> str:
        return self.launch.hosts[self.launch.ranks[rank].host].name


def gather_evidence(run: Run, timed: TimedSteps, links: dict[str, Link], measured: dict[str, Any]) -> Evidence:
    launch, chief = timed.launch, timed.chief
    step_s, input_s = timed.matrix("step_s"), timed.matrix("input_s")
    processes = [run.samples(tables.PROCESSES, launch.hosts[rank.host].name, rank.rank) for rank in launch.ranks]
    cpus = [run.samples(tables.CPU, hosts[0].name) for hosts in hosts_by_machine(launch)]
    host_links = [links.get(host.name) for host in launch.hosts]
    unknown = np.full(len(chief), np.nan)

    def rises(series: list[Any], column: str) -> np.ndarray:
        return np.column_stack([unknown if own is None else timed.increase_per_step(own, column) for own in series])

    def in_state(state: str) -> np.ndarray:
        return np.column_stack([timed.seconds_per_step(own, own["state"] == state) for own in processes])

    confined = (
        own["allowed_cores"] < len(rank.allowed_cpus) for own, rank in zip(processes, launch.ranks, strict=True)
    )
    work_done = next((c for c in ("flops", "target_tokens") if timed.by_rank[c].notna().any()), "examples")
    outside_training_s = np.nan_to_num(timed.matrix("user_code_s"))
    is_busy = timed.matrix("user_code_cpu_s") > _BUSY_SHARE * outside_training_s
    user_code_s = np.where(is_busy, 0.0, outside_training_s)
    evidence = Evidence(
        launch,
        measured,
        step=chief["step"].to_numpy(),
        started_s=chief["time_s"].to_numpy(),
        step_s=chief["step_s"].to_numpy(),
        exchange_s=timed.exchange_s,
        transfer_s=timed.transfer_s,
        overlap_window_s=timed.of_slowest_rank("overlap_window_s"),
        overlap_cpu_s=timed.of_slowest_rank("overlap_cpu_s"),
        saving_s=_saving_s(run, timed),
        between_loops_s=_between_loops_s(run, timed),
        input_s=input_s,
        user_code_s=user_code_s,
        busy_after_log_s=outside_training_s - user_code_s,
        work_s=step_s - np.nan_to_num(input_s) - user_code_s - timed.matrix("wait_s"),
        compute_s=timed.matrix("compute_s"),
        compute_cpu_s=timed.matrix("compute_cpu_s"),
        update_s=timed.matrix("update_s"),
        update_cpu_s=timed.matrix("update_cpu_s"),
        wait_cpu_s=timed.matrix("wait_cpu_s"),
        work_done=timed.matrix(work_done),
        cpu_s=rises(processes, "user_s") + rises(processes, "system_s"),
        running_s=rises(processes, "thread_running_s"),
        queued_s=rises(processes, "thread_queued_s"),
        stopped_s=in_state("stopped"),
        on_disk_s=in_state("disk-sleep"),
        confined_s=np.column_stack(
            [timed.seconds_per_step(own, held) for own, held in zip(processes, confined, strict=True)]
        ),
        gpu_throttled_s=_gpu_throttled_s(run, timed),
        link_queued_s=np.column_stack([link.queued_s(timed) if link else unknown for link in host_links]),
        sent_bytes=rises([link and link.samples for link in host_links], "sent_bytes"),
        own_sent_bytes=np.column_stack([link.own_bytes(timed) if link else unknown for link in host_links]),
        busy_s=rises(cpus, "busy_s"),
        stolen_s=rises(cpus, "steal_s"),
    )
    complete = ~np.isnan(step_s).any(axis=1)
    return evidence if complete.all() else evidence.only(complete)


def _saving_s(run: Run, timed: TimedSteps) -> np.ndarray:
    """Every launch ends with a save, however short it is; only those along the way are a choice."""
    chief, saves = timed.chief, run[tables.SAVES]
    along_the_way = saves[saves["step"] <= saves["launch"].map(chief.groupby("launch")["step"].max())]
    return (chief["step"] + 1).map(along_the_way.groupby("step")["duration_s"].sum()).fillna(0).to_numpy()


def _between_loops_s(run: Run, timed: TimedSteps) -> np.ndarray:
    chief = timed.chief
    if timed.launch.source != "api":
        return np.zeros(len(chief))
    span_steps = chief["span_steps"].fillna(1)
    next_start_s = chief.groupby("launch")["time_s"].shift(-1)
    gap_s = next_start_s - chief["time_s"] - chief["step_s"] * span_steps
    for table in (tables.EVALUATIONS, tables.SAVES):
        gap_s -= (chief["step"] + 1).map(run[table].groupby("step")["duration_s"].sum()).fillna(0)
    # Times are stored to the microsecond.
    return (gap_s.where(gap_s > 1e-5, 0.0) / span_steps).to_numpy()


def _gpu_throttled_s(run: Run, timed: TimedSteps) -> np.ndarray:
    seconds = np.full((len(timed.chief), len(timed.launch.ranks)), np.nan)
    for host in timed.launch.hosts:
        for gpu in (gpu for gpu in host.gpus if gpu.ranks):
            own = run.samples(tables.GPUS, host.name, gpu.index)
            seconds[:, gpu.ranks] = timed.seconds_per_step(own, throttled(own, gpu).clip(upper=1))[:, None]
    return seconds
