"""Large inputs for `long_run`: run directories with every table filled as on hosts with GPUs, and nvidia-smi's CSV."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hvbench.rundir import tables
from hvbench.rundir.creation import write_launch
from hvbench.rundir.layout import RunDirectory, host_folder
from hvbench.rundir.manifest import DataFacts, GpuFacts, HostFacts, Launch, LinkFacts, RankFacts

PRESET = "transformer-base"
STARTED_S = 1.7e9
PERIOD_S = 0.25
PARAMETERS = 60_880_896
COMPUTE_S = 1.45
EXCHANGE_S = 0.25
UPDATE_S = 0.03

_QUERY_HEADER = (
    "timestamp, index, name, utilization.gpu [%], utilization.memory [%], memory.used [MiB], memory.total [MiB], "
    "temperature.gpu, power.draw [W], power.limit [W]\n"
)
_QUERY_GPUS = 8
_QUERIES_PER_WRITE = 1000


class Shape(NamedTuple):
    steps: int
    ranks: int
    hosts: int

    def ranks_of(self, host: int) -> range:
        return range(host * self.ranks_per_host, (host + 1) * self.ranks_per_host)

    @property
    def ranks_per_host(self) -> int:
        return self.ranks // self.hosts


def write_run(path: Path, shape: Shape, config: dict[str, Any]) -> None:
    """Writes a run in which one step takes 30 s, and the last rank is slow for a twentieth of the steps."""
    run = RunDirectory(path)
    folders = [host_folder(run.launch(0), host) for host in range(shape.hosts)]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    dice = np.random.default_rng(0)
    ends_s = _write_steps(folders, shape, dice)
    _write_samples(folders, shape, ends_s, dice)
    write_launch(run, 0, _launch(shape, config, ends_s[-1]))


def write_query_log(path: Path, size_bytes: int) -> None:
    """Writes what `nvidia-smi --query-gpu=... --format=csv -l 1` prints on a busy host with eight GPUs."""
    dice = np.random.default_rng(0)
    count = _QUERIES_PER_WRITE * _QUERY_GPUS
    indices = np.arange(count) % _QUERY_GPUS
    first_query = 0
    with path.open("w") as file:
        file.write(_QUERY_HEADER)
        while file.tell() < size_bytes:
            queries = first_query + np.arange(count) // _QUERY_GPUS
            times_ms = 1000 * int(STARTED_S) + 1003 * queries + 2 * indices
            rows = zip(
                pd.to_datetime(times_ms, unit="ms").strftime("%Y/%m/%d %H:%M:%S.%f"),
                indices,
                dice.integers(0, 101, count),
                dice.integers(0, 101, count),
                dice.integers(30_000, 32_000, count),
                dice.integers(50, 80, count),
                dice.uniform(50, 300, count),
                strict=True,
            )
            for moment, index, busy_pct, memory_pct, used_mib, temperature_c, power_w in rows:
                file.write(
                    f"{moment[:-3]}, {index}, Tesla V100-SXM2-32GB, {busy_pct} %, {memory_pct} %, {used_mib} MiB, "
                    f"32510 MiB, {temperature_c}, {power_w:.2f} W, 300.00 W\n"
                )
            first_query += _QUERIES_PER_WRITE


def _csv_lines(table: tables.Table, columns: dict) -> list[str]:
    frame = pd.DataFrame(columns).reindex(columns=list(table.columns)).round(6)
    return frame.to_csv(index=False, lineterminator="\n").splitlines(keepends=True)


def _write_steps(folders: list[Path], shape: Shape, dice: np.random.Generator) -> np.ndarray:
    """Writes every rank's steps, and returns the time at which each step ends."""
    steps = shape.steps
    compute_s = dice.normal(COMPUTE_S, 0.02, (steps, shape.ranks))
    compute_s[steps // 3, 0] = 30
    compute_s[steps // 2 : steps // 2 + steps // 20, -1] *= 1.8
    step_s = compute_s.max(axis=1) + EXCHANGE_S + UPDATE_S
    ends_s = STARTED_S + 20 + step_s.cumsum()
    numbers = np.arange(steps)
    for rank in range(shape.ranks):
        loss = 2 + 8 / (1 + numbers / 500) + dice.random(steps)
        columns = {"time_s": ends_s - step_s, "step": numbers, "rank": rank, "step_s": step_s, "update_s": UPDATE_S}
        columns |= {"compute_s": compute_s[:, rank], "wait_s": step_s - compute_s[:, rank] - UPDATE_S}
        columns |= {"input_s": 0.0, "other_s": 0.0, "examples": 256, "target_tokens": 7000, "flops": 2.5e12}
        columns |= {"loss": loss, "global_loss": loss, "gradient_norm": loss}
        columns |= {"learning_rate": 1e-3 / (1 + numbers) ** 0.5, "exchanged_bytes": 4 * PARAMETERS, "skipped": 0}
        columns |= {"compute_cpu_s": step_s / 9, "wait_cpu_s": step_s / 7}
        file = folders[rank // shape.ranks_per_host] / f"steps-rank-{rank}.csv"
        file.write_text("".join(_csv_lines(tables.STEPS, columns)))
    return ends_s


def _write_samples(folders: list[Path], shape: Shape, ends_s: np.ndarray, dice: np.random.Generator) -> None:
    times_s = np.arange(STARTED_S, ends_s[-1] + 1, PERIOD_S)
    times_s += dice.uniform(0, 0.002, len(times_s))
    age_s = times_s - STARTED_S
    numbers = np.arange(shape.steps)
    exchange_edges_s = np.column_stack([ends_s - UPDATE_S - EXCHANGE_S, ends_s - UPDATE_S]).ravel()
    exchanges_done = np.interp(times_s, exchange_edges_s, np.column_stack([numbers, numbers + 1]).ravel())
    sent_bytes = (exchanges_done * 8 * PARAMETERS * (shape.ranks - 1) / shape.ranks).astype(int)

    def write(
        table: tables.Table, keys_of: Callable[[int], Iterable] = lambda _: [""], every: int = 1, **given: Any
    ) -> None:
        header, *lines = _sample_lines(table, times_s[::every], given)
        for host, folder in enumerate(folders):
            keys = [str(key) for key in keys_of(host)]
            with (folder / f"{table.name}.csv").open("w") as file:
                file.write(header)
                file.writelines(line.replace("@", key) for line in lines for key in keys)

    cpu_s = {"user_s": (age_s / 2).round(2), "system_s": (age_s / 10).round(2), "state": "sleeping"}
    thread_s = {"thread_running_s": age_s / 2, "thread_queued_s": age_s / 1000, "allowed_cores": 16}
    write(tables.PROCESSES, shape.ranks_of, **cpu_s, **thread_s)
    write(tables.CPU, busy_s=(0.6 * shape.ranks_per_host * age_s).round(2), steal_s=0)
    write(tables.CGROUP, throttled_periods=0)
    write(tables.NICS, lambda _: ("eth0", "eth1", "lo"), sent_bytes=sent_bytes, errors=0, drops=0)
    queue = {"queued_bytes": 0, "round_trip_s": 5e-5, "receiver_limited_s": 0, "retransmissions": 0}
    write(tables.CONNECTIONS, lambda _: ["eth0"], sent_bytes=sent_bytes, **queue)
    power = {"power_w": dice.normal(220, 8, len(times_s)).round(3), "energy_j": (220 * age_s).round(3)}
    write(tables.GPUS, lambda _: range(shape.ranks_per_host), throttle_reasons=0, **power)
    write(tables.DISK, every=4)
    write(tables.SIDECAR, every=4, cpu_s=age_s[::4] / 150, rss_bytes=21_000_000)


def _sample_lines(table: tables.Table, times_s: np.ndarray, given: dict[str, Any]) -> list[str]:
    """The lines of one device, whose key is @. The columns that are not given get noise of a reading's usual length."""
    dice = np.random.default_rng(0)
    columns = {"time_s": times_s, table.key: "@", **given}
    for name in table.columns:
        if name not in columns:
            noise = dice.integers(60, 70, len(times_s))
            if name.endswith("_bytes"):
                noise *= 10**7
            columns[name] = noise.cumsum() if name in table.counters else noise
    return _csv_lines(table, columns)


def _launch(shape: Shape, config: dict[str, Any], ended_s: float) -> Launch:
    links = [LinkFacts(name="eth0", advertised_bits_per_s=100e9)]
    hosts = []
    ranks = []
    for host in range(shape.hosts):
        gpus = []
        for index, rank in enumerate(shape.ranks_of(host)):
            gpus.append(GpuFacts(index=index, power_limit_w=250, ranks=[rank]))
            ranks.append(RankFacts(rank=rank, host=host, device="gpu", threads=2, allowed_cpus=list(range(16))))
        hosts.append(HostFacts(name=f"node-{host}", cores=16, links=links, gpus=gpus))
    return Launch(
        command=["generated"],
        preset=PRESET,
        config=config | {"steps": shape.steps},
        precision="float16",
        collectives="nccl",
        parameters=PARAMETERS,
        data=DataFacts.of_synthetic("text", {"train": 4_500_000}),
        hosts=hosts,
        ranks=ranks,
        started_s=STARTED_S,
        ended_s=ended_s,
        status="complete",
        notes=["This run was generated, not measured."],
    )
