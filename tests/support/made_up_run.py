"""Run directories whose right answers are known, written through the real writers."""

import numpy as np

from hvbench.analysis.measures.measured_run import measure
from hvbench.analysis.report import analyse
from hvbench.checkpoints.describe import size_if_any
from hvbench.config.load import flatten, load_config
from hvbench.reports.json import report_json
from hvbench.reports.wording.report import word_report
from hvbench.rundir import tables
from hvbench.rundir.layout import FORMAT_VERSION, RunDirectory, host_folder, launch_manifest
from hvbench.rundir.manifest import (
    DataFacts,
    FileSize,
    GpuFacts,
    HostFacts,
    Launch,
    LinkFacts,
    RankFacts,
    RunManifest,
    SplitFacts,
    write_manifest,
)
from hvbench.rundir.reader import read_run
from hvbench.rundir.scorings import read_scorings

EPOCH_S = 1_700_000_000.0
STARTUP_S = 5.0
GRADIENT_BYTES = 100_000_000


def write_launch(
    path,
    *,
    number=0,
    start_step=0,
    steps=50,
    hosts=("a", "b"),
    compute_s=(1.0, 1.0, 1.0, 1.0),
    input_s=(0.0, 0.0, 0.0, 0.0),
    exchange_s=0.1,
    hidden_s=None,
    sent_bytes_per_step=150_000_000,
    traffic_lag_s=0.0,
    link_bits_per_s=100e9,
    cores=2,
    memory_bytes=8 * 10**9,
    foreign_cores=0.0,
    gpu=None,
    pause_every=None,
    validation=(),
    ended=True,
    sampled=True,
    changed=((), {}),
    cpu_share=None,
    exchange_cpu_s=None,
    queue_bytes=None,
    queued_share=1.0,
    foreign_bytes_per_s=0,
    process=lambda rank, age_s: {},
    facts=lambda launch: None,
    exchanged_bytes=GRADIENT_BYTES,
    every_steps=1,
    meeting_s=0.0,
):
    """Ranks are spread evenly over `hosts`. The first step takes 10 s more; a pause is a 3 s save.

    `changed` is (steps, their own compute_s or exchange_s). `queue_bytes` stand in line during `queued_share` of the
    exchange. `process` gives more columns of a rank's samples, and `facts` edits the manifest. With `hidden_s` the
    exchange is wait-free: it may start 0.6 s before the end of compute, and does start `hidden_s` before.
    With `every_steps`, only the last of so many steps exchanges, and the others take `meeting_s` for that.
    """
    run, ranks = RunDirectory(path), len(compute_s)
    exchange = {"exchange.mode": "vanilla" if hidden_s is None else "wait_free"}
    config = load_config("deep-mnist", {"steps": start_step + steps, "mode": "train_eval"} | exchange)
    started_s = EPOCH_S + 100_000 * number
    folders = [host_folder(run.launch(number), host) for host in range(len(hosts))]
    for folder in folders:
        folder.mkdir(parents=True)
    host_of = [rank * len(hosts) // ranks for rank in range(ranks)]
    writers = [tables.TableWriter(folders[host_of[rank]], tables.STEPS, f"-rank-{rank}") for rank in range(ranks)]
    saves = tables.TableWriter(folders[0], tables.SAVES)
    usual = {"compute_s": compute_s, "exchange_s": exchange_s}
    now_s, corners = started_s + STARTUP_S, [(started_s, 0)]
    for done, step in enumerate(range(start_step, start_step + steps)):
        compute_s, exchange_s = (usual | (changed[1] if step in changed[0] else {})).values()
        exchanges = (step + 1) % every_steps == 0
        exchange_s = exchanges * exchange_s + meeting_s
        busy_s = np.add(compute_s, input_s[:ranks] + (0.0,) * (ranks - len(input_s)))
        extra_s = 10.0 * (done == 0)
        step_s = busy_s.max() + extra_s + exchange_s
        for rank, writer in enumerate(writers):
            phases = (
                dict.fromkeys(tables.PHASES, 0.0)
                | {
                    "input_s": busy_s[rank] - compute_s[rank],
                    "compute_s": compute_s[rank] + extra_s,
                    "wait_s": step_s - busy_s[rank] - extra_s,
                    "compute_cpu_s": cpu_share and cpu_share[rank] * compute_s[rank],
                    "wait_cpu_s": exchange_cpu_s and exchanges * exchange_cpu_s,
                }
                | ({} if hidden_s is None else {"overlap_s": hidden_s, "overlap_window_s": 0.6, "overlap_cpu_s": 0.0})
            )
            row = {"time_s": now_s, "step": step, "rank": rank, "step_s": step_s, "examples": 50, "skipped": 0}
            learning = {"global_loss": 2 / (1 + step / 10), "learning_rate": 1e-4}
            writer.append([row | phases | learning | {"exchanged_bytes": exchanges * exchanged_bytes}])
        now_s += step_s
        if exchanges:
            sending_s = exchange_s - meeting_s + (hidden_s or 0.0)
            sent_bytes = corners[-1][1]
            corners += [(now_s - sending_s, sent_bytes), (now_s, sent_bytes + sent_bytes_per_step)]
        if pause_every and (step + 1) % pause_every == 0:
            saves.append([{"time_s": now_s, "step": step + 1, "duration_s": 3.0, "name": f"step-{step + 1}"}])
            now_s += 3.0
    tables.TableWriter(folders[0], tables.EVALUATIONS).append(
        {"time_s": now_s, "step": step, "duration_s": 0.0, "split": "validation", "loss": loss, "accuracy": 0.5}
        for step, loss in validation
    )

    times_s = np.arange(started_s, now_s + 1, 0.25).tolist()
    sent = np.interp(np.array(times_s) - traffic_lag_s, *zip(*corners, strict=True)).round().astype(int).tolist()
    for host, folder in enumerate(folders if sampled else []):
        own = [rank for rank in range(ranks) if host_of[rank] == host]
        on_the_wire = [
            count + round(foreign_bytes_per_s * (t - started_s)) for t, count in zip(times_s, sent, strict=True)
        ]
        own_cores, own_gpu = min(len(own), cores - foreign_cores), gpu[host] if isinstance(gpu, list) else gpu
        _write_samples(folder, times_s, on_the_wire, own, own_cores, foreign_cores, own_gpu, process)
        tables.TableWriter(folder, tables.CONNECTIONS).append(
            {"time_s": time_s, "name": "eth0", "sent_bytes": count, "round_trip_s": 1e-4, "receiver_limited_s": 0}
            | {"queued_bytes": queue_bytes * (0 < count % sent_bytes_per_step < queued_share * sent_bytes_per_step)}
            for time_s, count in zip(times_s, sent, strict=True)
            if queue_bytes is not None
        )

    data = SplitFacts(examples=1000, bytes=785_000, files=[FileSize(path="/data/train-images", bytes=784_016)])
    launch = Launch(
        token="token",
        command=["hvbench", "train", "deep-mnist"],
        preset="deep-mnist",
        overrides={},
        config=flatten(config.model_dump()),
        precision="float32",
        early_share=None if hidden_s is None else 0.9,
        controller="gloo",
        collectives="gloo",
        parameters=GRADIENT_BYTES // 4,
        exchanges_every_steps=every_steps,
        data=DataFacts(kind="images", path="/data", fingerprint="f", splits={"train": data}),
        hosts=[
            HostFacts(
                name=name,
                kernel_id=f"kernel of {name}",
                cores=cores,
                memory_bytes=memory_bytes,
                links=[LinkFacts(name="eth0", advertised_bits_per_s=link_bits_per_s)],
                gpus=[GpuFacts(index=0, power_limit_w=250, max_sm_clock_mhz=1400, ranks=[host_of.index(host)])]
                if gpu
                else [],
            )
            for host, name in enumerate(hosts)
        ],
        ranks=[
            RankFacts(rank=r, host=host, pid=1, device="gpu" if gpu else "cpu", threads=1, allowed_cpus=range(cores))
            for r, host in enumerate(host_of)
        ],
        start_step=start_step,
        started_s=started_s,
        prepare_s=0.0,
        **({"ended_s": now_s, "status": "complete"} if ended else {}),
    )
    facts(launch)
    write_manifest(launch_manifest(run.launch(number)), launch)
    write_manifest(run.manifest, RunManifest(format_version=FORMAT_VERSION, created_s=EPOCH_S))
    return path


def findings_of(path, **settings):
    """Writes a launch, and gives the run's report.json."""
    return report_of(read_run(write_launch(path, **settings)))


def report_of(run):
    """The run's report.json, without the time that drawing its plots takes."""
    return report_json(worded_report_of(run))


def worded_report_of(run):
    measured = measure(run)
    facts = analyse(measured, scorings=read_scorings(RunDirectory(run.path), run.launches))
    return word_report(measured, facts, size_if_any(run.path))


def _write_samples(folder, times_s, sent, ranks, own_cores, foreign_cores, gpu, process):
    rows = {table: [] for table in (tables.NICS, tables.CPU, tables.PROCESSES, tables.SIDECAR, tables.GPUS)}
    for time_s, sent_bytes in zip(times_s, sent, strict=True):
        at, age_s = {"time_s": time_s}, time_s - times_s[0]
        for name, count in (("lo", 3 * sent_bytes), ("docker0", 0), ("eth0", sent_bytes), ("vlan7", sent_bytes // 2)):
            rows[tables.NICS].append(at | {"name": name, "sent_bytes": count})
        used = {"user_s": age_s * own_cores / len(ranks), "system_s": 0, "rss_bytes": 10**8}
        processes = [at | used | {"rank": rank} | process(rank, age_s) for rank in ranks]
        rows[tables.PROCESSES] += processes
        busy_s = sum(row["user_s"] for row in processes) + age_s * foreign_cores
        rows[tables.CPU].append(at | {"busy_s": busy_s, "steal_s": 0, "memory_used_bytes": 10**9})
        rows[tables.SIDECAR].append(at | {"cpu_s": 0.2 + 0.004 * age_s, "rss_bytes": 21_000_000})
        rows[tables.GPUS] += [at | {"index": 0} | gpu] if gpu else []
    for table, own in rows.items():
        tables.TableWriter(folder, table).append(own)
