"""Made-up runs on hosts with several GPUs, whose facts are those of real models."""

from dataclasses import dataclass, field

import pandas as pd

from hvbench.rundir import tables
from hvbench.rundir.manifest import GpuFacts
from tests.support.made_up_run import write_launch

T4 = {"name": "Tesla T4", "power_limit_w": 70, "default_power_limit_w": 70, "max_sm_clock_mhz": 1590}
H100 = {"name": "NVIDIA H100 80GB HBM3", "power_limit_w": 700, "default_power_limit_w": 700, "max_sm_clock_mhz": 1980}


@dataclass
class Card:
    """A GPU with a rank whose compute takes `compute_s`, or with None another job's.

    A reading that is a list takes its values in turn, and one that is a function is given the run's age in seconds.
    """

    facts: dict
    readings: dict = field(default_factory=dict)
    compute_s: float | None = 1.0

    def but(self, facts=None, compute_s=1.0, **readings):
        return Card(self.facts | (facts or {}), self.readings | readings, compute_s)


def write_gpu_run(path, cards, edit=lambda launch: None, **settings):
    """One host, `a`, with these cards and a rank on each that is the job's."""
    of_ranks = [index for index, card in enumerate(cards) if card.compute_s]

    def facts(launch):
        launch.collectives = "nccl"
        launch.precision = "bfloat16"
        launch.hosts[0].gpus = [
            GpuFacts(index=index, uuid=f"GPU-{index}f", ranks=[of_ranks.index(index)] if card.compute_s else [])
            for index, card in enumerate(cards)
        ]
        for gpu, card in zip(launch.hosts[0].gpus, cards, strict=True):
            vars(gpu).update(card.facts)
        edit(launch)

    compute_s = tuple(cards[index].compute_s for index in of_ranks)
    usual = {"hosts": ("a",), "cores": 64, "exchange_s": 0.03, "gpu": {"power_w": 0}}
    write_launch(path, compute_s=compute_s, facts=facts, **(usual | settings))

    file = path / "launch-0/host-0/gpus.csv"
    times_s = pd.read_csv(file)["time_s"].tolist()
    file.unlink()
    tables.TableWriter(file.parent, tables.GPUS).append(
        {"time_s": time_s, "index": index}
        | {column: _reading(value, number, time_s - times_s[0]) for column, value in card.readings.items()}
        for number, time_s in enumerate(times_s)
        for index, card in enumerate(cards)
    )
    return path


def _reading(value, number, age_s):
    if callable(value):
        return value(age_s)
    return value[number % len(value)] if isinstance(value, list) else value
