"""The CPU packages' energy counters (RAPL). Most systems let only root read them, and virtual machines have none."""

from pathlib import Path

from hvbench.monitors.sampler import Watch
from hvbench.rundir import tables
from hvbench.rundir.tables import Row


class CpuEnergySampler:
    table = tables.ENERGY

    def __init__(self, watch: Watch, root: Path = Path("/sys/class/powercap")) -> None:
        # The other zones are parts of a package, or contain it. AMD's go by Intel's name too.
        names = {zone: (zone / "name").read_text().strip() for zone in sorted(root.glob("intel-rapl:*"))}
        self._counters = {name: zone / "energy_uj" for zone, name in names.items() if name.startswith("package")}

    def sample(self) -> list[Row]:
        return [{"name": name, "energy_j": int(path.read_bytes()) / 1e6} for name, path in self._counters.items()]
