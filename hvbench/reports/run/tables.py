"""The tables of a run's report. One without rows is left out."""

import shlex

from hvbench import units
from hvbench.analysis.measures.machines import Machine
from hvbench.analysis.report import RunReport
from hvbench.reports.labels import PHASE_LABELS
from hvbench.reports.outline import Table
from hvbench.reports.run.epochs_table import epochs_table
from hvbench.reports.run.step_picture import has_timed_phases
from hvbench.reports.run.trace_tables import trace_tables
from hvbench.reports.wording.report import WordedReport
from hvbench.rundir.manifest import HostFacts


def detail_tables(report: WordedReport) -> list[Table]:
    facts = report.facts
    tables = [
        _stacks(facts),
        *trace_tables(facts),
        _scorings(report),
        epochs_table(facts.epochs, facts.run.global_batch),
        _ranks(facts),
        _machines(facts),
        _gpus(report),
        _traffic(facts),
        _imported(facts),
    ]
    return [table for table in tables if table.rows]


def appendix_tables(facts: RunReport) -> list[Table]:
    """The tables on what ran where, which the page keeps folded."""
    return [table for table in (_launches(facts), _software(facts), _config(facts)) if table.rows]


def _stacks(facts: RunReport) -> Table:
    groups = facts.run.fault.stacks if facts.run.fault else []
    rows = [
        [
            units.listed(group.ranks),
            units.NOT_MEASURED if group.step is None else f"{group.step:,}",
            group.phase,
            ", called from ".join(frame.place for frame in group.frames) or units.NOT_MEASURED,
        ]
        for group in groups
    ]
    return Table("Where the ranks stood", ["Ranks", "Step", "In", "At"], rows, is_main=True)


def _scorings(report: WordedReport) -> Table:
    rows = [[row.checkpoint, row.split, row.data, row.examples, row.scores] for row in report.scorings]
    return Table("Scores from evaluate", ["Checkpoint", "Split", "Data", "Examples", "Scores"], rows, is_main=True)


def _ranks(facts: RunReport) -> Table:
    rows = []
    for rank in facts.ranks:
        if has_timed_phases(rank):
            phases_s = rank.phases.parts()
            rows.append([str(rank.rank), rank.host, *(units.duration(phases_s[phase]) for phase in PHASE_LABELS)])
    header = ["Rank", "Host", *(label.capitalize() for label in PHASE_LABELS.values())]
    return Table("A mean step on each rank", header, rows, "A slow rank is the one that waits least.")


def _machines(facts: RunReport) -> Table:
    rows = [
        [
            ", ".join(machine.hosts),
            machine.cpu_name or units.NOT_MEASURED,
            units.figure(machine.usable_cores),
            units.figure(machine.cores_used_by_ranks),
            units.figure(machine.cores_busy),
            _peak_memory(machine),
            units.size(machine.rank_memory_peak_bytes),
        ]
        for machine in facts.machines
        if machine.cores or machine.cores_busy is not None
    ]
    header = ["Hosts", "CPU", "Usable cores", "Used by ranks", "Busy in all", "Peak memory", "Largest rank"]
    return Table("CPUs and memory", header, rows)


def _peak_memory(machine: Machine) -> str:
    text = f"{units.size(machine.memory_peak_bytes)} of {units.size(machine.memory_bytes)}"
    if machine.limited_memory_peak_bytes:
        held = units.size(machine.limited_memory_peak_bytes)
        text += f" (the job: {held} of its limit of {units.size(machine.memory_limit_bytes)})"
    elif machine.memory_limit_bytes:
        text += f" (job limit {units.size(machine.memory_limit_bytes)})"
    return text


def _gpus(report: WordedReport) -> Table:
    # Only `hvbench train` always knows which GPUs its ranks use.
    without_rank = "unused" if report.source == "train" else units.NOT_MEASURED
    rows = [
        [
            gpu.host,
            f"{gpu.index}: {gpu.name or 'unnamed'}",
            ", ".join(map(str, gpu.ranks)) or without_rank,
            _with_unit(gpu.utilization_mean_pct, "%"),
            _with_unit(gpu.sm_activity_mean_pct, "%"),
            _with_unit(gpu.power_mean_w, " W"),
            units.energy(gpu.energy_j),
            units.size(gpu.memory_peak_bytes),
            _with_unit(gpu.temperature_peak_c, " °C"),
        ]
        for gpu in report.facts.gpus
    ]
    header = ["Host", "GPU", "Rank", "Utilisation", "SM activity", "Power", "Energy", "Peak memory", "Hottest"]
    return Table("GPUs", header, rows)


def _with_unit(value: float | None, unit: str) -> str:
    return units.NOT_MEASURED if value is None else f"{units.figure(value)}{unit}"


def _traffic(facts: RunReport) -> Table:
    rows = [
        [
            host.host,
            host.interface or units.NOT_MEASURED,
            units.size(host.sent_bytes_per_step),
            units.size(host.own_bytes_per_step),
            units.bit_rate(host.mean_bytes_per_s),
            units.bit_rate(host.peak_bytes_per_s),
            units.bit_rate(host.advertised_bits_per_s / 8 if host.advertised_bits_per_s else None),
        ]
        for host in facts.network.hosts
    ]
    return Table("Network", ["Host", "Interface", "Sent per step", "By the ranks", "Mean", "Peak", "Advertised"], rows)


def _imported(facts: RunReport) -> Table:
    rows = [[file.path, file.kind, file.summary] for file in facts.imported]
    return Table("Imported files", ["File", "Kind", "What it gave"], rows)


def _launches(facts: RunReport) -> Table:
    rows = [
        [
            units.clock_time(launch.started_s) if launch.dated else units.NOT_MEASURED,
            f"{launch.start_step:,}",
            units.figure(launch.ranks),
            launch.status,
            shlex.join(launch.command),
        ]
        for launch in facts.launches
    ]
    return Table("Launches", ["Started", "From step", "Ranks", "Status", "Command"], rows)


def _software(facts: RunReport) -> Table:
    rows = [
        [
            host.name,
            ", ".join(f"{name} {version}" for name, version in host.versions.items()),
            _clock_offset(host),
        ]
        for host in facts.hosts
        if host.versions
    ]
    return Table("Software and clocks", ["Host", "Versions", "Clock against rank 0"], rows)


def _clock_offset(host: HostFacts) -> str:
    if host.clock_offset_s is None or host.clock_error_s is None:
        return units.NOT_MEASURED
    return f"{1000 * host.clock_offset_s:+.1f} ± {1000 * host.clock_error_s:.1f} ms"


def _config(facts: RunReport) -> Table:
    rows = [[key, str(value)] for key, value in facts.config.items() if value is not None]
    return Table("Config", ["Key", "Value"], rows)
