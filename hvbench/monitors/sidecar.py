"""The process that samples one host. It ends when its standard input closes, so it never outlives its rank."""

import contextlib
import dataclasses
import json
import logging
import os
import select
import subprocess
import sys
import time
from pathlib import Path

from hvbench.launch.signals import stop_signals_blocked
from hvbench.monitors.connections import ConnectionSampler
from hvbench.monitors.energy import CpuEnergySampler
from hvbench.monitors.gpu import GpuSampler
from hvbench.monitors.network import InfinibandSampler, NicSampler
from hvbench.monitors.processes import ProcessSampler
from hvbench.monitors.sampler import Guard, Sampler, Watch
from hvbench.monitors.system import CgroupSampler, CpuSampler, DiskSampler, SidecarSampler
from hvbench.rundir.tables import Row, TableWriter

_EDGE_SAMPLERS = (NicSampler, InfinibandSampler)
SAMPLERS: tuple[type[Sampler], ...] = (
    *_EDGE_SAMPLERS,
    ConnectionSampler,
    CpuSampler,
    ProcessSampler,
    CgroupSampler,
    DiskSampler,
    GpuSampler,
    CpuEnergySampler,
    SidecarSampler,
)
# These change slowly, and cost a third of a whole sample.
_SLOW_SAMPLERS, _SLOW_PERIOD_S = (CgroupSampler, DiskSampler, CpuEnergySampler, SidecarSampler), 1.0
_EXIT_WAIT_S = 5.0


class Sidecar:
    """The rank's end."""

    def __init__(self, watch: Watch) -> None:
        # A child that shares the rank's output would keep horovodrun waiting; one in its process group would die
        # of Ctrl-C before the rank has finished. -P keeps a file in the working directory from shadowing a module.
        # Slurm signals every process of a job, and the sidecar must watch the rank's last moments.
        with Path(watch.folder, "sidecar.log").open("ab") as log, stop_signals_blocked():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, json.dumps(dataclasses.asdict(watch))],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        assert self._process.stdin is not None
        self._input = self._process.stdin
        os.set_blocking(self._input.fileno(), False)

    def sample_now(self) -> None:
        """An extra sample of the network at the edge of a phase, so that no bytes are interpolated across it."""
        with contextlib.suppress(OSError):
            os.write(self._input.fileno(), b".")

    def stop(self) -> None:
        self._input.close()
        try:
            self._process.wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()


def _take(sampler: Sampler, rows: list[Row], clock_anchor_s: float) -> None:
    stamp = {"time_s": time.monotonic() + clock_anchor_s}
    rows += ({**row, **stamp} for row in sampler.sample())


def sample_until_input_closes(watch: Watch) -> None:
    guard = Guard()
    started = filter(None, (guard(kind.table.name, kind, watch) for kind in SAMPLERS))
    samplers = [(sampler, TableWriter(Path(watch.folder), sampler.table), list[Row]()) for sampler in started]
    due_s, closed, ticks = time.monotonic(), False, 0
    slow_every = max(1, round(_SLOW_PERIOD_S / watch.period_s))
    while True:
        late_s, is_slow_tick = time.monotonic() - due_s, ticks % slow_every == 0
        for sampler, writer, rows in samplers:
            is_due = late_s >= 0 and (is_slow_tick or not isinstance(sampler, _SLOW_SAMPLERS))
            if closed or is_due or isinstance(sampler, _EDGE_SAMPLERS):
                guard(sampler.table.name, _take, sampler, rows, watch.clock_anchor_s)
            if rows and (closed or is_slow_tick):  # Writing would be a quarter of each sample's cost.
                guard(sampler.table.name, writer.append, rows)
                rows.clear()
        if closed:
            return
        ticks += late_s >= 0
        due_s += (late_s // watch.period_s + 1) * watch.period_s
        if select.select([sys.stdin], [], [], max(0.0, due_s - time.monotonic()))[0]:
            closed = not os.read(sys.stdin.fileno(), 4096)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    sample_until_input_closes(Watch(**json.loads(sys.argv[1])))
