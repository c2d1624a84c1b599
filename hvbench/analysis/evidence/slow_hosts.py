"""Whose link it is that makes some paths bad. Both the path to a host and the path from it cross that host's link."""

from collections import defaultdict
from collections.abc import Callable

from hvbench.analysis.evidence.paths import Path

Badness = Callable[[Path], float]

# One end of a path is to blame if its other paths are this many times as bad as the other end's.
_CLEARLY_WORSE = 3.0


def hosts_behind(bad: list[Path], good: list[Path]) -> list[str]:
    """The fewest hosts that have no good path, and of which one is at an end of each bad path. There may be none."""
    if not good or any(path.receiver is None for path in bad + good):
        return []
    sound_hosts = {host for path in good for host in path.ends}
    bad_paths_by_host: defaultdict[str, list[Path]] = defaultdict(list)
    for path in bad:
        for host in path.ends - sound_hosts:
            bad_paths_by_host[str(host)].append(path)
    hosts = set(bad_paths_by_host)
    if not all(path.ends & hosts for path in bad):
        return []
    # A host between two slow ones, or a tree's leaf below one, has no good path either.
    for host in sorted(hosts, key=lambda host: (len(bad_paths_by_host[host]), host)):
        if all(path.ends & (hosts - {host}) for path in bad_paths_by_host[host]):
            hosts.remove(host)
    return sorted(hosts)


def ends_to_blame(bad: Path, others: list[Path], badness: Badness) -> list[str]:
    """For a link that is bad in one direction: the end whose other paths show a trace of that, or else both ends."""
    if bad.receiver is None:
        return []
    traces = {}
    for host in (bad.sender, bad.receiver):
        own = [badness(path) for path in others if host in path.ends and path.ends != bad.ends]
        traces[host] = max((value for value in own if value > 0), default=0.0)
    better, worse = sorted(traces, key=traces.__getitem__)
    if traces[worse] > _CLEARLY_WORSE * traces[better] and _CLEARLY_WORSE * traces[worse] > badness(bad):
        return [worse]
    return sorted(traces)
