"""Times the report of a 26-hour run, of one ten times as long, and of one with 256 ranks. The runs are generated.

Usage: python -m benchmarks.long_run SCRATCH_FOLDER    (needs 5 GB there, and 12 GB of memory)

Every table is filled as it is on hosts with GPUs. The exit status says whether the targets were met.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.large_corpus import HVBENCH
from hvbench.config.load import flatten, load_config
from hvbench.rundir import tables
from hvbench.rundir.creation import write_launch
from hvbench.rundir.layout import RunDirectory, host_folder
from hvbench.rundir.manifest import DataFacts, GpuFacts, HostFacts, Launch, LinkFacts, RankFacts
from hvbench.units import duration, size

STARTED_S, PERIOD_S, PARAMETERS = 1.7e9, 0.25, 60_880_896
COMPUTE_S, EXCHANGE_S, UPDATE_S = 1.45, 0.25, 0.03
# name: (steps, ranks, hosts)
SHAPES = {"26 hours": (52_000, 4, 2), "260 hours": (520_000, 4, 2), "256 ranks": (1_000, 256, 32)}


def write_table(folder: Path, table: tables.Table, columns: dict, suffix: str = "") -> None:
    frame = pd.DataFrame(columns).reindex(columns=list(table.columns)).round(6)
    frame.to_csv(folder / f"{table.name}{suffix}.csv", index=False, lineterminator="\n")


def write_samples(folder: Path, table: tables.Table, times_s: np.ndarray, sources: list, **given: np.ndarray) -> None:
    """The columns that are not given get noise: rising for a counter, and of a reading's usual length."""
    dice, count = np.random.default_rng(0), len(times_s)
    columns = {name: np.repeat(values, len(sources)) for name, values in {"time_s": times_s, **given}.items()}
    for name in table.columns:
        if name == table.key:
            columns[name] = np.tile(sources, count)
        elif name not in columns and name not in tables.TEXT_COLUMNS:
            noise = dice.integers(60, 70, count) * (10**7 if name.endswith("_bytes") else 1)
            columns[name] = np.repeat(noise.cumsum() if name in table.counters else noise, len(sources))
    write_table(folder, table, columns)


def generate(path: Path, steps: int, ranks: int, hosts: int) -> None:
    """One step takes 30 s, and the last rank is slow for a twentieth of the run."""
    run, dice, each = RunDirectory(path), np.random.default_rng(0), ranks // hosts
    compute_s = dice.normal(COMPUTE_S, 0.02, (steps, ranks))
    compute_s[steps // 3, 0] = 30
    compute_s[steps // 2 : steps // 2 + steps // 20, -1] *= 1.8
    step_s = compute_s.max(axis=1) + EXCHANGE_S + UPDATE_S
    ends_s = STARTED_S + 20 + step_s.cumsum()
    times_s = np.arange(STARTED_S, ends_s[-1] + 1, PERIOD_S)
    times_s += dice.uniform(0, 0.002, len(times_s))
    age_s, numbers, zeros = times_s - STARTED_S, np.arange(steps), np.zeros(len(times_s), int)
    corners_s = np.column_stack([ends_s - UPDATE_S - EXCHANGE_S, ends_s - UPDATE_S]).ravel()
    exchanges = np.interp(times_s, corners_s, np.column_stack([numbers, numbers + 1]).ravel())
    sent_bytes = (exchanges * 8 * PARAMETERS * (ranks - 1) / ranks).astype(int)
    for host in range(hosts):
        (folder := host_folder(run.launch(0), host)).mkdir(parents=True)
        own = list(range(host * each, (host + 1) * each))
        for rank in own:
            row = {"time_s": ends_s - step_s, "step": numbers, "rank": rank, "step_s": step_s, "update_s": UPDATE_S}
            row |= {"compute_s": compute_s[:, rank], "wait_s": step_s - compute_s[:, rank] - UPDATE_S}
            row |= {"input_s": 0.0, "other_s": 0.0, "examples": 256, "target_tokens": 7000, "flops": 2.5e12}
            row |= dict.fromkeys(
                ("loss", "global_loss", "gradient_norm"), 2 + 8 / (1 + numbers / 500) + dice.random(steps)
            )
            row |= {"learning_rate": 1e-3 / (1 + numbers) ** 0.5, "exchanged_bytes": 4 * PARAMETERS, "skipped": 0}
            write_table(
                folder, tables.STEPS, row | {"compute_cpu_s": step_s / 9, "wait_cpu_s": step_s / 7}, f"-rank-{rank}"
            )
        cpu_s = {"user_s": age_s.round(2) / 2, "system_s": age_s.round(2) / 10}
        thread_s = {"thread_running_s": age_s / 2, "thread_queued_s": age_s / 1000, "allowed_cores": zeros + 16}
        write_samples(
            folder, tables.PROCESSES, times_s, own, state=np.full(len(times_s), "sleeping"), **cpu_s, **thread_s
        )
        write_samples(folder, tables.CPU, times_s, [None], busy_s=(0.6 * each * age_s).round(2), steal_s=zeros)
        write_samples(folder, tables.CGROUP, times_s, [None], throttled_periods=zeros)
        write_samples(
            folder, tables.NICS, times_s, ["eth0", "eth1", "lo"], sent_bytes=sent_bytes, errors=zeros, drops=zeros
        )
        queue = {"queued_bytes": zeros, "round_trip_s": zeros + 5e-5, "receiver_limited_s": zeros}
        write_samples(folder, tables.CONNECTIONS, times_s, ["eth0"], sent_bytes=sent_bytes, **queue)
        power = {"power_w": dice.normal(220, 8, len(times_s)).round(3), "energy_j": (220 * age_s).round(3)}
        write_samples(folder, tables.GPUS, times_s, list(range(each)), throttle_reasons=zeros, **power)
        write_samples(folder, tables.DISK, times_s[::4], [None])
        write_samples(folder, tables.SIDECAR, times_s[::4], [None], cpu_s=age_s[::4] / 150)
    write_launch(run, 0, launch_of(steps, ranks, hosts, ends_s[-1]))


def launch_of(steps: int, ranks: int, hosts: int, ended_s: float) -> Launch:
    each, links = ranks // hosts, [LinkFacts(name="eth0", advertised_bits_per_s=100e9)]
    gpus = [
        [GpuFacts(index=n, power_limit_w=250, ranks=[host * each + n]) for n in range(each)] for host in range(hosts)
    ]
    return Launch(
        command=["generated"],
        preset="transformer-base",
        config=flatten(load_config("transformer-base", {"steps": steps}).model_dump()),
        precision="float16",
        collectives="nccl",
        parameters=PARAMETERS,
        data=DataFacts.of_synthetic("text", {"train": 4_500_000}),
        hosts=[HostFacts(name=f"node-{n}", cores=16, links=links, gpus=gpus[n]) for n in range(hosts)],
        ranks=[
            RankFacts(rank=n, host=n // each, device="gpu", threads=2, allowed_cpus=list(range(16)))
            for n in range(ranks)
        ],
        started_s=STARTED_S,
        ended_s=ended_s,
        status="complete",
        notes=["This run was generated, not measured."],
    )


def measure(name: str, path: Path) -> tuple[float, int, int]:
    started_s = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen([*HVBENCH, "report", path], stdout=subprocess.DEVNULL).pid, 0)
    seconds, memory_bytes = time.monotonic() - started_s, usage.ru_maxrss * 1024
    assert status == 0
    page_bytes, table_bytes = (path / "report.html").stat().st_size, sum(f.stat().st_size for f in path.rglob("*.csv"))
    slowdowns = json.loads((path / "report.json").read_text())["slowdowns"]
    found = "; ".join(
        f"{s['cause']} {s['ranks']} in steps {s['first_step']:,} to {s['last_step']:,}" for s in slowdowns
    )
    print(
        f"{name}, {size(table_bytes)}: {duration(seconds)}, {size(memory_bytes)}, a page of {size(page_bytes)}. {found}"
    )
    return seconds, memory_bytes, page_bytes


if __name__ == "__main__":
    scratch = Path(sys.argv[1]).resolve()
    if len(sys.argv) > 2:  # In a process of its own, or the reports would inherit its peak memory.
        generate(scratch / sys.argv[2], *SHAPES[sys.argv[2]])
        sys.exit()
    for name in SHAPES:
        if not RunDirectory(scratch / name).manifest.exists():
            print(f"Generating {name}", flush=True)
            subprocess.run([sys.executable, "-m", "benchmarks.long_run", scratch, name], check=True)
    (seconds, memory_bytes, page_bytes), (longer_s, _, _), _ = (measure(name, scratch / name) for name in SHAPES)
    print(f"Ten times the run took {longer_s / seconds:.1f} times as long.")
    sys.exit(not (seconds <= 15 and memory_bytes <= 1e9 and page_bytes <= 5e6 and longer_s <= 12 * seconds))
