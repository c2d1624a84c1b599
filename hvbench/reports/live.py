"""The screen of `hvbench watch`: a line on the run, and a row for each host."""

from typing import Any

from rich.console import Group
from rich.text import Text

from hvbench import units
from hvbench.reports.labels import status_label
from hvbench.terminal import printable, text_table

_SILENT_S = 10.0
_BAR_WIDTH = 20
# Told apart by their characters too, for terminals without colour.
_BAR_PARTS = (
    ("other_s", "o", "white"),
    ("input_s", "i", "magenta"),
    ("compute_s", "#", "blue"),
    ("wait_s", ".", "yellow"),
    ("update_s", "u", "cyan"),
)


def screen(now: dict[str, Any], max_hosts: int | None = None) -> Group:
    hosts = now["hosts"]
    if max_hosts is not None and len(hosts) > max_hosts:
        hosts = sorted(hosts, key=lambda host: (not _is_silent(host, now), _least_wait_s(host)))[:max_hosts]
    columns = {
        "Host": lambda host: host["name"],
        "Slowest rank's step": _bar,
        "Cores": lambda host: units.figure(host["cores_busy"] and round(host["cores_busy"], 1)),
        "Memory": lambda host: units.size(host["memory_used_bytes"]),
        "Sent": lambda host: units.bit_rate(host["sent_bytes_per_s"]),
        "Received": lambda host: units.bit_rate(host["received_bytes_per_s"]),
        "GPUs": _gpus,
        "Silent for": lambda host: units.duration(host["silent_s"]) if _is_silent(host, now) else "",
    }
    filled = {title: cells for title, cell in columns.items() if any(cells := [cell(host) for host in hosts])}
    notes = ["o between steps  i input  # compute  . exchange and waiting  u update"] * (
        "Slowest rank's step" in filled
    )
    if len(hosts) < len(now["hosts"]):
        notes.append(
            f"{len(hosts)} of {len(now['hosts'])} hosts: the silent ones, then those that the others wait for."
        )
    table = text_table(list(filled), zip(*filled.values(), strict=True))
    alerts = [Text(printable(alert["summary"]), "yellow") for alert in now["alerts"]]
    return Group(Text(printable(_headline(now)), "bold"), *alerts, table, *(Text(note, "dim") for note in notes))


def _headline(now: dict[str, Any]) -> str:
    planned = f"/{now['planned_steps']:,}" if now["planned_steps"] else ""
    parts: list[Any] = [
        f"{now['name']}: {status_label(now['status'], now['alerts'])}",
        now["steps"] and f"step {now['steps']:,}{planned}",
        now["step_s"] and f"{units.duration(now['step_s'])}/step",
        now["loss"] is not None and f"loss {now['loss']:.4f}",
        now["remaining_s"] and f"ETA {units.duration(now['remaining_s'])}",
        now["synthetic_data"] and "synthetic data",
        now["status"] != "failed" and now["message"],
    ]
    return "  ".join(filter(None, parts))


def _is_silent(host: dict[str, Any], now: dict[str, Any]) -> bool:
    return (host["silent_s"] or 0) > max(_SILENT_S, 2 * (now["step_s"] or 0))


def _least_wait_s(host: dict[str, Any]) -> float:
    return min((rank["wait_s"] or 0 for rank in host["ranks"]), default=0)


def _bar(host: dict[str, Any]) -> Text:
    rank: dict[str, Any] = min(host["ranks"], key=lambda rank: rank["wait_s"] or 0, default={})
    total_s, done_s, bar = sum(rank.get(phase) or 0 for phase, *_ in _BAR_PARTS), 0.0, Text()
    if not total_s or rank["compute_s"] is None:
        return bar
    for phase, character, colour in _BAR_PARTS:
        done_s += rank[phase] or 0
        bar.append(character * (round(_BAR_WIDTH * done_s / total_s) - len(bar)), colour)
    return bar.append(f" rank {rank['rank']}")


def _gpus(host: dict[str, Any]) -> str:
    def spread(key: str, unit: str) -> str:
        values = sorted({round(gpu[key]) for gpu in host["gpus"] if gpu[key] is not None})
        return "" if not values else f"{values[0]}{unit}" if len(values) == 1 else f"{values[0]}-{values[-1]}{unit}"

    return "  ".join(
        filter(None, (spread("utilization_pct", "%"), spread("power_w", " W"), spread("temperature_c", " °C")))
    )
