"""Dividing a run's tables among its timed steps."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hvbench.analysis.evidence.evidence import Evidence
from hvbench.analysis.evidence.readings import Readings
from hvbench.analysis.measures.gpus import throttled
from hvbench.analysis.measures.machines import hosts_by_machine
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.measures.steps import TimedSteps
from hvbench.rundir import tables
from hvbench.rundir.samples import SampleArrays

# Time after `run.log` in which the cores are busier than this may be training that was logged too early.
_BUSY_SHARE = 0.5
# Times are stored to the microsecond.
_ROUNDING_S = 1e-5


def gather_evidence(measured: MeasuredRun) -> Evidence:
    """The evidence of all timed steps that every rank recorded."""
    run = measured.run
    timed = measured.timed
    launch = timed.launch
    processes = [run.arrays(tables.PROCESSES, launch.hosts[rank.host].name, rank.rank) for rank in launch.ranks]
    cpus = [run.arrays(tables.CPU, hosts[0].name) for hosts in hosts_by_machine(launch)]
    links = [measured.links.get(host.name) for host in launch.hosts]

    def of_ranks(column: str) -> Readings:
        return Readings(timed.matrix(column))

    def rises(sources: list[SampleArrays], column: str) -> Readings:
        return _columns(timed, [timed.increase_per_step(samples, column) for samples in sources])

    def time_in_state(state: str) -> Readings:
        return _columns(
            timed, [timed.seconds_per_step(samples, samples.has_text("state", state)) for samples in processes]
        )

    confined_s = [
        timed.seconds_per_step(samples, samples["allowed_cores"] < len(rank.allowed_cpus))
        for samples, rank in zip(processes, launch.ranks, strict=True)
    ]
    step_s = timed.matrix("step_s")
    input_s = of_ranks("input_s")
    after_log_s = of_ranks("user_code_s").or_zero
    is_busy = timed.matrix("user_code_cpu_s") > _BUSY_SHARE * after_log_s
    user_code_s = np.where(is_busy, 0.0, after_log_s)
    gc_s = of_ranks("gc_s")
    compile_s = of_ranks("compile_s")
    beside_work_s = input_s.or_zero + user_code_s + gc_s.or_zero + compile_s.or_zero
    pauses = _pauses(measured)
    evidence = Evidence(
        measured=measured,
        step=timed.chief["step"].to_numpy(),
        started_s=timed.chief["time_s"].to_numpy(),
        span_steps=timed.steps_per_row,
        only_meets=timed.only_meets,
        step_s=Readings(timed.chief["step_s"].to_numpy()),
        exchange_s=Readings(timed.exchange_s),
        transfer_s=Readings(timed.transfer_s),
        overlap_window_s=Readings(timed.of_slowest_rank("overlap_window_s")),
        overlap_cpu_s=Readings(timed.of_slowest_rank("overlap_cpu_s")),
        saving_s=Readings(pauses.saving_s),
        saves=Readings(pauses.saves),
        between_steps_s=Readings(pauses.unmarked_s),
        input_s=input_s,
        user_code_s=Readings(user_code_s),
        busy_after_log_s=Readings(after_log_s - user_code_s),
        gc_s=gc_s,
        compile_s=compile_s,
        work_s=Readings(step_s - beside_work_s - timed.matrix("wait_s")),
        compute_s=of_ranks("compute_s"),
        compute_cpu_s=of_ranks("compute_cpu_s"),
        update_s=of_ranks("update_s"),
        update_cpu_s=of_ranks("update_cpu_s"),
        wait_cpu_s=of_ranks("wait_cpu_s"),
        other_s=of_ranks("other_s"),
        kernel_s=of_ranks("kernel_s"),
        launch_idle_s=of_ranks("launch_idle_s"),
        work_done=of_ranks(_unit_of_work(timed)),
        exchanges=of_ranks("exchanges"),
        small_collectives=of_ranks("small_collectives"),
        small_wait_s=of_ranks("small_wait_s"),
        cpu_s=Readings(rises(processes, "user_s").values + rises(processes, "system_s").values),
        loader_cpu_s=of_ranks("loader_cpu_s"),
        loader_starts=of_ranks("loader_starts"),
        running_s=rises(processes, "thread_running_s"),
        queued_s=rises(processes, "thread_queued_s"),
        stopped_s=time_in_state("stopped"),
        on_disk_s=time_in_state("disk-sleep"),
        confined_s=_columns(timed, confined_s),
        gpu_throttled_s=Readings(_gpu_throttled_s(measured)),
        gpu_busy_s=_gpu_busy_s(measured),
        link_queued_s=_columns(timed, [link.queued_s(timed) if link else None for link in links]),
        sent_bytes=_columns(
            timed, [timed.increase_per_step(link.samples, "sent_bytes") if link else None for link in links]
        ),
        job_sent_bytes=_columns(timed, [link.own_bytes(timed) if link else None for link in links]),
        busy_s=rises(cpus, "busy_s"),
        stolen_s=rises(cpus, "steal_s"),
    )
    is_complete = ~np.isnan(step_s).any(axis=1)
    if is_complete.all():
        return evidence
    return evidence.only(is_complete)


def _columns(timed: TimedSteps, columns: list) -> Readings:
    """Arrays with a value for each step, side by side. None stands for a column that was not read."""
    values = np.full((len(timed.chief), len(columns)), np.nan, order="F")
    for number, column in enumerate(columns):
        if column is not None:
            values[:, number] = column
    return Readings(values)


def _unit_of_work(timed: TimedSteps) -> str:
    """The column that measures a step's work best."""
    for column in ("flops", "target_tokens", "input_values"):
        if timed.by_rank[column].notna().any():
            return column
    return "examples"


def _sum_after_each_step(timed: TimedSteps, pauses: pd.DataFrame, values: pd.Series) -> np.ndarray:
    """The sum of `values` over the saves or evaluations that follow each step. Their `step` counts the steps done."""
    steps_done = timed.chief["step"] + 1
    if (timed.chief["sampled_from"] > 1).any():
        # Most steps have no row, so a pause goes to the last one that has.
        rows = np.searchsorted(np.sort(steps_done), pauses["step"], side="right") - 1
        return np.bincount(rows[rows >= 0], values.fillna(0)[rows >= 0], minlength=len(steps_done))
    return steps_done.map(values.groupby(pauses["step"]).sum()).fillna(0).to_numpy()


def _duration_after_each_step_s(timed: TimedSteps, pauses: pd.DataFrame) -> np.ndarray:
    return _sum_after_each_step(timed, pauses, pauses["duration_s"])


class _Pauses(NamedTuple):
    """The time after each step in which no step ran."""

    saving_s: np.ndarray
    saves: np.ndarray
    unmarked_s: np.ndarray


def _pauses(measured: MeasuredRun) -> _Pauses:
    timed = measured.timed
    saves = measured.run[tables.SAVES]
    saves_s = _duration_after_each_step_s(timed, saves)
    evaluations_s = _duration_after_each_step_s(timed, measured.run[tables.EVALUATIONS])
    unmarked_s = _gaps_s(timed) - saves_s - evaluations_s
    unmarked_s = np.where(unmarked_s > _ROUNDING_S, unmarked_s, 0.0)

    # Every launch ends with a save, however short it is. Only those along the way are a choice.
    last_steps = timed.chief.groupby("launch")["step"].max()
    along_the_way = saves[saves["step"] <= saves["launch"].map(last_steps)]
    saving_s = _duration_after_each_step_s(timed, along_the_way)
    counts = _sum_after_each_step(timed, along_the_way, (along_the_way["duration_s"] > 0).astype(float))
    if timed.by_rank["user_code_s"].isna().all():
        # A loop that times no code of a user's pauses only for what it marks, and for getting the ranks ready for it.
        saving_s = saving_s + np.where((saves_s > 0) & (evaluations_s == 0), unmarked_s, 0.0)
        unmarked_s = np.where(saves_s + evaluations_s > 0, 0.0, unmarked_s)
    return _Pauses(saving_s / timed.steps_per_row, counts, unmarked_s / timed.span_steps)


def _gaps_s(timed: TimedSteps) -> np.ndarray:
    """The time from the end of each step to the start of the next, or 0 where that is not known."""
    chief = timed.chief
    if not timed.shares_clock:
        return np.zeros(len(chief))
    span_steps = chief["span_steps"].fillna(1)
    following = chief.groupby("launch")[["time_s", "step"]].shift(-1)
    gaps_s = following["time_s"] - chief["time_s"] - chief["step_s"] * span_steps
    # A step that is not timed, such as one that compiled, may lie between two rows.
    is_next_step = following["step"] - chief["step"] <= np.maximum(span_steps, span_steps.shift(-1))
    return gaps_s.where(is_next_step, 0.0).to_numpy()


def _gpu_throttled_s(measured: MeasuredRun) -> np.ndarray:
    timed = measured.timed
    seconds = np.full((len(timed.chief), len(timed.launch.ranks)), np.nan)
    for gpu in measured.gpus:
        if gpu.ranks:
            samples = measured.run.arrays(tables.GPUS, gpu.host, gpu.index)
            is_throttled = throttled(samples, gpu).clip(max=1)
            seconds[:, gpu.ranks] = timed.seconds_per_step(samples, is_throttled)[:, None]
    return seconds


def _gpu_busy_s(measured: MeasuredRun) -> Readings:
    timed = measured.timed
    step_s = timed.chief["step_s"].to_numpy()
    columns = []
    for gpu in measured.gpus:
        if gpu.spare:
            continue
        samples = measured.run.arrays(tables.GPUS, gpu.host, gpu.index)
        busy_s = timed.seconds_per_step(samples, samples["utilization_pct"] / 100)
        if gpu.utilization_mean_pct is not None:
            # A step that the samples do not cover, or cannot be placed among, gets their mean.
            busy_s = np.where(np.isnan(busy_s), step_s * gpu.utilization_mean_pct / 100, busy_s)
        columns.append(busy_s)
    return _columns(timed, columns)
