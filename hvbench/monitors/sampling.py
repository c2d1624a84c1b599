"""When each sampler of a host is read, and when its rows are written."""

import time
from pathlib import Path

from hvbench.monitors.connections import ConnectionSampler, PeerSampler
from hvbench.monitors.energy import CpuEnergySampler
from hvbench.monitors.gpu import GpuSampler
from hvbench.monitors.network import InfinibandSampler, NicSampler
from hvbench.monitors.processes import ProcessSampler
from hvbench.monitors.sampler import Guard, Sampler, Watch
from hvbench.monitors.system import AgentSampler, CgroupSampler, CpuSampler, DiskSampler
from hvbench.rundir.tables import Row, TableWriter

_NETWORK_SAMPLERS = (NicSampler, InfinibandSampler)
SAMPLERS: tuple[type[Sampler], ...] = (
    *_NETWORK_SAMPLERS,
    ConnectionSampler,
    PeerSampler,
    CpuSampler,
    ProcessSampler,
    CgroupSampler,
    DiskSampler,
    GpuSampler,
    CpuEnergySampler,
    AgentSampler,
)
# These change slowly, and cost a third of a whole sample.
_SLOW_SAMPLERS = (CgroupSampler, DiskSampler, CpuEnergySampler, AgentSampler)
_SLOW_PERIOD_S = 1.0


class _Source:
    """A sampler, with the rows that are not yet in its table."""

    def __init__(self, sampler: Sampler, watch: Watch, guard: Guard, writer: TableWriter) -> None:
        self.sampler = sampler
        self._clock_anchor_s = watch.clock_anchor_s
        self._guard = guard
        self._writer = writer
        self._rows: list[Row] = []

    def read(self) -> None:
        time_s = time.monotonic() + self._clock_anchor_s
        for row in self._guard(self.sampler.table.name, self.sampler.sample) or []:
            self._rows.append({**row, "time_s": time_s})

    def write(self) -> None:
        if self._rows:
            self._guard(self.sampler.table.name, self._writer.append, self._rows)
            self._rows.clear()


class Sampling:
    """Samples a host. The caller sleeps for `until_due_s` between calls of `sample`."""

    def __init__(self, watch: Watch) -> None:
        self._guard = Guard()
        self._writers = {kind.table: TableWriter(Path(watch.folder), kind.table) for kind in SAMPLERS}
        self._sources: list[_Source] = []
        self.change_to(watch)
        self._period_s = watch.period_s
        self._periods_per_slow_period = max(1, round(_SLOW_PERIOD_S / watch.period_s))
        self._periods = 0
        self._due_s = time.monotonic()

    def change_to(self, watch: Watch) -> None:
        """Goes on in the same files with other processes or GPUs, as when a job's ranks have become known."""
        for source in self._sources:
            source.write()
        samplers = [self._guard(kind.table.name, kind, watch) for kind in SAMPLERS]
        self._sources = [
            _Source(sampler, watch, self._guard, self._writers[sampler.table]) for sampler in samplers if sampler
        ]

    def until_due_s(self) -> float:
        return max(0.0, self._due_s - time.monotonic())

    def sample(self) -> None:
        """Reads the samplers that are due. The network is read even if the call comes early."""
        late_s = time.monotonic() - self._due_s
        is_due = late_s >= 0
        begins_slow_period = self._periods % self._periods_per_slow_period == 0
        for source in self._sources:
            must_wait = isinstance(source.sampler, _SLOW_SAMPLERS) and not begins_slow_period
            if isinstance(source.sampler, _NETWORK_SAMPLERS) or (is_due and not must_wait):
                source.read()
            if begins_slow_period:  # Writing every time would be a quarter of each sample's cost.
                source.write()
        if is_due:
            missed_periods = late_s // self._period_s
            self._due_s += (missed_periods + 1) * self._period_s
            self._periods += 1

    def finish(self) -> None:
        """Takes a last sample of everything."""
        for source in self._sources:
            source.read()
            source.write()
