"""What is wrong with a job's use of GPUs that it can run with, and that its user should hear at the start."""

import os

from hvbench import units
from hvbench.monitors.gpu_inventory import describe_gpus
from hvbench.recording.hosts import gpu_addresses_on_this_host
from hvbench.recording.rank_group import RankGroup

_WITHOUT_NCCL = (
    "The ranks are on GPUs, but Horovod was built without NCCL, so every gradient travels through host memory, "
    "which is far slower. Run `hvbench setup --nccl`."
)


def gpu_warnings(group: RankGroup, takes_any_gpu: bool = False) -> list[str]:
    """The warnings for this job. Collective, and it uses no GPU.

    With `takes_any_gpu`, ranks are on CPUs only because TensorFlow found no GPU.
    """
    of_this_host = None
    if group.is_leader:
        if group.device.kind == "gpu":
            of_this_host = _gpus_hidden_from_the_first_rank(group)
        elif takes_any_gpu:
            of_this_host = _gpus_unseen_by_tensorflow(group)
    # A cluster's hosts are mostly set up alike, so the first one speaks for all.
    warnings = [warning for warning in group.all_gather(of_this_host) if warning][:1]

    is_horovod_job = group.controller is not None and group.size > 1
    if is_horovod_job and group.device.kind == "gpu" and group.collectives != "nccl":
        warnings.append(_WITHOUT_NCCL)
    return warnings


def _gpus_hidden_from_the_first_rank(group: RankGroup) -> str | None:
    """A host's first rank samples all its GPUs. Slurm can confine each task to its own."""
    bus_id_by_rank = {rank: bus_id for rank, bus_id in gpu_addresses_on_this_host(group).items() if bus_id}
    seen_ranks = {rank for gpu in describe_gpus(bus_id_by_rank) for rank in gpu.ranks}
    hidden_ranks = sorted(bus_id_by_rank.keys() - seen_ranks)
    if not seen_ranks or not hidden_ranks:  # Without NVML nothing is seen, whatever the binding.
        return None
    return (
        f"On {group.host_names[group.host]}, rank {group.rank} cannot see the GPU of rank {hidden_ranks[0]}, as when "
        "each task is confined to its own. NCCL may fail to connect them, hidden GPUs are not sampled, and the "
        "GPUs' energy gets no total. Ask Slurm for --gpus-per-node instead of --gpus-per-task, or add --gpu-bind=none."
    )


def _gpus_unseen_by_tensorflow(group: RankGroup) -> str | None:
    gpus = describe_gpus({})
    if not gpus:
        return None
    situation = (
        f"{group.host_names[group.host]} has {units.counted(len(gpus), 'GPU')}, but TensorFlow sees none, "
        "so this trains on CPUs."
    )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1"):
        return f"{situation} CUDA_VISIBLE_DEVICES={visible} hides them. If you mean that, use --set device=cpu."
    return f"{situation} `hvbench doctor` there says why. If you want CPUs, use --set device=cpu."
