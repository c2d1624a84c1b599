"""This process's control group, version 1 or 2: what it may use, and what it has used."""

import contextlib
from pathlib import Path

_NO_LIMIT_BYTES = 1 << 60
# What the kernel takes back before it kills anything, by the keys of memory.stat. Shared memory is not among it.
_CACHES_IN_VERSION_2 = ("active_file", "inactive_file", "slab_reclaimable")
_CACHES_IN_VERSION_1 = ("total_active_file", "total_inactive_file")


class Cgroup:
    def __init__(self, root: Path = Path("/")) -> None:
        self._mount = root / "sys/fs/cgroup"
        self._paths: dict[str, str] = {}
        with contextlib.suppress(OSError):
            for line in (root / "proc/self/cgroup").read_text().splitlines():
                _, controllers, path = line.split(":", 2)
                self._paths |= dict.fromkeys(controllers.split(","), path.lstrip("/"))
        self.cpu_limit_cores, self.cpu_folder = self._tightest("cpu")
        memory_limit, self.memory_folder = self._tightest("memory")
        self.memory_limit_bytes = None if memory_limit is None else int(memory_limit)

    def memory_bytes(self) -> int | None:
        """The memory that the group is charged for. The page cache is part of it, and fills any limit."""
        words = _words(self.memory_folder, "memory.current", "memory.usage_in_bytes") if self.memory_folder else []
        return int(words[0]) if words else None

    def memory_held_bytes(self) -> int | None:
        """The group's memory without its caches. When this reaches the limit, the kernel kills a process."""
        used_bytes = self.memory_bytes()
        words = _words(self.memory_folder, "memory.stat") if self.memory_folder else []
        stat = dict(zip(words[::2], words[1::2], strict=False))
        caches = _CACHES_IN_VERSION_1 if "total_inactive_file" in stat else _CACHES_IN_VERSION_2
        if used_bytes is None or stat.keys().isdisjoint(caches):
            return None
        return max(0, used_bytes - sum(int(stat.get(key, 0)) for key in caches))

    def _folders(self, controller: str) -> list[Path]:
        """The folder of this process's group, then of each group above it. In a container only the top exists."""
        if controller in self._paths:  # Version 1 has a tree for each controller.
            top = self._mount / controller
            group = Path(self._paths[controller])
        else:
            top = self._mount
            group = Path(self._paths.get("", ""))
        return [top / part for part in (group, *group.parents) if (top / part).is_dir()]

    def _tightest(self, controller: str) -> tuple[float | None, Path | None]:
        """The lowest limit on the way up (Slurm sets it on the job, not the task), and the group that has it.

        Without any limit, the group is the nearest one.
        """
        folders = self._folders(controller)
        read_limit = _cpu_limit_cores if controller == "cpu" else _memory_limit_bytes
        limits = []
        for folder in folders:
            limit = read_limit(folder)
            if limit is not None:
                limits.append((limit, folder))
        if limits:
            return min(limits)
        return None, folders[0] if folders else None


def _words(folder: Path, *names: str) -> list[str]:
    """The words in those of the folder's files `names` that exist."""
    words = []
    for name in names:
        if (folder / name).exists():
            words += (folder / name).read_text().split()
    return words


def _cpu_limit_cores(folder: Path) -> float | None:
    words = _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    if not words or not words[0].isdigit():  # No limit is written as `max` or -1.
        return None
    quota_us = int(words[0])
    period_us = int(words[1])
    return quota_us / period_us


def _memory_limit_bytes(folder: Path) -> float | None:
    words = _words(folder, "memory.max", "memory.limit_in_bytes")
    if not words or not words[0].isdigit():
        return None
    limit_bytes = int(words[0])
    return limit_bytes if limit_bytes < _NO_LIMIT_BYTES else None
