"""Under Gloo, the ranks of a host add up their gradients first, so that these cross its link only once.

Horovod does the work, by `06-gloo-by-host.patch`. This module turns that on, and says whether it applies.
"""

import os
from collections import Counter

from hvbench.errors import UserError
from hvbench.install.status import has_these_patches
from hvbench.recording.rank_group import RankGroup
from hvbench.rundir.allreduce_traffic import goes_by_host

MOST_HOSTS_VARIABLE = "HOROVOD_GLOO_BY_HOST_UP_TO"
# The link stands idle while a host adds. Up to here, the step model gains more on a link of 1 Gbit/s than it loses on
# one of 10. The choice rests on no measurement, because it decides the order of sums.
_USUAL_MOST_HOSTS = 4


def ask_for_sums_by_host() -> None:
    """Call it before Horovod starts."""
    given = os.environ.get(MOST_HOSTS_VARIABLE) or str(_USUAL_MOST_HOSTS)
    if not (given.isascii() and given.isdigit() and len(given) < 10):
        raise UserError(f"{MOST_HOSTS_VARIABLE} is {given!r}. Give a number of hosts, or 0 for a ring of all ranks.")
    os.environ[MOST_HOSTS_VARIABLE] = given if has_these_patches() else "0"


def agreed_most_hosts(group: RankGroup) -> int:
    """The most hosts on which this job would sum by host, or 0 if it never would. Collective."""
    limits = group.all_gather(int(os.environ.get(MOST_HOSTS_VARIABLE, "0")))
    has_equal_hosts = len(set(Counter(group.host_of_rank).values())) == 1
    if group.collectives != "gloo" or not has_equal_hosts:
        return 0
    would = [goes_by_host(group.size, len(group.host_names), limit) for limit in limits]
    if any(would) and not all(would):
        name = group.host_names[group.host_of_rank[would.index(False)]]
        raise UserError(
            f"Host {name} would send its gradients round a ring of all ranks, and the others would sum them by host. "
            f"Run `hvbench setup` there, and give all hosts the same {MOST_HOSTS_VARIABLE}, if any."
        )
    return min(limits)
