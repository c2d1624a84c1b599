"""The records of `sadf -d`, `-p` or `-j`: CPU, memory, disks and interfaces. Its kB is 1,024 bytes."""

import re

from hvbench import units
from hvbench.importers.capture import Capture, Device, Machine
from hvbench.importers.format import Format
from hvbench.importers.options import Options
from hvbench.importers.parsing import sadf_json
from hvbench.importers.parsing.disks import whole_disks
from hvbench.importers.parsing.link_speed import LinkSpeeds, described
from hvbench.importers.parsing.notes import uneven_notes
from hvbench.importers.parsing.sadf_lines import HEADER, ONE_READING, WHOLE_HOST, SadfHost, SadfLines
from hvbench.importers.parsing.values import KIB, scaled
from hvbench.importers.series import Readings
from hvbench.importers.source import NothingUsable, Source
from hvbench.rundir import tables
from hvbench.rundir.manifest import HostFacts

_SECTOR_BYTES = 512
# The fields that can give a rate, with their units in bytes. Old releases have the later ones.
_SENT = {"txkB/s": KIB, "txbyt/s": 1}
_RECEIVED = {"rxkB/s": KIB, "rxbyt/s": 1}
_READ = {"bread/s": _SECTOR_BYTES, "rkB/s": KIB, "rd_sec/s": _SECTOR_BYTES}
_WRITTEN = {"bwrtn/s": _SECTOR_BYTES, "wkB/s": KIB, "wr_sec/s": _SECTOR_BYTES}
_FAULTS = {"errors": ("rxerr/s", "txerr/s"), "drops": ("rxdrop/s", "txdrop/s")}
_CPU = {"idle_s": "%idle", "iowait_s": "%iowait", "steal_s": "%steal"}
_MEMORY = ("kbmemfree", "kbavail", "kbmemused", "%memused", "kbbuffers", "kbcached")
_FIELDS = frozenset(
    [*_SENT, *_RECEIVED, "%ifutil", *_READ, *_WRITTEN, *_FAULTS["errors"], *_FAULTS["drops"], *_CPU.values(), *_MEMORY]
)
_CPU_COLUMNS = ("busy_s", *_CPU, "memory_used_bytes", "memory_available_bytes")

# sysstat's own file, in either order of bytes, and the layouts of sadf -x, -r and -dh.
_BINARY_MARKS = (b"\x96\xd5", b"\xd5\x96")
_OTHER_LAYOUT = re.compile(r"^<sysstat\b|^\d\d:\d\d:\d\d \w+; (?:IFACE|CPU); |^# hostname;.*\[\.\.\.\]", re.MULTILINE)
_COMMAND = "`sadf -d FILE -- -n DEV,EDEV -u -P ALL -r -b`"


def recognises(source: Source) -> bool:
    return any(sign.search(source.opening) for sign in (sadf_json.SIGN, HEADER, ONE_READING)) or _has_another_layout(
        source
    )


def _has_another_layout(source: Source) -> bool:
    return source.head.startswith(_BINARY_MARKS) or bool(_OTHER_LAYOUT.search(source.opening))


def read(source: Source, options: Options) -> Capture:
    if _has_another_layout(source):
        raise NothingUsable(f"{source.path} has sysstat's records in a layout that is not read. Use {_COMMAND}.")
    hosts, notes = _hosts_in(source)
    capture = Capture(notes=list(notes))
    for name, host in hosts.items():
        machine = Machine(HostFacts(name=name, cores=_cores(host)))
        _add_interfaces(host, machine)
        _add_cpu_and_memory(host, machine)
        _add_disks(host, machine)
        if machine.span:
            capture.machines.append(machine)
        if host.devices_with("%idle") and not machine.facts.cores:
            capture.notes.append("Its CPU shares are left out, because it does not tell the cores. Add `-P ALL`.")
        capture.notes += host.clock_notes
    if not capture.machines:
        cause = f"{source.path} is sadf's output, but holds no interval of traffic, memory, disks or all CPUs."
        raise NothingUsable(" ".join([cause, *notes, f"Use {_COMMAND}."]))
    capture.summary = _summary(capture.machines, [hosts[machine.facts.name] for machine in capture.machines])
    return capture


def _hosts_in(source: Source) -> tuple[dict[str, SadfHost], list[str]]:
    """The hosts by their names, with notes on what was left out."""
    if sadf_json.SIGN.match(source.opening):
        return sadf_json.hosts_in_json(source, instead=f"Use {_COMMAND}."), []
    lines = SadfLines(_FIELDS)
    for line in source.lines():
        try:
            lines.take(line)
        except ValueError as error:
            raise source.fault(line.number, error) from None
    return lines.hosts, uneven_notes(lines.uneven_lines)


def _cores(host: SadfHost) -> int | None:
    """As a restart's line tells them, or as many as have rows of their own beside those for all."""
    cpus = set(host.devices_with("%idle"))
    if len(cpus) > 1 and cpus == {"all", *(f"cpu{number}" for number in range(len(cpus) - 1))}:
        return host.cores or len(cpus) - 1
    return host.cores


def _rate(readings: dict[str, float], fields: dict[str, int]) -> float | None:
    return next((readings[field] * unit_bytes for field, unit_bytes in fields.items() if field in readings), None)


def _add_interfaces(host: SadfHost, machine: Machine) -> None:
    speeds = LinkSpeeds()
    for name in host.devices_with(*_SENT):
        intervals = [interval for interval in host.intervals(name) if _rate(interval.readings, _SENT) is not None]
        # A counter that ended early, in a file that was cut off, would start all of them again.
        faults = {
            column: fields
            for column, fields in _FAULTS.items()
            if all(interval.readings.keys() >= set(fields) for interval in intervals)
        }
        series = machine.series(tables.NICS, name, ("sent_bytes", "received_bytes", *faults))
        for start_s, end_s, readings in intervals:
            rates = {"sent_bytes": _rate(readings, _SENT), "received_bytes": _rate(readings, _RECEIVED)}
            speeds.take(name, rates, readings.get("%ifutil"))
            counts = {column: sum(readings[field] for field in fields) for column, fields in faults.items()}
            series.integrate(start_s, end_s, rates | counts)
    machine.facts.links = speeds.links()


def _add_cpu_and_memory(host: SadfHost, machine: Machine) -> None:
    intervals = host.intervals("all", WHOLE_HOST)
    with_memory = [readings for _, _, readings in intervals if readings.get("%memused") and "kbmemused" in readings]
    if with_memory:
        # No field gives the total. The largest share has the most digits.
        fullest = max(with_memory, key=lambda readings: readings["%memused"])
        machine.facts.memory_bytes = round(fullest["kbmemused"] * KIB * 100 / fullest["%memused"])
    cores = machine.facts.cores
    for start_s, end_s, readings in intervals:
        levels = _memory_levels(readings, machine.facts.memory_bytes)
        if cores and "%idle" in readings:
            shares_pct = {column: readings.get(field) for column, field in _CPU.items()}
            shares_pct["busy_s"] = max(0.0, 100 - sum(share_pct or 0 for share_pct in shares_pct.values()))
            rates = {column: scaled(share_pct, cores / 100) for column, share_pct in shares_pct.items()}
            machine.series(tables.CPU, None, _CPU_COLUMNS).integrate(start_s, end_s, rates, levels)
        elif levels:
            machine.series(tables.CPU, None, _CPU_COLUMNS).add(end_s, levels)


def _memory_levels(readings: dict[str, float], total_bytes: int | None) -> Readings:
    parts = ("kbavail",) if "kbavail" in readings else ("kbmemfree", "kbbuffers", "kbcached")
    if total_bytes is None or not readings.keys() >= set(parts):
        return {}
    available_bytes = KIB * sum(readings[field] for field in parts)
    return {"memory_used_bytes": max(0.0, total_bytes - available_bytes), "memory_available_bytes": available_bytes}


def _add_disks(host: SadfHost, machine: Machine) -> None:
    """The sum that -b gives, or else that of the disks of -d."""
    devices = host.devices_with("bread/s") or whole_disks(host.devices_with(*_READ))
    for start_s, end_s, readings in host.intervals(*devices):
        rates = {"read_bytes": _rate(readings, _READ), "written_bytes": _rate(readings, _WRITTEN)}
        if None not in rates.values():
            machine.series(tables.DISK, None, tuple(rates)).integrate(start_s, end_s, rates)


def _summary(machines: list[Machine], hosts: list[SadfHost]) -> str:
    sampled = {device for machine in machines for device, series in machine.samples.items() if len(series)}
    parts = []
    if Device(tables.CPU, None) in sampled:
        if any(
            machine.facts.cores and host.devices_with("%idle") for machine, host in zip(machines, hosts, strict=True)
        ):
            parts.append("CPU")
        if any(machine.facts.memory_bytes for machine in machines):
            parts.append("memory")
    if Device(tables.DISK, None) in sampled:
        parts.append("disks")
    interfaces = [device for device in sampled if device.table is tables.NICS]
    if interfaces:
        parts.append(units.counted(len(interfaces), "interface"))
    summary = f"{units.counted(max(host.interval_count for host in hosts), 'interval')} of {', '.join(parts)}"
    if len(machines) > 1:
        summary += f" on {len(machines)} hosts"
    speeds = dict.fromkeys(described(link) for machine in machines for link in machine.facts.links)
    return ", ".join([summary, *speeds])


FORMAT = Format(kind="sadf", description="the output of `sadf -d`, `-p` or `-j`", recognises=recognises, read=read)
