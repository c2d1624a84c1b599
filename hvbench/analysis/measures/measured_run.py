"""A run with the measures that verdicts, plots and predictions all start from."""

from dataclasses import dataclass

from hvbench.analysis.measures.gpus import GpuUse, gpus
from hvbench.analysis.measures.links import Link, gradient_links
from hvbench.analysis.measures.machines import Machine, machines
from hvbench.analysis.measures.missing import known
from hvbench.analysis.measures.network import Network, needed_bytes_per_s, network
from hvbench.analysis.measures.steps import TimedSteps, timed_steps
from hvbench.rundir.reader import Run

UNUSED_COLUMNS = frozenset(
    """idle_s iowait_s throttled_s memory_bytes read_bytes written_bytes free_bytes received_bytes errors drops
    send_wait_ticks memory_activity_pct memory_clock_mhz pcie_sent_bytes pcie_received_bytes
    nvlink_sent_bytes nvlink_received_bytes sm_occupancy_pct tensor_activity_pct""".split()  # noqa: SIM905
)
"""No report reads these columns, and in a long run they would take a third of the memory."""


@dataclass(frozen=True)
class MeasuredRun:
    """A run, its timed steps, and what its network and hardware did during those steps."""

    run: Run
    timed: TimedSteps
    links: dict[str, Link]
    """By the host's name."""
    network: Network
    machines: list[Machine]
    gpus: list[GpuUse]


def measure(run: Run) -> MeasuredRun:
    """Finds the run's timed steps, and measures its network and hardware over them."""
    timed = timed_steps(run)
    links = gradient_links(run, timed, expected_bytes_per_s=known(needed_bytes_per_s(run, timed)) or 0.0)
    return MeasuredRun(
        run=run,
        timed=timed,
        links=links,
        network=network(run, timed, links),
        machines=machines(run, timed),
        gpus=gpus(run, timed),
    )
