"""Which hosts the job had, and which of them each rank and each file's samples belong to."""

from dataclasses import dataclass, field

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, Machine
from hvbench.importers.options import Options
from hvbench.rundir.manifest import GpuFacts, HostFacts, RankFacts


@dataclass
class Host:
    name: str = ""
    seen: list[tuple[Capture, Machine]] = field(default_factory=list)

    def is_called(self, name: str) -> bool:
        """With or without its domain."""
        short, long = sorted((self.name.lower(), name.lower()), key=len)
        return bool(short) and (short == long or long.startswith(f"{short}."))

    def contradicts(self, capture: Capture, machine: Machine) -> bool:
        """Whether the machine cannot be this host, by its GPUs or by what its own file shows."""
        for other_capture, other in self.seen:
            if other_capture is capture and other.host_number != machine.host_number:
                return True
            if machine.has_other_gpus_than(other):
                return True
        return False

    def facts(self) -> HostFacts:
        facts, gpus = HostFacts(name=self.name), dict[int, GpuFacts]()
        for _, machine in self.seen:
            for name in ("cpu_name", "cores", "memory_bytes", "links"):
                setattr(facts, name, getattr(facts, name) or getattr(machine.facts, name))
            for gpu in machine.facts.gpus:
                known = gpus.get(gpu.index, gpu).model_dump(exclude_none=True)
                if gpu.name and known.get("name", "").endswith("..."):  # The table shortens names.
                    known["name"] = gpu.name
                gpus[gpu.index] = gpu.model_copy(update=known)
        facts.gpus = [gpu for _, gpu in sorted(gpus.items())]
        return facts


def place_samples(captures: list[Capture], options: Options, notes: list[str]) -> tuple[list[Host], bool]:
    """The hosts, and whether their number is known."""
    hosts = _job_hosts(captures, options, notes)
    fixed = bool(hosts)
    for capture in captures:
        host_count = len({machine.host_number for machine in capture.machines})
        if capture.host and host_count > 1:
            raise UserError(f"{capture.path} shows the GPUs of {host_count} hosts. Give it without {capture.host}=.")
    everything = [(capture, machine) for capture in captures for machine in capture.machines]
    strays = []
    # The user's names first, so that a name in a file cannot take their place.
    for capture, machine in sorted(everything, key=lambda pair: not pair[0].host):
        name = capture.host or machine.facts.name
        if name and (host := _host_called(name, hosts, fixed)):
            host.seen.append((capture, machine))
        elif capture.host:
            names = ", ".join(host.name for host in hosts)
            raise UserError(f"{capture.host}={capture.path} names none of the job's hosts: {names}. Check --hosts.")
        else:
            strays.append((capture, machine))
    hosts = hosts or [Host()]
    placed = []
    for capture, machine in strays:
        alone = sum(other.kind == capture.kind for other, _ in everything) == 1
        if alone and len(machine.snapshots) == len(hosts):
            notes.append(f"{capture.path}: Its {len(hosts)} tables are read as one from each host, in order.")
            capture.machines = machine.snapshots
            for host, snapshot in zip(hosts, machine.snapshots, strict=True):
                host.seen.append((capture, snapshot))
            gpus = units.counted(sum(len(snapshot.samples) for snapshot in machine.snapshots), "GPU")
            capture.summary = f"1 sample of {gpus} on {len(hosts)} hosts"
            continue
        if machine.snapshots and machine.timing == "ordered":
            notes.append(f"{capture.path}: Its tables are read as one host's. If each is another's, give --hosts.")
        host = _likeliest(capture, machine, hosts, fixed)
        if host.contradicts(capture, machine):
            notes.append(f"{capture.path}: Its GPUs are not those that another file shows on the same host.")
        host.seen.append((capture, machine))
        placed.append((capture, machine, host))
    taken = {host.name for host in hosts}
    free_names = (name for number in range(2 * len(hosts)) if (name := f"host-{number}") not in taken)
    for host in hosts:
        host.name = host.name or next(free_names)
    for capture, machine, host in placed:
        if len({other.host_number for other in capture.machines}) > 1:
            source = machine.facts.name or f"Its set of GPUs number {machine.host_number + 1}"
            notes.append(f"{capture.path}: {source} is read as {host.name}.")
        elif machine.facts.name or len(hosts) > 1:
            source = "It names no host"
            if machine.facts.name:
                source = f"It is from {machine.facts.name}, not a host of the job"
            notes.append(f"{capture.path}: {source}, and is read as {host.name}'s. Give it as HOST=FILE to choose.")
    if not fixed and len(hosts) > 1:
        notes.append(f"The files come from {len(hosts)} hosts, taken to be all the job's. If not, give --hosts.")
    return hosts, fixed or len(hosts) > 1


def _job_hosts(captures: list[Capture], options: Options, notes: list[str]) -> list[Host]:
    """Empty if neither an option nor a log lists them."""
    log = next((capture for capture in captures if capture.rank_hosts), None)
    logged = list(dict.fromkeys(log.rank_hosts)) if log else []
    if not options.hosts:
        return [Host(name) for name in logged]
    count = options.hosts.count
    names = options.hosts.names or (logged + [""] * count)[:count]
    if log and names != logged:
        notes.append(f"{log.path} shows the hosts {', '.join(logged)}; --hosts says otherwise, and counts.")
    return [Host(name) for name in names]


def _host_called(name: str, hosts: list[Host], fixed: bool) -> Host | None:
    if known := next((host for host in hosts if host.is_called(name)), None):
        return known
    if not fixed:
        hosts.append(Host())
    if unnamed := next((host for host in hosts if not host.name), None):
        unnamed.name = name
    return unnamed


def _likeliest(capture: Capture, machine: Machine, hosts: list[Host], fixed: bool) -> Host:
    """One tool's files go to the job's hosts in turn. Without a list of those, only what cannot be one host is two."""

    def rivals(host: Host) -> list[Machine]:
        return [seen for other, seen in host.seen if other.kind == capture.kind]

    for host in hosts:
        if any(machine.gpus and c is capture and seen.host_number == machine.host_number for c, seen in host.seen):
            return host
    if fixed:
        return min(hosts, key=lambda host: (host.contradicts(capture, machine), len(rivals(host))))
    for host in hosts:
        if not host.contradicts(capture, machine) and not any(map(machine.is_simultaneous_with, rivals(host))):
            return host
    hosts.append(Host())
    return hosts[-1]


def place_ranks(count: int | None, hosts: list[Host], captures: list[Capture], options: Options) -> list[RankFacts]:
    if not count:
        return []
    names = [host.name for host in hosts]
    logged = next((capture.rank_hosts for capture in captures if len(capture.rank_hosts) == count), [])
    if options.hosts and sum(options.hosts.slots) >= count:
        numbers = [number for number, slots in enumerate(options.hosts.slots) for _ in range(slots)][:count]
    elif logged and set(logged) == set(names):
        numbers = [names.index(name) for name in logged]
    else:
        numbers = [rank * min(len(hosts), count) // count for rank in range(count)]
    on_gpus = any(capture.on_gpus for capture in captures)
    return [RankFacts(rank=rank, host=host, device="gpu" if on_gpus else None) for rank, host in enumerate(numbers)]
