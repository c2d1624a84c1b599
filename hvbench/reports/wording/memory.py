"""The name of the process or GPU whose memory grows."""

from hvbench.analysis.measures.memory import MemoryHolder


def holder_name(holder: MemoryHolder) -> str:
    """Such as "rank 3 on alder" or "GPU 0 on birch"."""
    if holder.gpu_index is not None:
        return f"GPU {holder.gpu_index} on {holder.host}"
    if holder.rank is not None:
        return f"rank {holder.rank} on {holder.host}"
    return f"the command on {holder.host}"
