"""How the bytes of an allreduce, as runs and netbench results record them, relate to the bytes on a link.

The step model also gives these functions arrays in the place of numbers.
"""

FLOAT32_BYTES = 4


def ring_share(ranks: int) -> float:
    """How many times the gradients' size each rank sends to the next."""
    return 2 * (ranks - 1) / ranks


def goes_by_host(ranks: int, hosts: int, most_hosts: int) -> bool:
    """Whether each host's ranks add up their values first, so that the ring is one of the hosts."""
    has_several_on_each = (ranks > hosts) & (ranks % hosts == 0)
    return has_several_on_each & (hosts > 1) & (hosts <= most_hosts)
