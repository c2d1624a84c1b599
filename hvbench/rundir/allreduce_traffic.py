"""How the bytes of an allreduce, as runs and netbench results record them, relate to the bytes on a link."""

FLOAT32_BYTES = 4


def ring_share(ranks: int) -> float:
    """How many times the gradients' size each rank sends to the next."""
    return 2 * (ranks - 1) / ranks
