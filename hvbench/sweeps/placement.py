"""How a point's ranks are divided among the hosts."""

import math

from hvbench import units


def place_ranks(ranks: int, free_slots: list[int], ranks_per_host: int | None, spread: bool) -> list[int]:
    """The number of ranks on each host that gets any, or an empty list if they do not fit.

    With the free slots [4, 4], 6 ranks are placed as [4, 2]. With `spread`, they are placed as [3, 3].
    """
    if spread and not ranks_per_host:
        free_slots = _dealt_in_turn(ranks, free_slots)
    placed: list[int] = []
    for free in free_slots:
        wanted = min(ranks - sum(placed), ranks_per_host or free)
        if wanted == 0 or wanted > free:
            break
        placed.append(wanted)
    return placed if sum(placed) == ranks else []


def _dealt_in_turn(ranks: int, free_slots: list[int]) -> list[int]:
    """Each host's share when the ranks go to the hosts in turn, for as long as those have room."""
    shares = [0] * len(free_slots)
    left = min(ranks, sum(free_slots))
    while left:
        for host, free in enumerate(free_slots):
            if left and shares[host] < free:
                shares[host] += 1
                left -= 1
    return shares


def why_ranks_do_not_fit(ranks: int, ranks_per_host: int | None) -> str:
    if ranks_per_host:
        needs = f"{math.ceil(ranks / ranks_per_host)} hosts with {units.counted(ranks_per_host, 'slot')} each"
    else:
        needs = f"{ranks} slots"
    return f"It needs {needs}. Give them with -H, or use --slurm."
