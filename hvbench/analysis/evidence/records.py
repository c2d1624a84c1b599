"""What was recorded in each step of a run, with the samples divided among the steps."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from hvbench.analysis.evidence.readings import Readings
from hvbench.analysis.measures.gpus import GpuUse
from hvbench.analysis.measures.local_steps import meeting_s
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.rundir.manifest import Launch


@dataclass(frozen=True, eq=False)
class StepRecords:
    """Readings for the timed steps that all ranks recorded. There may be none, as in a job that was only sampled."""

    measured: MeasuredRun
    """The whole run, also when these are only some of its steps."""

    # One value for each step.
    step: np.ndarray
    started_s: np.ndarray
    span_steps: np.ndarray
    """How many steps the row stands for. A log may give only the mean of every hundred."""
    only_meets: np.ndarray
    """Whether the step is a local one, in which the ranks meet and exchange nothing."""
    step_s: Readings
    exchange_s: Readings
    """The part of the exchange that the step waits for."""
    transfer_s: Readings
    """The whole exchange, with the part that the backward pass hides."""
    overlap_window_s: Readings
    """The end of the backward pass, during which gradients could already travel."""
    overlap_cpu_s: Readings
    """The CPU time that the exchange took during the backward pass."""
    saving_s: Readings
    """The pause for a checkpoint after the step."""
    saves: Readings
    """The number of saves in `saving_s`, over all the steps that the row stands for."""
    between_steps_s: Readings
    """Time after the step that belongs to no step, evaluation or save, as between two epochs."""

    # A column for each rank.
    input_s: Readings
    user_code_s: Readings
    """Time within the step of a user's program that is certainly not training."""
    busy_after_log_s: Readings
    """Time after the step was logged in which the cores were busy. It is training if the loop logs too early."""
    gc_s: Readings
    compile_s: Readings
    work_s: Readings
    """The step without the user's code, garbage collection, compiling and the waits for input and for the exchange."""
    compute_s: Readings
    compute_cpu_s: Readings
    update_s: Readings
    update_cpu_s: Readings
    wait_cpu_s: Readings
    other_s: Readings
    kernel_s: Readings
    """The time in which a trace shows a kernel computing or, on CPUs, an operator."""
    launch_idle_s: Readings
    """The time in which a trace shows the GPU idle, while the host waits neither for a batch nor for other ranks."""
    work_done: Readings
    """Operations if they were counted, and otherwise tokens, the values in the model's input, or examples."""
    exchanges: Readings
    """How often the gradients were exchanged in the step."""
    small_collectives: Readings
    small_wait_s: Readings
    """The part of the wait that was for the loop's own small collectives."""
    cpu_s: Readings
    loader_cpu_s: Readings
    """The CPU time of the processes that make the rank's batches. `cpu_s` does not hold it."""
    loader_starts: Readings
    """How often the rank started its loader's workers anew."""
    running_s: Readings
    """The time that the rank's busiest thread spent on a core."""
    queued_s: Readings
    """The time that the rank's busiest thread spent in line for a core."""
    stopped_s: Readings
    on_disk_s: Readings
    confined_s: Readings
    """The time in which the rank was allowed fewer cores than it started with."""
    gpu_throttled_s: Readings

    # A column for each of `gpus_in_use`.
    gpu_busy_s: Readings

    # A column for each host.
    link_queued_s: Readings
    sent_bytes: Readings
    """All that the interface which carries the gradients sent."""
    job_sent_bytes: Readings
    """What the ranks' connections sent on that interface."""

    # A column for each machine.
    busy_s: Readings
    stolen_s: Readings

    def only(self, rows: np.ndarray | slice) -> Self:
        """The records of some of the steps."""
        parts: dict = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Readings):
                parts[field.name] = Readings(value.values[rows])
            elif isinstance(value, np.ndarray):
                parts[field.name] = value[rows]
        return dataclasses.replace(self, **parts)

    @property
    def launch(self) -> Launch:
        return self.measured.timed.launch

    @property
    def has_phases(self) -> bool:
        """Whether the wait for the other ranks was timed apart from each rank's work."""
        return bool(self.launch.ranks) and self.exchange_s.is_known

    @property
    def meeting_s(self) -> float:
        """The part of a mean exchange that local steps have too, and in which no gradients travel."""
        return meeting_s(self.exchange_s.values, self.only_meets)

    @property
    def sending_s(self) -> float:
        """The time of a mean step in which gradients travel."""
        return self.transfer_s.mean - self.meeting_s

    @property
    def beside_work_s(self) -> np.ndarray:
        """Each rank's time in each step that is neither its work nor a wait for the others."""
        return self.input_s.or_zero + self.user_code_s.values + self.gc_s.or_zero + self.compile_s.or_zero

    @property
    def mean_cycle_s(self) -> float:
        """A mean step, with its share of the saves and of the time between steps."""
        return self.step_s.mean + self.saving_s.mean + self.between_steps_s.mean

    def unless_all(self, ranks: Iterable[int]) -> list[int]:
        """The ranks at fault in order, or none if these are all ranks, because then no rank differs."""
        unrecorded = self.measured.timed.unrecorded_ranks
        ordered = sorted(set(ranks).difference(unrecorded))
        return [] if len(ordered) + len(unrecorded) == len(self.launch.ranks) else ordered

    @property
    def has_most_ranks(self) -> bool:
        """Whether enough ranks were recorded to tell which of them the others wait for."""
        return 2 * len(self.measured.timed.unrecorded_ranks) < len(self.launch.ranks)

    @property
    def on_gpus(self) -> bool:
        return bool(self.launch.ranks) and self.launch.ranks[0].device == "gpu"

    @property
    def waits_without_spinning(self) -> bool:
        """Whether CPU time during a wait is work. MPI and NCCL spin, and so does horovod.torch with any backend."""
        program = self.launch.program
        is_horovod_torch = program is not None and (program.framework, program.parallelism) == ("pytorch", "horovod")
        return self.launch.collectives == "gloo" and not is_horovod_torch

    @property
    def computes_with_openmp(self) -> bool:
        program = self.launch.program
        return program is not None and program.framework == "pytorch" and not self.on_gpus

    @property
    def gpus_in_use(self) -> list[GpuUse]:
        """The job's GPUs. A host's other GPUs are sampled too."""
        return [gpu for gpu in self.measured.gpus if not gpu.spare]

    @property
    def gpu_busy_share(self) -> float | None:
        """The utilisation of the least busy GPU in use, or None unless it was read for all of them."""
        busy_s = self.gpu_busy_s.means
        if not len(busy_s) or np.isnan(busy_s).any():
            return None
        return float(busy_s.min() / self.step_s.mean)
