"""Predicting one run from another, and how far off that was."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import hvbench_json, markdown_table
from benchmarks.verdicts.in_turns import GROUPS, turn_folder
from hvbench.units import duration

_UNCAPPED = "10gbit"  # What the lab's interfaces advertise.


@dataclass(frozen=True)
class Prediction:
    workload: str
    flags: tuple[str, ...]
    predicted: dict
    measured_s: float
    measured_exchange_s: float

    @property
    def error(self) -> float:
        return self.predicted["step_s"] / self.measured_s - 1

    @property
    def exchange_error(self) -> float:
        """As a share of the step."""
        return (self.predicted["exchange_s"] - self.measured_exchange_s) / self.measured_s


def predicted(workload: str, source: Path, target: Path, *flags: str) -> Prediction:
    report = hvbench_json("report", target)
    measured = report["step_time"]["mean_s"], report["network"]["exchange_s"]
    return Prediction(workload, flags, hvbench_json("predict", source, *flags), *measured)


def both_ways(workload: str, uncapped: Path, capped: Path, link_mbit: float) -> list[Prediction]:
    return [
        predicted(workload, uncapped, capped, "--link", f"{link_mbit:g}mbit"),
        predicted(f"{workload}, from {link_mbit:g} Mbit/s", capped, uncapped, "--link", _UNCAPPED),
    ]


def in_turns(folder: Path) -> tuple[list[Prediction], list[Prediction]]:
    """(of another link alone, of more than that)"""
    links, others = [], []
    for group, (_, variants) in GROUPS.items():
        for number, variant in enumerate(variants, 1):
            runs = turn_folder(folder, group, 0), turn_folder(folder, group, number)
            if variant.flags:
                others.append(predicted(group, *runs, "--link", f"{variant.link_mbit}mbit", *variant.flags))
            else:
                links += both_ways(group, *runs, variant.link_mbit)
    return links, others


def prediction_section(predictions: list[Prediction]) -> str:
    errors, of_exchange = ([abs(getattr(one, name)) for one in predictions] for name in ("error", "exchange_error"))
    inside = sum(one.predicted["low_s"] <= one.measured_s <= one.predicted["high_s"] for one in predictions)
    summary = (
        f"Median error {statistics.median(errors):.1%}, worst {max(errors):.1%}. Of the exchange alone, as a share of "
        f"the step: median {statistics.median(of_exchange):.1%}, worst {max(of_exchange):.1%}. "
        f"{inside} of {len(predictions)} measured steps lie in the predicted range."
    )
    rows = (
        [
            one.workload,
            f"`{' '.join(one.flags)}`",
            duration(one.predicted["step_s"]),
            f"{duration(one.predicted['low_s'])} to {duration(one.predicted['high_s'])}",
            duration(one.measured_s),
            f"{one.error:+.1%}",
            f"{one.exchange_error:+.1%}",
        ]
        for one in predictions
    )
    header = ["Workload", "Flags", "Predicted", "Range", "Measured", "Error", "Of it, exchange"]
    return f"{summary}\n\n{markdown_table(header, rows)}"
