"""A rank's share of its host, whatever framework it runs: one GPU, or some of the cores."""

import contextlib
import os
from collections.abc import Sequence

from hvbench.config.run import MachineConfig
from hvbench.errors import UserError
from hvbench.host.hardware import bfloat16_is_fast, cpu_flags, usable_cores
from hvbench.recording.rank_group import Device


def cpu_device(config: MachineConfig, threads: int, framework: str) -> Device:
    if config.device == "gpu":
        raise UserError(f"device is gpu, but {framework} sees no GPU. `hvbench doctor` says why.")
    return Device("cpu", threads, has_bfloat16=bfloat16_is_fast(cpu_flags()))


def gpu_for(local_rank: int, local_ranks: int, visible_gpus: int) -> int:
    # Slurm can show each task only its own GPU. Ranks that then turn out to share one are refused later.
    if visible_gpus == 1:
        return 0
    if local_ranks > visible_gpus:
        raise UserError(
            f"{local_ranks} ranks were started on a host with {visible_gpus} GPUs. "
            f"Start one rank per GPU (-H HOST:{visible_gpus}), or use --set device=cpu."
        )
    return local_rank


def wants_tf32(compute_capability: tuple[int, int] | None) -> bool:
    """Whether a GPU is to multiply float32 matrices in TF32. Left alone, TensorFlow would and PyTorch would not."""
    # NVIDIA's libraries obey this variable, but the kernels that XLA writes do not.
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    return compute_capability is not None and compute_capability >= (8, 0)


def uses_tf32(devices: Sequence[Device]) -> bool | None:
    """Whether any rank multiplies float32 matrices in TF32. None on CPUs."""
    if devices[0].kind != "gpu":
        return None
    return any(wants_tf32(device.compute_capability) for device in devices)


def threads_for(local_ranks: int) -> int:
    """The compute threads of each of a host's ranks, so that together they fill its cores."""
    allowed_cpus = os.sched_getaffinity(0)
    shared_cores = usable_cores()
    with contextlib.suppress(OSError):
        # mpirun and srun may have bound each rank to a part of the launcher's cores already.
        shared_cores = usable_cores(allowed_cpus | os.sched_getaffinity(os.getppid()))
    return max(1, min(len(allowed_cpus), int(shared_cores // local_ranks)))
