"""Which of the runs of GPU samples in one file come from the same host."""

import itertools
from dataclasses import dataclass

from hvbench.importers.capture import Device, Gpu, Machine
from hvbench.importers.options import Options
from hvbench.importers.parsing.local_time import SteadyClock

# Two ranks that look at the same GPU at about the same time read values as close as these.
_ALIKE_WITHIN_C = 2.0
_ALIKE_WITHIN_W = 50.0
# The power of a large GPU swings by more than that within a step.
_ALIKE_WITHIN_POWER_SHARE = 1 / 3


@dataclass(eq=False)
class Track:
    """The samples that one writer took of one set of GPUs, in one go."""

    writer: str
    machine: Machine
    clocks: dict[int, SteadyClock]
    """Each GPU's clock, by its index."""

    @property
    def rank(self) -> int:
        """The rank that the launcher put before its lines, or -1."""
        return int(self.writer) if self.writer.isdecimal() else -1

    def can_have(self, host_name: str, index: int, gpu: Gpu) -> bool:
        """Whether a sample of this GPU on this host fits what the track has shown so far."""
        return self.machine.facts.name == host_name and not self.machine.gpus.get(index, gpu).differs_from(gpu)


def grouped_by_host(tracks: list[Track], options: Options, notes: list[str]) -> list[Machine]:
    """The tracks' machines, each with its `host_number`. A GPU that several ranks show is kept once."""
    for track in tracks:
        if track.writer and track.rank < 0:
            track.machine.facts.name = track.writer
    stated_hosts = _stated_hosts(tracks, options)
    groups: list[list[Track]] = []
    for track in sorted(tracks, key=lambda track: track.rank):
        for group in groups:
            if _belongs_to(group, track, stated_hosts):
                group.append(track)
                break
        else:
            groups.append([track])

    names = set()
    for number, group in enumerate(groups):
        name = group[0].machine.facts.name
        if name in names:
            name = ""  # Other GPUs under the same prompt: the user went on to another host.
        names.add(name)
        ranks = list(dict.fromkeys(track.writer for track in group))
        if len(ranks) > 1 and not name and not stated_hosts:
            notes.append(
                f"Ranks {', '.join(ranks)} show alike GPUs, read as one host's. If they are not, give --hosts."
            )
        _keep_each_gpu_once(group)
        for track in group:
            track.machine.host_number = number
            track.machine.facts.name = name
    return [track.machine for group in groups for track in group if track.machine.samples]


def are_of_several_hosts(snapshots: list[Machine]) -> bool:
    """Whether tables bear the same second and all read differently, as those of `srun nvidia-smi` do."""
    if not snapshots or any(snapshot.timing != "dated" or snapshot.span != snapshots[0].span for snapshot in snapshots):
        return False
    return not any(_read_alike(one, other) for one, other in itertools.combinations(snapshots, 2))


def _stated_hosts(tracks: list[Track], options: Options) -> dict[int, int]:
    """Each rank's host by --hosts, with the ranks in blocks. It is empty without that option."""
    if options.hosts is None:
        return {}
    ranks = sorted({track.rank for track in tracks})
    # With no more writers than hosts, the launcher started one on each, as `srun -l nvidia-smi` does.
    if options.ranks and options.hosts.count < len(ranks) and ranks[-1] < options.ranks:
        return {rank: rank * options.hosts.count // options.ranks for rank in ranks}
    return {rank: place * options.hosts.count // len(ranks) for place, rank in enumerate(ranks)}


def _belongs_to(group: list[Track], track: Track, stated_hosts: dict[int, int]) -> bool:
    """Whether a track is from the same host as a group of tracks."""
    machine = track.machine
    first = group[0]
    if machine.facts.name != first.machine.facts.name:
        return False
    if any(machine.has_other_gpus_than(other.machine) for other in group):
        return False
    if machine.facts.name:
        return True
    same_writer = [other for other in group if other.writer == track.writer]
    if same_writer:
        return not any(machine.is_simultaneous_with(other.machine) for other in same_writer)
    if stated_hosts:
        return stated_hosts[track.rank] == stated_hosts[first.rank]
    gpus = {index for other in (*group, track) for index in other.machine.gpus}
    has_a_gpu_left = len({other.writer for other in group}) < len(gpus)
    return has_a_gpu_left and _read_alike(machine, first.machine)


def _read_alike(machine: Machine, other: Machine) -> bool:
    for device in machine.samples.keys() & other.samples.keys():
        series = machine.samples[device]
        other_series = other.samples[device]
        if abs(series.mean("temperature_c") - other_series.mean("temperature_c")) > _ALIKE_WITHIN_C:
            return False
        lower_w, higher_w = sorted([series.mean("power_w"), other_series.mean("power_w")])
        if higher_w - lower_w > max(_ALIKE_WITHIN_W, _ALIKE_WITHIN_POWER_SHARE * higher_w):
            return False
    return True


def _keep_each_gpu_once(group: list[Track]) -> None:
    """Where several ranks show one GPU, leaves it only with the rank that has the longest run of samples."""
    longest: dict[Device, int] = {}
    keeper: dict[Device, str] = {}
    for track in group:
        for device, series in track.machine.samples.items():
            if len(series) > longest.get(device, 0):
                longest[device] = len(series)
                keeper[device] = track.writer
    for track in group:
        samples = track.machine.samples
        track.machine.samples = {device: samples[device] for device in samples if keeper[device] == track.writer}
