"""What nvidia-smi's three formats share: samples of GPUs, on the hosts that a shell's prompts name."""

import math
import re
from typing import Any

import numpy as np

from hvbench import units
from hvbench.importers.capture import Capture, Machine, uneven_notes
from hvbench.importers.series import Readings
from hvbench.importers.source import NothingUsable, Source
from hvbench.rundir import tables
from hvbench.rundir.manifest import GpuFacts, HostFacts

_COLUMNS = (
    "utilization_pct",
    "memory_activity_pct",
    "memory_used_bytes",
    "power_w",
    "temperature_c",
    "sm_clock_mhz",
    "memory_clock_mhz",
    "throttle_reasons",
)
_HOST_SIGNS = (
    re.compile(r"\bssh (?:-t )?(?:[\w.-]+@)?(\w[\w.-]*) ['\"]?(?:watch .*)?nvidia-smi"),
    re.compile(r"\w@([\w.-]+)[^#$%]*[#$%] *(?:sudo )?(?:watch .*)?nvidia-smi"),
    re.compile(r"^Every [\d.,]+s: .*nvidia-smi.*\s([\w.-]+): \w{3} "),
)


class GpuLog:
    def __init__(self) -> None:
        self.host = ""
        self.uneven = 0
        self._machines: dict[str, Machine] = {}

    def is_command(self, line: str) -> bool:
        """A command line also tells whose GPUs follow."""
        if "nvidia-smi" not in line:
            return False
        self.host = next((match[1] for sign in _HOST_SIGNS if (match := sign.search(line[:300]))), self.host)
        return True

    def add(self, index: int, time_s: float | None, readings: Readings, facts: dict[str, Any]) -> None:
        if self.host not in self._machines:
            self._machines[self.host] = Machine(HostFacts(name=self.host))
        machine = self._machines[self.host]
        if (tables.GPUS, index) not in machine.samples:
            machine.facts.gpus.append(GpuFacts(index=index, **facts))
        machine.series(tables.GPUS, index, _COLUMNS).add(math.nan if time_s is None else time_s, readings)

    def machines(self, dated: bool = True) -> list[Machine]:
        for machine in self._machines.values():
            machine.timing = "dated" if dated else "relative"
            if any(np.isnan(series.time_s).any() for series in machine.samples.values()):
                machine.timing = "ordered"
                for series in machine.samples.values():
                    series.time_s[:] = np.arange(len(series))
        return list(self._machines.values())

    def capture(self, source: Source, dated: bool = True) -> Capture:
        machines = self.machines(dated)
        every = [series for machine in machines for series in machine.samples.values()]
        if not any(len(row) > 1 for series in every for row in series.rows()):
            cause = f"{source.path} looks like nvidia-smi's output, but holds no whole reading of a GPU."
            raise NothingUsable(" ".join([cause, *uneven_notes(self.uneven)]))
        names = dict.fromkeys(gpu.name for machine in machines for gpu in machine.facts.gpus if gpu.name)
        summary = f"{units.counted(max(map(len, every)), 'sample')} of {units.counted(len(every), 'GPU')}"
        summary += f" ({', '.join(names)})" if names else ""
        return Capture(summary, machines, on_gpus=True, notes=uneven_notes(self.uneven))
