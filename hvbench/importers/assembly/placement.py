"""Which hosts the job had, and which of them each rank and each file's samples belong to."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, Machine
from hvbench.importers.options import Options
from hvbench.rundir.manifest import GpuFacts, HostFacts, RankFacts


class View(NamedTuple):
    """One file's view of one host."""

    capture: Capture
    machine: Machine


@dataclass
class Host:
    name: str = ""
    views: list[View] = field(default_factory=list)

    def is_called(self, name: str) -> bool:
        """Whether the host has this name, with or without its domain."""
        short, long = sorted((self.name.lower(), name.lower()), key=len)
        return bool(short) and (short == long or long.startswith(f"{short}."))

    def contradicts(self, view: View) -> bool:
        """Whether the view cannot be of this host, by its GPUs or by what its own file shows."""
        for other in self.views:
            if other.capture is view.capture and other.machine.host_number != view.machine.host_number:
                return True
            if view.machine.has_other_gpus_than(other.machine):
                return True
        return False

    def machines_of_kind(self, kind: str) -> list[Machine]:
        """What the files of one format show of this host."""
        return [view.machine for view in self.views if view.capture.kind == kind]

    def facts(self) -> HostFacts:
        """All that the files tell of this host. The first to tell a fact counts."""
        facts = HostFacts(name=self.name)
        gpus: dict[int, GpuFacts] = {}
        for view in self.views:
            told = view.machine.facts
            facts.cpu_name = facts.cpu_name or told.cpu_name
            facts.cores = facts.cores or told.cores
            facts.memory_bytes = facts.memory_bytes or told.memory_bytes
            facts.links = facts.links or told.links
            for gpu in told.gpus:
                known = gpus.get(gpu.index, gpu).model_dump(exclude_none=True)
                if gpu.name and known.get("name", "").endswith("..."):  # The table shortens names.
                    known["name"] = gpu.name
                gpus[gpu.index] = gpu.model_copy(update=known)
        facts.gpus = [gpus[index] for index in sorted(gpus)]
        return facts


class Placement(NamedTuple):
    hosts: list[Host]
    is_complete: bool
    """Whether these are taken to be all of the job's hosts."""


def place_samples(captures: list[Capture], options: Options, notes: list[str]) -> Placement:
    """Gives every file's samples to a host: by a name where there is one, and otherwise to the likeliest."""
    hosts = _listed_hosts(captures, options, notes)
    are_listed = bool(hosts)
    views = [View(capture, machine) for capture in captures for machine in capture.machines]
    unplaced = _place_by_name(views, hosts, are_listed)
    if not hosts:
        hosts.append(Host())

    guesses = []
    for view in unplaced:
        capture, machine = view
        is_alone_of_its_kind = sum(other.capture.kind == capture.kind for other in views) == 1
        if is_alone_of_its_kind and len(machine.snapshots) == len(hosts):
            _give_each_host_a_snapshot(view, hosts, notes)
            continue
        if machine.snapshots and machine.timing == "ordered":
            notes.append(f"{capture.path}: Its tables are read as one host's. If each is another's, give --hosts.")
        host = _likeliest_host(view, hosts, are_listed)
        if host.contradicts(view):
            notes.append(f"{capture.path}: Its GPUs are not those that another file shows on the same host.")
        host.views.append(view)
        guesses.append((view, host))

    _name_the_nameless(hosts)
    for view, host in guesses:
        notes += _notes_on_guess(view, host, len(hosts))
    if not are_listed and len(hosts) > 1:
        notes.append(f"The files come from {len(hosts)} hosts, taken to be all the job's. If not, give --hosts.")
    return Placement(hosts, is_complete=are_listed or len(hosts) > 1)


def place_ranks(count: int | None, hosts: list[Host], captures: list[Capture], options: Options) -> list[RankFacts]:
    if not count:
        return []
    device = "gpu" if any(capture.on_gpus for capture in captures) else None
    host_numbers = _host_of_each_rank(count, hosts, captures, options)
    return [RankFacts(rank=rank, host=host, device=device) for rank, host in enumerate(host_numbers)]


def _host_of_each_rank(count: int, hosts: list[Host], captures: list[Capture], options: Options) -> list[int]:
    """The hosts' numbers by the slots in --hosts, or as a log shows them, or else in equal blocks."""
    if options.hosts and sum(options.hosts.slots) >= count:
        return [number for number, slots in enumerate(options.hosts.slots) for _ in range(slots)][:count]
    names = [host.name for host in hosts]
    logged = [capture.rank_hosts for capture in captures if len(capture.rank_hosts) == count]
    if logged and set(logged[0]) == set(names):
        return [names.index(name) for name in logged[0]]
    return [rank * min(len(hosts), count) // count for rank in range(count)]


def _listed_hosts(captures: list[Capture], options: Options, notes: list[str]) -> list[Host]:
    """The hosts that --hosts or a log lists. Empty if neither does."""
    logs = [capture for capture in captures if capture.rank_hosts]
    logged = list(dict.fromkeys(logs[0].rank_hosts)) if logs else []
    if not options.hosts:
        return [Host(name) for name in logged]
    count = options.hosts.count
    names = options.hosts.names or [logged[number] if number < len(logged) else "" for number in range(count)]
    if logs and names != logged:
        notes.append(f"{logs[0].path} shows the hosts {', '.join(logged)}; --hosts says otherwise, and counts.")
    return [Host(name) for name in names]


def _place_by_name(views: list[View], hosts: list[Host], are_listed: bool) -> list[View]:
    """Gives each view to the host that the user or the file names. Returns the views that are left."""
    for capture, _ in views:
        if capture.host and capture.host_count > 1:
            raise UserError(
                f"{capture.path} shows the GPUs of {capture.host_count} hosts. Give it without {capture.host}=."
            )
    unplaced = []
    # The user's names first, so that a name in a file cannot take their place.
    for view in sorted(views, key=lambda view: not view.capture.host):
        capture = view.capture
        name = capture.host or view.machine.facts.name
        host = _host_called(name, hosts, are_listed) if name else None
        if host:
            host.views.append(view)
        elif capture.host:
            names = ", ".join(host.name for host in hosts)
            raise UserError(f"{capture.host}={capture.path} names none of the job's hosts: {names}. Check --hosts.")
        else:
            unplaced.append(view)
    return unplaced


def _host_called(name: str, hosts: list[Host], are_listed: bool) -> Host | None:
    """The host with this name. A nameless host takes the name, and a new one is added unless all are listed."""
    for host in hosts:
        if host.is_called(name):
            return host
    if not are_listed:
        hosts.append(Host())
    for host in hosts:
        if not host.name:
            host.name = name
            return host
    return None


def _give_each_host_a_snapshot(view: View, hosts: list[Host], notes: list[str]) -> None:
    capture = view.capture
    snapshots = view.machine.snapshots
    notes.append(f"{capture.path}: Its {len(hosts)} tables are read as one from each host, in order.")
    capture.machines = snapshots
    for host, snapshot in zip(hosts, snapshots, strict=True):
        host.views.append(View(capture, snapshot))
    gpus = units.counted(sum(len(snapshot.samples) for snapshot in snapshots), "GPU")
    capture.summary = f"1 sample of {gpus} on {len(hosts)} hosts"


def _likeliest_host(view: View, hosts: list[Host], are_listed: bool) -> Host:
    """The host for a view without a usable name.

    One tool's files go to the listed hosts in turn. Without a list, a host is added only if no other can be this one.
    """
    capture, machine = view
    for host in hosts:
        same_file = [other.machine for other in host.views if other.capture is capture]
        if machine.gpus and any(other.host_number == machine.host_number for other in same_file):
            return host
    if are_listed:
        return min(hosts, key=lambda host: (host.contradicts(view), len(host.machines_of_kind(capture.kind))))
    for host in hosts:
        was_sampled_meanwhile = any(map(machine.is_simultaneous_with, host.machines_of_kind(capture.kind)))
        if not host.contradicts(view) and not was_sampled_meanwhile:
            return host
    hosts.append(Host())
    return hosts[-1]


def _name_the_nameless(hosts: list[Host]) -> None:
    taken = {host.name for host in hosts}
    numbered = (f"host-{number}" for number in itertools.count())
    free_names = (name for name in numbered if name not in taken)
    for host in hosts:
        if not host.name:
            host.name = next(free_names)


def _notes_on_guess(view: View, host: Host, host_count: int) -> list[str]:
    capture, machine = view
    name = machine.facts.name
    if capture.host_count > 1:
        shown = name or f"Its set of GPUs number {machine.host_number + 1}"
        return [f"{capture.path}: {shown} is read as {host.name}."]
    if not name and host_count == 1:
        return []
    reason = f"It is from {name}, not a host of the job" if name else "It names no host"
    return [f"{capture.path}: {reason}, and is read as {host.name}'s. Give it as HOST=FILE to choose."]
