"""CPU, memory and disk: of the host, of its control group and of the agent itself."""

import shutil
import time
from pathlib import Path

import psutil

from hvbench.host.cgroup import Cgroup
from hvbench.monitors.kernel_file import TICKS_PER_S, KernelFile
from hvbench.monitors.sampler import Guard, Watch
from hvbench.rundir import tables
from hvbench.rundir.tables import Row


class CpuSampler:
    table = tables.CPU

    def __init__(self, watch: Watch) -> None:
        self._guard = Guard()
        self._times = KernelFile("/proc/stat")
        self._memory = KernelFile("/proc/meminfo")

    def sample(self) -> list[Row]:
        times = self._guard("CPU times", self._cpu_row) or {}
        memory = self._guard("memory", self._memory_row) or {}
        return [times | memory]

    def _cpu_row(self) -> dict[str, float]:
        user, nice, system, idle, iowait, irq, softirq, steal = map(int, self._times.start().split(maxsplit=9)[1:9])
        ticks = {"busy_s": user + nice + system + irq + softirq, "idle_s": idle, "iowait_s": iowait, "steal_s": steal}
        return {name: count / TICKS_PER_S for name, count in ticks.items()}

    def _memory_row(self) -> dict[str, float]:
        words = self._memory.start().split(maxsplit=9)
        total_bytes = 1024 * int(words[words.index(b"MemTotal:") + 1])
        available_bytes = 1024 * int(words[words.index(b"MemAvailable:") + 1])
        return {"memory_used_bytes": total_bytes - available_bytes, "memory_available_bytes": available_bytes}


class CgroupSampler:
    table = tables.CGROUP

    def __init__(self, watch: Watch, root: Path = Path("/")) -> None:
        self._guard = Guard()
        cgroup = Cgroup(root)
        # Without a quota nothing is throttled, and the counters are not kept.
        self._cpu_stat = cgroup.cpu_folder / "cpu.stat" if cgroup.cpu_folder and cgroup.cpu_limit_cores else None
        self._memory_readers = {"memory_bytes": cgroup.memory_bytes, "memory_held_bytes": cgroup.memory_held_bytes}

    def sample(self) -> list[Row]:
        row: dict[str, float | None] = {}
        if self._cpu_stat:
            row |= self._guard("cgroup throttling", _throttling, self._cpu_stat) or {}
        for column, read in self._memory_readers.items():
            used_bytes = self._guard("cgroup memory", read)
            if used_bytes is not None:
                row[column] = used_bytes
        return [row] if row else []


def _throttling(cpu_stat: Path) -> dict[str, float]:
    stat = {key: int(value) for key, value in map(str.split, cpu_stat.read_text().splitlines())}
    throttled_s = stat["throttled_usec"] / 1e6 if "throttled_usec" in stat else stat["throttled_time"] / 1e9
    return {"periods": stat["nr_periods"], "throttled_periods": stat["nr_throttled"], "throttled_s": throttled_s}


class DiskSampler:
    table = tables.DISK

    def __init__(self, watch: Watch) -> None:
        self._guard = Guard()
        self._folder = watch.folder
        # Partitions, RAID and device-mapper volumes would count the same bytes again.
        self._physical = [link.parent.name for link in Path("/sys/block").glob("*/device")]

    def sample(self) -> list[Row]:
        row: dict[str, float] = {}
        counters = self._guard("disk counters", lambda: psutil.disk_io_counters(perdisk=True, nowrap=False)) or {}
        disks = [counters[name] for name in self._physical if name in counters]
        if disks:
            row["read_bytes"] = sum(disk.read_bytes for disk in disks)
            row["written_bytes"] = sum(disk.write_bytes for disk in disks)
        usage = self._guard("free disk space", shutil.disk_usage, self._folder)
        if usage:
            row["free_bytes"] = usage.free
        return [row]


class AgentSampler:
    table = tables.SIDECAR

    def __init__(self, watch: Watch) -> None:
        self._process = psutil.Process()

    def sample(self) -> list[Row]:
        return [{"cpu_s": time.process_time(), "rss_bytes": self._process.memory_info().rss}]
