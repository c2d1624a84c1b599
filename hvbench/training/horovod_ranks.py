"""The ranks of a job, and the few ways in which they talk outside the gradient exchange."""

import contextlib
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from typing import Self

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from hvbench import __version__
from hvbench.config.run import MachineConfig
from hvbench.errors import UserError
from hvbench.host.activity import WATCHING_THREAD, thread_named
from hvbench.install.status import has_these_patches
from hvbench.probe.identity import is_elastic, is_under_gloo, launched_as
from hvbench.recording.rank_group import Device, RankGroup, Result
from hvbench.training.devices import claim_device, usable_gpus
from hvbench.training.exchange.by_host import agreed_most_hosts, ask_for_sums_by_host
from hvbench.training.exchange.horovod_threads import noting_new_threads

_HOROVOD_DEFAULTS = {
    # Its own 30 s is too short for a cold import on a slow file system, or one large tensor on a slow link.
    "HOROVOD_GLOO_TIMEOUT_SECONDS": "300",
    # Horovod's background thread talks to all ranks once a cycle, whether or not there is work.
    "HOROVOD_CYCLE_TIME": "5",
    # Which buckets it would fuse depends on timing, and with it the order in which values are added.
    "HOROVOD_DISABLE_GROUP_FUSION": "1",
    # Open MPI spins while that thread waits, and would take a core's turn from a rank that computes.
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
# There the thread takes nothing from compute, and steps are short.
_GPU_DEFAULTS = {"HOROVOD_CYCLE_TIME": "1"}
# Under Gloo the thread can wait for the other ranks without spinning, so it wakes for work and is otherwise quiet.
_GLOO_CPU_DEFAULTS = {"HOROVOD_IDLE_CYCLE_TIME": "25"}
_WAIT_TICK_S = 0.25


class HorovodRanks(RankGroup):
    """The ranks of a Horovod job. Every method is collective."""

    def __init__(self, device: Device) -> None:
        """Horovod must be running. `start` sees to that."""
        super().__init__(device, hvd.rank(), hvd.size())
        self.controller = "gloo" if hvd.gloo_enabled() and os.environ.get("HOROVOD_CONTROLLER") else "mpi"
        on_cpus = os.environ.get("HOROVOD_CPU_OPERATIONS", self.controller).lower()
        self.collectives = "nccl" if device.kind == "gpu" and hvd.nccl_built() else on_cpus

    @classmethod
    def start(cls, config: MachineConfig) -> Self:
        """Starts Horovod unless it is up, and gives each rank its GPU or its share of the cores."""
        start_horovod(config)
        problem = None
        try:
            device = claim_device(config, hvd.local_rank(), hvd.local_size())
        except UserError as error:
            device = Device("cpu", 1)  # Only so that this rank can tell the others.
            problem = str(error)
        group = cls(device)
        group._raise_first(group.all_gather(problem))
        check_devices(group.devices, [group.host_names[host] for host in group.host_of_rank])
        group.by_host_up_to = agreed_most_hosts(group)
        return group

    def all_gather(self, value: Result) -> list[Result]:
        with tf.device("CPU:0"):
            return hvd.allgather_object(value, name="all_gather")

    def first_difference(self, value: Result) -> tuple[str, Result, Result] | None:
        """The first host where `value` is not rank 0's, its value there, and rank 0's."""
        values = self.all_gather(value)
        for host, there in zip(self.host_of_rank, values, strict=True):
            if there != values[0]:
                return self.host_names[host], there, values[0]
        return None

    def require_same_release(self) -> None:
        difference = self.first_difference(__version__)
        if difference:
            there, release, expected = difference
            here = self.host_names[0]
            raise UserError(f"{there} has hvbench {release} but {here} has {expected}. Install the same on all hosts.")

    def gather(self, value: Result) -> list[Result]:
        payload = np.frombuffer(pickle.dumps(value), np.uint8)
        splits = np.array([len(payload)] + [0] * (self.size - 1), np.int32)
        with tf.device("CPU:0"):
            received, sizes = hvd.alltoall(tf.constant(payload), splits=tf.constant(splits), name="gather")
        if not self.is_chief:
            return []
        parts = np.split(received.numpy(), sizes.numpy().cumsum()[:-1])
        return [pickle.loads(part.tobytes()) for part in parts]

    def count(self, condition: bool) -> int:
        with tf.device("CPU:0"):
            return int(hvd.allreduce(tf.constant(int(condition)), op=hvd.Sum, name="count"))

    @contextlib.contextmanager
    def _while_working(self) -> Iterator[None]:
        done = threading.Event()
        keeper = threading.Thread(target=self._keep_in_touch, args=(done,), daemon=True)
        keeper.start()
        yield
        done.set()
        self.is_waiting = True
        keeper.join()
        self.is_waiting = False

    def from_chief(self, work: Callable[[], Result]) -> Result:
        result = self.run_on_all_ranks(lambda: work() if self.is_chief else None)
        with tf.device("CPU:0"):
            return hvd.broadcast_object(result, name="from_chief")

    def _keep_in_touch(self, done: threading.Event) -> None:
        """Counts the ranks that are done, until all are. A minute of silence would make Horovod report a stall."""
        # The main thread meets the error too.
        with thread_named(WATCHING_THREAD), contextlib.suppress(tf.errors.OpError):
            ranks_done = 0
            while ranks_done < self.size:
                ranks_done = self.count(done.wait(_WAIT_TICK_S))


def restart_horovod() -> None:
    hvd.shutdown()
    with noting_new_threads():
        hvd.init()


def start_horovod(config: MachineConfig) -> None:
    if hvd.is_initialized():
        return
    if config.profile_steps:  # Without it Horovod refuses to start a timeline later.
        os.environ["HOROVOD_TIMELINE"] = "DYNAMIC"
    for name, value in _defaults(config).items():
        os.environ.setdefault(name, value)
    ask_for_sums_by_host()
    announced = launched_as().size
    if announced == 1 and hvd.gloo_built() and "OMPI_COMM_WORLD_SIZE" not in os.environ:
        # Alone, MPI would start a daemon of its own, and fail where there is no ssh.
        os.environ.setdefault("HOROVOD_CONTROLLER", "gloo")
        os.environ.setdefault("HOROVOD_CPU_OPERATIONS", "gloo")
    with noting_new_threads():
        hvd.init()
    if hvd.size() == 1 and announced > 1 and not is_elastic():
        raise UserError(
            f"The launcher started {announced} processes, but Horovod sees each one alone. "
            "Start the job with horovodrun, or build Horovod for this MPI: hvbench setup --mpi"
        )


def cycle_time_s() -> float:
    """How long a tensor may wait for Horovod's thread to look for it."""
    if os.environ.get("HOROVOD_IDLE_CYCLE_TIME", "0") != "0":
        return 0.0
    return float(os.environ["HOROVOD_CYCLE_TIME"]) / 1000


def _defaults(config: MachineConfig) -> dict[str, str]:
    if usable_gpus(config):
        return _HOROVOD_DEFAULTS | _GPU_DEFAULTS
    user_chose_a_cycle = "HOROVOD_CYCLE_TIME" in os.environ
    if is_under_gloo() and has_these_patches() and not user_chose_a_cycle:
        return _HOROVOD_DEFAULTS | _GLOO_CPU_DEFAULTS
    return _HOROVOD_DEFAULTS


def check_devices(devices: list[Device], host_names: list[str]) -> None:
    """Refuses a job with both CPU and GPU ranks, or with two ranks on one GPU. Both lists are by rank."""
    on_cpus = [name for name, device in zip(host_names, devices, strict=True) if device.kind == "cpu"]
    if 0 < len(on_cpus) < len(devices):
        raise UserError(
            f"Host {on_cpus[0]} has no GPU that TensorFlow can use, while other hosts have. "
            "Run `hvbench doctor` there, or use --set device=cpu."
        )
    taken_gpus = set()
    for name, device in zip(host_names, devices, strict=True):
        gpu = (name, device.pci_bus_id, device.mig_slice)
        if device.pci_bus_id and gpu in taken_gpus:
            raise UserError(
                f"Several ranks on {name} would share one GPU. Start one rank per GPU, or use --set device=cpu."
            )
        taken_gpus.add(gpu)
