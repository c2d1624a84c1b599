"""The report's content as plain text, which the terminal, Markdown and HTML each lay out in their own way."""

import datetime
import shlex
from dataclasses import dataclass
from typing import Any

from hvbench import units
from hvbench.analysis.findings import Findings
from hvbench.reports.labels import CAUSE_LABELS, PHASE_LABELS


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


@dataclass(frozen=True)
class Outline:
    title: str
    status: str
    subtitle: str
    notices: list[str]
    figures: list[tuple[str, str]]
    verdict: tuple[str, str]
    answers: list[dict[str, str]]
    monitoring: str
    tables: list[Table]
    appendix: list[Table]


def outline(findings: Findings) -> Outline:
    run = findings["run"]
    hosts = ", ".join(run["hosts"]) if len(run["hosts"]) <= 6 else f"{len(run['hosts'])} hosts"
    subtitle = (
        f"{run['preset']}, {run['parameters']:,} parameters, {run['precision']}; "
        f"{units.counted(run['ranks'], run['device'].upper() + ' rank')} on {hosts}, over {run['collectives']}"
    )
    tables = [_ranks(findings), _machines(findings), _gpus(findings), _traffic(findings)]
    return Outline(
        title=run["name"],
        status=run["status"],
        subtitle=subtitle,
        notices=_notices(findings),
        figures=_figures(findings),
        verdict=(CAUSE_LABELS[findings["bottleneck"]["cause"]], findings["bottleneck"]["summary"]),
        answers=findings["answers"],
        monitoring=_monitoring(findings["monitoring"]),
        tables=[table for table in tables if table.rows],
        appendix=[_launches(findings), _software(findings), _config(findings)],
    )


def _notices(findings: Findings) -> list[str]:
    run = findings["run"]
    at, saved = f"at step {run['steps']:,} of {run['planned_steps']:,}", findings["checkpoint"]["step"]
    resume = "" if saved is None else f" --resume continues from the checkpoint of step {saved:,}."
    notices = [
        (run["status"] == "running", f"Still running, {at}."),
        (run["status"] == "stopped", f"Stopped on request {at}.{resume}"),
        (run["status"] == "failed", f"Failed {at}. {run['message']}{_memory_hint(findings)}{resume}"),
        (run["synthetic_data"], "Trained on synthetic data: timing is valid, quality is not."),
        (run["benchmark"], "A benchmark: nothing was evaluated or saved."),
    ]
    return [text for applies, text in notices if applies]


def _memory_hint(findings: Findings) -> str:
    for machine in findings["machines"]:
        peak_bytes, total_bytes = machine["memory_peak_bytes"], machine["memory_bytes"]
        if peak_bytes and total_bytes and peak_bytes > 0.95 * total_bytes:
            return f" Memory was full on {' and '.join(machine['hosts'])}: use fewer ranks there, or a smaller batch."
    return ""


def _figures(findings: Findings) -> list[tuple[str, str]]:
    run, throughput, learning = findings["run"], findings["throughput"], findings["learning"]
    is_text = findings["data"]["kind"] == "text"
    speed = ("Target tokens/s", "target_tokens_per_s") if is_text else ("Examples/s", "examples_per_s")
    figures = [
        ("Wall time", units.duration(run["wall_s"])),
        ("Steps", f"{run['steps']:,}"),
        ("Mean step", units.duration(findings["step_time"]["mean_s"])),
        (speed[0], units.figure(throughput[speed[1]])),
    ]
    if run["synthetic_data"]:
        return figures
    test, validation = learning["test"], learning["validation"]
    quality = [
        ("Test BLEU", test["bleu"], "{:.1f}", test["step"]),
        ("Test accuracy", test["accuracy"], "{:.2%}", test["step"]),
        ("Validation loss", validation["loss"], "{:#.4g}", validation["step"]),
        ("Training loss", learning["training_loss"], "{:#.4g}", run["steps"]),
    ]
    known = [
        (label if step == run["steps"] else f"{label} at step {step:,}", form.format(value))
        for label, value, form, step in quality
        if value is not None
    ]
    return figures + known[:1]


def _monitoring(costs: list[dict[str, Any]]) -> str:
    measured = [cost for cost in costs if cost["core_share"] is not None]
    if not measured:
        return "No host was sampled, so the cost of monitoring is not known."
    share, memory_bytes = (max(cost[key] for cost in measured) for key in ("core_share", "memory_peak_bytes"))
    text = (
        f"Monitoring cost {'at most ' * (len(measured) > 1)}{share:.2%} of one core and {units.size(memory_bytes)} "
        f"per host, sampling every {units.duration(costs[0]['period_s'])}."
    )
    silent = [cost["host"] for cost in costs if cost not in measured]
    return text + (f" No samples came from {', '.join(silent)}." if silent else "")


def _ranks(findings: Findings) -> Table:
    rows = [
        [str(rank["rank"]), rank["host"], *(units.duration(rank[phase]) for phase in PHASE_LABELS)]
        for rank in findings["ranks"]
    ]
    header = ["Rank", "Host", *map(str.capitalize, PHASE_LABELS.values())]
    return Table("A mean step on each rank", header, rows, "A slow rank is the one that waits least.")


def _machines(findings: Findings) -> Table:
    rows = [
        [
            ", ".join(machine["hosts"]),
            machine["cpu_name"] or units.NOT_MEASURED,
            *(units.figure(machine[key]) for key in ("usable_cores", "cores_used_by_ranks", "cores_busy")),
            f"{units.size(machine['memory_peak_bytes'])} of {units.size(machine['memory_bytes'])}"
            + (f" (job limit {units.size(limit)})" if (limit := machine["memory_limit_bytes"]) else ""),
            units.size(machine["rank_memory_peak_bytes"]),
        ]
        for machine in findings["machines"]
    ]
    header = ["Hosts", "CPU", "Usable cores", "Used by ranks", "Busy in all", "Peak memory", "Largest rank"]
    return Table("CPUs and memory", header, rows)


def _gpus(findings: Findings) -> Table:
    def with_unit(value: float | None, unit: str) -> str:
        return units.NOT_MEASURED if value is None else f"{units.figure(value)}{unit}"

    rows = [
        [
            gpu["host"],
            f"{gpu['index']}: {gpu['name'] or 'unnamed'}",
            ", ".join(map(str, gpu["ranks"])) or "unused",
            with_unit(gpu["utilization_mean_pct"], "%"),
            with_unit(gpu["sm_activity_mean_pct"], "%"),
            with_unit(gpu["power_mean_w"], " W"),
            with_unit(gpu["energy_j"] and gpu["energy_j"] / 3600, " Wh"),
            units.size(gpu["memory_peak_bytes"]),
            with_unit(gpu["temperature_peak_c"], " °C"),
        ]
        for gpu in findings["gpus"]
    ]
    header = ["Host", "GPU", "Rank", "Utilisation", "SM activity", "Power", "Energy", "Peak memory", "Hottest"]
    return Table("GPUs", header, rows)


def _traffic(findings: Findings) -> Table:
    rows = [
        [
            host["host"],
            host["interface"] or units.NOT_MEASURED,
            units.size(host["sent_bytes_per_step"]),
            units.bit_rate(host["peak_bytes_per_s"]),
            units.bit_rate(host["advertised_bits_per_s"] and host["advertised_bits_per_s"] / 8),
        ]
        for host in findings["network"]["hosts"]
    ]
    return Table("Network", ["Host", "Busiest interface", "Sent per step", "Peak sent", "Advertised"], rows)


def _launches(findings: Findings) -> Table:
    rows = [
        [
            f"{datetime.datetime.fromtimestamp(launch['started_s'], datetime.UTC):%Y-%m-%d %H:%M:%S} UTC",
            f"{launch['start_step']:,}",
            str(launch["ranks"]),
            launch["status"],
            shlex.join(launch["command"]),
        ]
        for launch in findings["launches"]
    ]
    return Table("Launches", ["Started", "From step", "Ranks", "Status", "Command"], rows)


def _software(findings: Findings) -> Table:
    rows = [
        [
            host["name"],
            ", ".join(f"{name} {version}" for name, version in host["versions"].items()),
            f"{1000 * (host['clock_offset_s'] or 0):+.1f} ± {1000 * (host['clock_error_s'] or 0):.1f} ms",
        ]
        for host in findings["hosts"]
    ]
    return Table("Software and clocks", ["Host", "Versions", "Clock against rank 0"], rows)


def _config(findings: Findings) -> Table:
    rows = [[key, str(value)] for key, value in findings["config"].items() if value is not None]
    return Table("Config", ["Key", "Value"], rows)
