"""Made-up runs, each with its right cause, its ranks, and words of its summary."""

from hvbench.rundir.manifest import GpuFacts, LinkFacts

ONE_SLOW = {"compute_s": (1.0, 1.0, 1.6, 1.0)}
WORKING_GPU = {"utilization_pct": 97, "power_w": 230.0}


def queueing(shares):
    """Each rank's busiest thread waits for a core for this share of the time."""

    def columns(rank, age_s):
        running_s = age_s * 0.9 * (1 - shares[rank])
        return {"user_s": running_s, "thread_running_s": running_s, "thread_queued_s": age_s * 0.9 * shares[rank]}

    return columns


def slow_cycle(launch):
    launch.hosts[0].environment["HOROVOD_CYCLE_TIME"] = "1000"


def second_interface(launch):
    for host in launch.hosts:
        host.links += [LinkFacts(name=name, advertised_bits_per_s=25e9) for name in ("ens5", "docker0")]


def spare_gpu(launch):
    launch.hosts[0].gpus.append(GpuFacts(index=1))


def own_cores(launch):
    for rank in launch.ranks:
        rank.allowed_cpus = [rank.rank % 2]


def first_core(launch):
    for rank in launch.ranks:
        rank.allowed_cpus = [0]


CASES = {
    "healthy": ({}, "compute", [], "Train with 8 ranks on 4 hosts"),
    "no timed step": ({"steps": 1}, "unknown", [], "Train for more steps"),
    "one slow rank": (ONE_SLOW, "straggler", [2], "rank 2 on b, last in 100% of the steps"),
    "one slow host": ({"compute_s": (1.0, 1.0, 1.6, 1.55)}, "straggler", [2, 3], "ranks 2, 3 on b"),
    "slower cores": (ONE_SLOW | {"cpu_share": (1,) * 4}, "straggler", [2], "1.6 times their CPU time"),
    "a sleeping rank": (ONE_SLOW | {"cpu_share": (1, 1, 0.62, 1)}, "straggler", [2], "off its cores"),
    "a stopped rank": (
        ONE_SLOW
        | {"process": lambda rank, age_s: {"state": "stopped" if rank == 2 and age_s % 1 < 0.4 else "running"}},
        "straggler",
        [2],
        "stopped by a signal in 50%",
    ),
    "a rank under a quota": (ONE_SLOW | {"cores": 8, "process": queueing((0, 0, 0.38, 0))}, "straggler", [2], "quota"),
    "a neighbour on one rank's core": (
        ONE_SLOW | {"foreign_cores": 0.4, "process": queueing((0, 0, 0.38, 0)), "facts": own_cores},
        "straggler",
        [2],
        "other programs",
    ),
    "a neighbour that happens to hit one rank": (
        ONE_SLOW | {"foreign_cores": 0.4, "process": queueing((0, 0, 0.38, 0))},
        "cpu_contention",
        [2],
        "other programs",
    ),
    "a quota beside a small neighbour": (
        {"compute_s": (1.0, 1.0, 2.5, 1.0), "foreign_cores": 0.2, "process": queueing((0, 0, 0.6, 0))},
        "straggler",
        [2],
        "quota",
    ),
    "a different rank each step": (
        {"compute_s": (1.6, 1.0), "changed": (range(0, 50, 2), {"compute_s": (1.0, 1.6)})},
        "uneven_work",
        [],
        "changes from step to step",
    ),
    "too few cores": ({"cores": 1}, "cpu_contention", [], "horovodrun -np 2"),
    "a fault beside too few cores": (
        {"cores": 1, "exchange_s": 0.4, "exchange_cpu_s": 0.05, "queue_bytes": 900_000},
        "link",
        [],
        "queue on a, b",
    ),
    "every rank stopped": (
        {"process": lambda rank, age_s: {"state": "stopped" if age_s % 1 < 0.4 else "running"}},
        "cpu_contention",
        [],
        "SIGSTOP",
    ),
    "ranks bound to one core, with threads that began before": (
        {"hosts": ("a",), "compute_s": (1.0, 1.6), "process": queueing((0.05, 0.05)), "facts": first_core},
        "cpu_contention",
        [],
        "Bind each rank to a core of its own",
    ),
    "busy neighbours": ({"foreign_cores": 1.0}, "cpu_contention", [], "keep 1.0 cores busy"),
    "neighbours on spare cores": ({"cores": 8, "foreign_cores": 4.0}, "compute", [], "keeps 1.1 cores busy"),
    "neighbours that give way": (
        {"foreign_cores": 1.0, "process": queueing((0.01,) * 4)},
        "compute",
        [],
        "takes 1 s of a 1.1 s step",
    ),
    "slow input": ({"input_s": (0.0, 0.8, 0.0, 0.0)}, "input", [1], "HVBENCH_CACHE"),
    "heavy saving": ({"pause_every": 2}, "checkpoint", [], "--set checkpoint.every_steps=200"),
    "a full link": ({"exchange_s": 1.3, "link_bits_per_s": 1e9}, "link", [], "--set batch.accumulation=4"),
    "a link far below its claim": ({"exchange_s": 1.3, "queue_bytes": 900_000}, "link", [], "advertises 100 Gbit/s"),
    "the slower of two interfaces": (
        {"exchange_s": 1.3, "link_bits_per_s": 1e9, "facts": second_interface},
        "link",
        [],
        "--network-interfaces ens5",
    ),
    "a link shared with others": (
        {"exchange_s": 1.3, "queue_bytes": 900_000, "foreign_bytes_per_s": 50e6},
        "link",
        [],
        "Other programs send 400 Mbit/s",
    ),
    "a full link that a faster one would not beat": (
        {"exchange_s": 1.3, "exchange_cpu_s": 1.2, "link_bits_per_s": 1e9},
        "communication",
        [],
        "a faster one would save little",
    ),
    "an idle link": ({"exchange_s": 1.3, "queue_bytes": 100}, "communication", [], "The link has room"),
    "a link that queues half of the time": (
        {"exchange_s": 1.3, "queue_bytes": 900_000, "queued_share": 0.5},
        "communication",
        [],
        "not shown to be full",
    ),
    "a link whose queue is unknown": ({"exchange_s": 1.3}, "communication", [], "queue was not sampled"),
    "a slow cycle": (
        {"exchange_s": 0.6, "queue_bytes": 0, "exchange_cpu_s": 0.1, "facts": slow_cycle},
        "communication",
        [],
        "--cycle-time-ms 5",
    ),
    "the CPUs' ordinary copying": (
        {"exchange_s": 0.4, "queue_bytes": 900_000, "exchange_cpu_s": 0.36},
        "compute",
        [],
        "The exchange takes another 29% of the step",
    ),
    "hot GPUs": ({"gpu": {"throttle_reasons": 0x40}}, "gpu_throttle", [0, 2], "cooling"),
    "one hot GPU": (
        {"compute_s": (1.0, 1.7), "gpu": [{"throttle_reasons": 0}, {"throttle_reasons": 0x20, "sm_clock_mhz": 800}]},
        "gpu_throttle",
        [1],
        "GPU 0 on b was slowed by heat 100% of the time, to 800 MHz of 1,400",
    ),
    "hot GPUs with unknown clocks": ({"gpu": {"throttle_reasons": 0x40}}, "gpu_throttle", [0, 2], "the most that it"),
    "a slow GPU": ({"compute_s": (1.0, 1.7), "gpu": {"throttle_reasons": 0}}, "straggler", [1], "No throttling"),
    "a slow GPU, unread": ({"compute_s": (1.0, 1.7), "gpu": {"power_w": 90}}, "straggler", [1], "were not read"),
    "the usual power cap": (
        {"gpu": {"throttle_reasons": 0x5, "sm_clock_mhz": 1250, "utilization_pct": 96}},
        "compute",
        [],
        "busy for 96%",
    ),
    "busy GPUs beside idle cores": ({"gpu": WORKING_GPU, "cpu_share": (0.05,) * 4}, "compute", [], "busy for 97%"),
    "busy GPUs beside a spare one": ({"gpu": WORKING_GPU, "facts": spare_gpu}, "compute", [], "busy for 97%"),
    "GPUs that stand idle": ({"gpu": {"utilization_pct": 30}}, "host", [], "nothing to run for 670 ms"),
    "GPUs that were not read": ({"gpu": {"temperature_c": 40}}, "unknown", [], "utilisation was not recorded"),
    "GPUs that do little": ({"gpu": WORKING_GPU | {"power_w": 43.0}}, "unknown", [], "does little"),
    "ranks that sleep in compute": ({"cpu_share": (0.4,) * 4}, "unknown", [], "use no core for 600 ms"),
    "no CPU time": ({"sampled": False}, "unknown", [], "CPU time in it was not recorded"),
    "CPU time without a sidecar": ({"sampled": False, "cpu_share": (1,) * 4}, "compute", [], "1.0 cores busy"),
    "a lowered power cap": (
        {"gpu": {"throttle_reasons": 0x4, "sm_clock_mhz": 600}},
        "gpu_throttle",
        [0, 2],
        "power limit",
    ),
}
