"""Times the report of a 26-hour run, of one ten times as long, and of one with 256 ranks. The runs are generated.

Usage: python -m benchmarks.long_run SCRATCH_FOLDER    (needs 7 GB there, and 12 GB of memory)

Every table is filled as it is on hosts with GPUs. The exit status says whether the targets were met.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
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


def csv_lines(table: tables.Table, columns: dict) -> list[str]:
    frame = pd.DataFrame(columns).reindex(columns=list(table.columns)).round(6)
    return frame.to_csv(index=False, lineterminator="\n").splitlines(keepends=True)


def sample_lines(table: tables.Table, times_s: np.ndarray, **given: np.ndarray | float | str) -> list[str]:
    """Of one source, named @. The columns that are not given get noise of a reading's usual length."""
    dice, columns = np.random.default_rng(0), {"time_s": times_s, table.key: "@", **given}
    for name in table.columns:
        if name not in columns:
            noise = dice.integers(60, 70, len(times_s)) * (10**7 if name.endswith("_bytes") else 1)
            columns[name] = noise.cumsum() if name in table.counters else noise
    return csv_lines(table, columns)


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
    age_s, numbers = times_s - STARTED_S, np.arange(steps)
    corners_s = np.column_stack([ends_s - UPDATE_S - EXCHANGE_S, ends_s - UPDATE_S]).ravel()
    exchanges = np.interp(times_s, corners_s, np.column_stack([numbers, numbers + 1]).ravel())
    sent_bytes = (exchanges * 8 * PARAMETERS * (ranks - 1) / ranks).astype(int)
    folders = [host_folder(run.launch(0), host) for host in range(hosts)]
    for rank in range(ranks):
        row = {"time_s": ends_s - step_s, "step": numbers, "rank": rank, "step_s": step_s, "update_s": UPDATE_S}
        row |= {"compute_s": compute_s[:, rank], "wait_s": step_s - compute_s[:, rank] - UPDATE_S}
        row |= {"input_s": 0.0, "other_s": 0.0, "examples": 256, "target_tokens": 7000, "flops": 2.5e12}
        row |= dict.fromkeys(("loss", "global_loss", "gradient_norm"), 2 + 8 / (1 + numbers / 500) + dice.random(steps))
        row |= {"learning_rate": 1e-3 / (1 + numbers) ** 0.5, "exchanged_bytes": 4 * PARAMETERS, "skipped": 0}
        row |= {"compute_cpu_s": step_s / 9, "wait_cpu_s": step_s / 7}
        folders[rank // each].mkdir(parents=True, exist_ok=True)
        (folders[rank // each] / f"steps-rank-{rank}.csv").write_text("".join(csv_lines(tables.STEPS, row)))

    def write(
        table: tables.Table, sources: Callable[[int], Iterable] = lambda _: [""], every: int = 1, **given
    ) -> None:
        header, *lines = sample_lines(table, times_s[::every], **given)
        for host, folder in enumerate(folders):
            names = list(map(str, sources(host)))
            with (folder / f"{table.name}.csv").open("w") as file:
                file.write(header)
                file.writelines(line.replace("@", name) for line in lines for name in names)

    cpu_s = {"user_s": (age_s / 2).round(2), "system_s": (age_s / 10).round(2), "state": "sleeping"}
    thread_s = {"thread_running_s": age_s / 2, "thread_queued_s": age_s / 1000, "allowed_cores": 16}
    write(tables.PROCESSES, lambda host: range(host * each, (host + 1) * each), **cpu_s, **thread_s)
    write(tables.CPU, busy_s=(0.6 * each * age_s).round(2), steal_s=0)
    write(tables.CGROUP, throttled_periods=0)
    write(tables.NICS, lambda _: ("eth0", "eth1", "lo"), sent_bytes=sent_bytes, errors=0, drops=0)
    queue = {"queued_bytes": 0, "round_trip_s": 5e-5, "receiver_limited_s": 0, "retransmissions": 0}
    write(tables.CONNECTIONS, lambda _: ["eth0"], sent_bytes=sent_bytes, **queue)
    power = {"power_w": dice.normal(220, 8, len(times_s)).round(3), "energy_j": (220 * age_s).round(3)}
    write(tables.GPUS, lambda _: range(each), throttle_reasons=0, **power)
    write(tables.DISK, every=4)
    write(tables.SIDECAR, every=4, cpu_s=age_s[::4] / 150, rss_bytes=21_000_000)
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
