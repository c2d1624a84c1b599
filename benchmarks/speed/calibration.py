"""The link on which the plain exchange takes a chosen multiple of the compute, on this machine and now."""

from dataclasses import dataclass

from benchmarks.speed.programs import Workload, run_to_end
from benchmarks.speed.store import Store
from hvbench import units
from hvbench.analysis.measures.steps import timed_steps
from hvbench.rundir.reader import read_run

# Of each Ethernet frame, TCP's payload is this share.
_PAYLOAD_SHARE = 1448 / 1514
_FAST_LINK_MBIT = 10_000
_TRIES = 3
_TOLERANCE = 0.1


@dataclass(frozen=True)
class PlainSteps:
    """The median step under the vanilla exchange, on two hosts."""

    link_mbit: int
    compute_s: float
    exchange_s: float
    exchanged_bytes: float

    def __str__(self) -> str:
        return (
            f"{units.duration(self.compute_s)} of compute and {units.duration(self.exchange_s)} of exchange, "
            f"at {self.link_mbit:,} Mbit/s"
        )


def calibrated_link(store: Store, workload: Workload, exchange_over_compute: float, steps: int) -> PlainSteps:
    """Times the compute on a fast link, caps the link to suit, and corrects the cap until both times fit it."""

    def measure() -> PlainSteps:
        fast = _plain_steps(store, workload, _FAST_LINK_MBIT, steps)
        # Each of two ranks sends as many bytes as the gradients have.
        bytes_per_s = fast.exchanged_bytes / (exchange_over_compute * fast.compute_s) / _PAYLOAD_SHARE
        link_mbit = 8e-6 * bytes_per_s
        for _ in range(_TRIES):
            plain = _plain_steps(store, workload, max(1, round(link_mbit)), steps)
            excess = plain.exchange_s / (exchange_over_compute * plain.compute_s)
            if abs(excess - 1) <= _TOLERANCE:
                break
            link_mbit *= excess
        return plain

    return store.kept(f"{workload.preset}-link", PlainSteps, measure)


def _plain_steps(store: Store, workload: Workload, link_mbit: int, steps: int) -> PlainSteps:
    run = store.fresh(f"{workload.preset}-at-{link_mbit}mbit")
    program = workload.hvbench(run, {"exchange.mode": "vanilla", "steps": steps}, link_mbit)
    run_to_end(program, run.with_name(f"{run.name}.log"))
    by_step = timed_steps(read_run(run)).by_rank.groupby("step")
    return PlainSteps(
        link_mbit=link_mbit,
        # The rank that computes longest waits for nothing but the exchange.
        compute_s=float(by_step["compute_s"].max().median()),
        exchange_s=float(by_step["wait_s"].min().median()),
        exchanged_bytes=float(by_step["exchanged_bytes"].max().median()),
    )
