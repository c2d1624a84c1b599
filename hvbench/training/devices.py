"""One GPU per local rank, or the host's cores divided among its ranks. Call before TensorFlow runs anything."""

import os
from dataclasses import replace

import tensorflow as tf

from hvbench.config.run import MachineConfig
from hvbench.errors import UserError
from hvbench.host.placement import cpu_device, gpu_for, threads_for, wants_tf32
from hvbench.install.kernels import build_for_this_cpu
from hvbench.probe.gpu_clock import pci_bus_id
from hvbench.recording.rank_group import Device
from hvbench.tensorflow_start import startup_noise_held_back


def usable_gpus(config: MachineConfig) -> list[tf.config.PhysicalDevice]:
    with startup_noise_held_back():
        return [] if config.device == "cpu" else tf.config.list_physical_devices("GPU")


def claim_device(config: MachineConfig, local_rank: int, local_ranks: int) -> Device:
    """Sets TensorFlow up for this rank's GPU or its share of the cores."""
    gpus = usable_gpus(config)
    with startup_noise_held_back():
        # Once TensorFlow has run, as in an elastic job's later launches, its threads cannot change.
        threads = tf.config.threading.get_intra_op_parallelism_threads() or config.threads or threads_for(local_ranks)
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        # On CPUs a second op at a time would take cores from the other ranks.
        tf.config.threading.set_inter_op_parallelism_threads(2 if gpus else 1)
    if not gpus:
        with startup_noise_held_back():
            tf.config.set_visible_devices([], "GPU")
        return _with_kernels(cpu_device(config, threads, "TensorFlow"))
    return claim_gpu(gpus, local_rank, local_ranks, threads)


def claim_gpu(gpus: list[tf.config.PhysicalDevice], local_rank: int, local_ranks: int, threads: int) -> Device:
    ordinal = gpu_for(local_rank, local_ranks, len(gpus))
    tf.config.set_visible_devices(gpus[ordinal], "GPU")
    # Otherwise TensorFlow takes nearly all memory at once, and the memory readings say nothing.
    tf.config.experimental.set_memory_growth(gpus[ordinal], True)
    capability = tf.config.experimental.get_device_details(gpus[ordinal]).get("compute_capability")
    tf.config.experimental.enable_tensor_float_32_execution(wants_tf32(capability))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    mig_slice = visible if visible.startswith("MIG-") else None
    return Device("gpu", threads, pci_bus_id=pci_bus_id(ordinal), compute_capability=capability, mig_slice=mig_slice)


def _with_kernels(cpu: Device) -> Device:
    """Adds which build of the compiled kernels this CPU runs, or why there is none."""
    # Only oneDNN uses the instructions; without it bfloat16 is many times slower than float32.
    has_bfloat16 = cpu.has_bfloat16 and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    try:
        return replace(cpu, has_bfloat16=has_bfloat16, kernel_build=build_for_this_cpu())
    except UserError as error:
        return replace(cpu, has_bfloat16=has_bfloat16, why_no_kernel_build=str(error))


def hold_back_float16_noise() -> None:
    """Lets TensorFlow say, off the screen, that oneDNN lacks float16. It does so once, and calls it an error."""
    with startup_noise_held_back():
        tf.square(tf.ones([1], tf.float16)) * 2


def device_in_use() -> Device:
    """The device of a program that set TensorFlow up by itself, which by default uses the first visible GPU."""
    threads = tf.config.threading.get_intra_op_parallelism_threads() or len(os.sched_getaffinity(0))
    visible = tf.config.get_visible_devices("GPU")
    if not visible:
        return Device("cpu", threads)
    return Device("gpu", threads, pci_bus_id(tf.config.list_physical_devices("GPU").index(visible[0])))
