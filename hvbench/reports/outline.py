"""The report's content as plain text, which the terminal, Markdown and HTML each lay out in their own way."""

import itertools
import shlex
from dataclasses import dataclass
from typing import Any

from hvbench import units
from hvbench.analysis.alerts.raising import NO_CAUSE
from hvbench.analysis.findings import Findings
from hvbench.reports.labels import CAUSE_LABELS, ENGINE_LABELS, PHASE_LABELS, status_label

_SOURCE_LABELS = {"api": "your own training loop", "monitor": "a monitored job", "import": "imported logs"}
_MOST_EPOCHS, _MOST_INTERRUPTIONS = 30, 5
_EPOCH_SCORES = {
    "loss": ("loss", "{:.4f}"),
    "accuracy": ("accuracy", "{:.2%}"),
    "sparse_accuracy": ("sparse accuracy", "{:.2%}"),
    "dense_accuracy": ("dense accuracy", "{:.2%}"),
    "auc": ("AUC", "{:.4f}"),
    "wmape": ("WMAPE", "{:.4f}"),
    "examples": ("examples", "{:,}"),
}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    is_main: bool = False
    """Then the terminal shows it too."""


@dataclass(frozen=True)
class Outline:
    title: str
    status: str
    subtitle: str
    notices: list[str]
    figures: list[tuple[str, str]]
    verdict: tuple[str, str]
    lesser_causes: list[str]
    answers: list[dict[str, str]]
    monitoring: str
    tables: list[Table]
    appendix: list[Table]


def outline(findings: Findings) -> Outline:
    run = findings["run"]
    tables = [
        _epochs(findings),
        _ranks(findings),
        _machines(findings),
        _gpus(findings),
        _traffic(findings),
        _imported(findings),
    ]
    appendix = [_launches(findings), _software(findings), _config(findings)]
    return Outline(
        title=run["name"],
        status=status_label(run["status"], findings["alerts"]),
        subtitle=_subtitle(run),
        notices=_notices(findings),
        figures=_figures(findings),
        verdict=(CAUSE_LABELS[findings["bottleneck"]["cause"]], findings["bottleneck"]["summary"]),
        lesser_causes=[f"Also: {other['summary']}" for other in findings["bottleneck"]["others"]],
        answers=findings["answers"],
        monitoring="" if run["source"] == "import" else _monitoring(findings["monitoring"]),
        tables=[table for table in tables if table.rows],
        appendix=[table for table in appendix if table.rows],
    )


def _subtitle(run: dict[str, Any]) -> str:
    hosts = ", ".join(run["hosts"]) if len(run["hosts"]) <= 6 else f"{len(run['hosts'])} hosts"
    hosts = hosts if run["hosts_known"] else "an unknown number of hosts"
    parameters = run["parameters"] and f"{run['parameters']:,} parameters"
    model, engine = run["preset"] or _SOURCE_LABELS.get(run["source"]), ENGINE_LABELS.get(run["engine"])
    what = ", ".join(filter(None, (model, engine, parameters, run["precision"])))
    ranks = units.counted(run["ranks"], f"{(run['device'] or '').upper()} rank".strip()) + " " if run["ranks"] else ""
    return f"{what}; {ranks}on {hosts}" + (f", over {run['collectives']}" if run["collectives"] else "")


def _notices(findings: Findings) -> list[str]:
    run, saved = findings["run"], findings["checkpoint"]["step"]
    at = "" if run["steps"] is None else f" at step {run['steps']:,}"
    at += f" of {run['planned_steps']:,}" if run["planned_steps"] else ""
    resume = (
        ""
        if saved is None or run["source"] != "train"
        else f" --resume continues from the checkpoint of step {saved:,}."
    )
    texts = [alert["summary"] for alert in findings["alerts"]]
    if run["status"] == "failed":
        # The alert with the failure's message gives way to a notice that also says how to resume.
        notice = f"Failed{at}. {run['message'] or NO_CAUSE}{_memory_hint(findings)}{resume}"
        texts = [notice if text.endswith(run["message"] or NO_CAUSE) else text for text in texts]
    notices = [
        (run["status"] == "running", f"Still running{at}."),
        (run["status"] == "stopped", f"Stopped on request{at}.{resume}"),
        (run["synthetic_data"], "Trained on synthetic data: timing is valid, quality is not."),
        (run["benchmark"], "A benchmark: nothing was evaluated or saved."),
    ]
    return texts + [text for applies, text in notices if applies] + _interruptions(findings) + run["notes"]


def _interruptions(findings: Findings) -> list[str]:
    """The last few failures and changes of hosts that the run went on from."""
    texts = []
    for before, after in itertools.pairwise(findings["launches"]):
        changes = [
            f"{word} {', '.join(names)}"
            for word, has, lacks in (("without", before, after), ("with", after, before))
            if (names := [name for name in has["hosts"] if name not in lacks["hosts"]])
        ]
        failure = f"{before['message']} " if before["status"] == "failed" and before["message"] else ""
        if failure or changes:
            when = f"On {units.clock_time(after['started_s'])} the run went on from step {after['start_step']:,}"
            texts.append(f"{failure}{' '.join([when, ' and '.join(changes)]).strip()}.")
    return texts[-_MOST_INTERRUPTIONS:]


def _memory_hint(findings: Findings) -> str:
    for machine in findings["machines"]:
        peak_bytes, total_bytes = machine["memory_peak_bytes"], machine["memory_bytes"]
        if peak_bytes and total_bytes and peak_bytes > 0.95 * total_bytes:
            return f" Memory was full on {' and '.join(machine['hosts'])}: use fewer ranks there, or a smaller batch."
    return ""


def _figures(findings: Findings) -> list[tuple[str, str]]:
    run, throughput, learning = findings["run"], findings["throughput"], findings["learning"]
    is_text = throughput["target_tokens_per_s"] is not None
    speed = ("Target tokens/s", "target_tokens_per_s") if is_text else ("Examples/s", "examples_per_s")
    figures = [
        ("Wall time", units.duration(run["wall_s"])),
        (f"{run['step_unit'].capitalize()}s", units.figure(run["steps"])),
        ("Mean step", units.duration(findings["step_time"]["mean_s"])),
        (speed[0], units.figure(throughput[speed[1]])),
    ]
    figures = [figure for figure in figures if figure[1] != units.NOT_MEASURED]
    if run["synthetic_data"]:
        return figures
    if (race := findings["target"]) and (own := race["validation"])["target"] is not None:
        reached = "not reached" if own["time_s"] is None else units.duration(own["time_s"])
        figures.append((f"To validation {race['metric'].replace('_', '-')} {own['target']:g}", reached))
    test, validation = learning["test"], learning["validation"]
    quality = [
        ("Test BLEU", test["bleu"], "{:.1f}", test["step"]),
        ("Test AUC", test["auc"], "{:.4f}", test["step"]),
        # Where a run has both, this is the accuracy of the network as it is used.
        ("Test accuracy", test["sparse_accuracy"], "{:.2%}", test["step"]),
        ("Test accuracy", test["accuracy"], "{:.2%}", test["step"]),
        ("Test WMAPE", test["wmape"], "{:.4f}", test["step"]),
        ("Validation loss", validation["loss"], "{:#.4g}", validation["step"]),
        ("Training loss", learning["training_loss"], "{:#.4g}", run["steps"]),
    ]
    known = [
        (label if step in (run["steps"], None) else f"{label} at step {step:,}", form.format(value))
        for label, value, form, step in quality
        if value is not None
    ]
    return figures + known[:1]


def _monitoring(costs: list[dict[str, Any]]) -> str:
    measured = [cost for cost in costs if cost["core_share"] is not None]
    if not measured:
        return "No host was sampled for long enough, so the cost of monitoring is not known."
    share, memory_bytes = (max(cost[key] for cost in measured) for key in ("core_share", "memory_peak_bytes"))
    text = (
        f"Monitoring cost {'at most ' * (len(measured) > 1)}{share:.2%} of one core and {units.size(memory_bytes)} "
        f"per host, sampling every {units.duration(costs[0]['period_s'])}."
    )
    silent = [cost["host"] for cost in costs if cost not in measured]
    return text + (f" No samples came from {', '.join(silent)}." if silent else "")


def _epochs(findings: Findings) -> Table:
    epochs = findings["epochs"]
    shown = epochs[:: -(-len(epochs) // _MOST_EPOCHS) or 1][:-1] + epochs[-1:]
    columns = {
        "Epoch": [units.figure(epoch["epoch"]) for epoch in shown],
        "Training time": [units.duration(epoch["training_s"]) for epoch in shown],
    }
    for split in ("train", "validation", "test"):
        columns |= _score_columns(split, [epoch[split] or {} for epoch in shown], findings["run"]["global_batch"])
    columns["Test time"] = [units.duration((epoch["test"] or {}).get("duration_s")) for epoch in shown]
    note = "Training scores are of the batches as they were trained on, over the active neurons."
    return Table(
        "Epochs", list(columns), [list(row) for row in zip(*columns.values(), strict=True)], note, is_main=True
    )


def _score_columns(split: str, scores: list[dict[str, Any]], global_batch: int | None) -> dict[str, list[str]]:
    """By title, the cells of each score that the split has and that says something new."""
    columns = {}
    for key, (title, form) in _EPOCH_SCORES.items():
        values = [row.get(key) for row in scores]
        known = [value for value in values if value is not None]
        if not known or (key == "sparse_accuracy" and values == [row.get("accuracy") for row in scores]):
            continue
        # An epoch ends with a whole batch, so its examples differ by that much in any run.
        usual_spread = (global_batch or 0) if split == "train" else 0
        if key == "examples" and max(known) - min(known) <= usual_spread:
            continue
        cells = [units.NOT_MEASURED if value is None else form.format(value) for value in values]
        columns[f"{split.capitalize()} {title}"] = cells
    return columns


def _ranks(findings: Findings) -> Table:
    rows = [
        [str(rank["rank"]), rank["host"], *(units.duration(rank[phase]) for phase in PHASE_LABELS)]
        for rank in findings["ranks"]
        if rank["wait_s"] is not None or rank["input_s"] is not None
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
        if machine["cores"] or machine["cores_busy"] is not None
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
            ", ".join(map(str, gpu["ranks"])) or ("unused" if findings["run"]["source"] == "train" else "n/a"),
            with_unit(gpu["utilization_mean_pct"], "%"),
            with_unit(gpu["sm_activity_mean_pct"], "%"),
            with_unit(gpu["power_mean_w"], " W"),
            units.energy(gpu["energy_j"]),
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
            units.size(host["own_bytes_per_step"]),
            units.bit_rate(host["mean_bytes_per_s"]),
            units.bit_rate(host["peak_bytes_per_s"]),
            units.bit_rate(host["advertised_bits_per_s"] and host["advertised_bits_per_s"] / 8),
        ]
        for host in findings["network"]["hosts"]
    ]
    return Table("Network", ["Host", "Interface", "Sent per step", "By the ranks", "Mean", "Peak", "Advertised"], rows)


def _imported(findings: Findings) -> Table:
    rows = [[file["path"], file["kind"], file["summary"]] for file in findings["imported"]]
    return Table("Imported files", ["File", "Kind", "What it gave"], rows)


def _launches(findings: Findings) -> Table:
    rows = [
        [
            units.clock_time(launch["started_s"]) if launch["dated"] else units.NOT_MEASURED,
            f"{launch['start_step']:,}",
            units.figure(launch["ranks"]),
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
        if host["versions"]
    ]
    return Table("Software and clocks", ["Host", "Versions", "Clock against rank 0"], rows)


def _config(findings: Findings) -> Table:
    rows = [[key, str(value)] for key, value in findings["config"].items() if value is not None]
    return Table("Config", ["Key", "Value"], rows)
