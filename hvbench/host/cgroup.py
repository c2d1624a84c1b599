"""This process's control group, version 1 or 2: what it may use, and what it has used."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

_NO_LIMIT_BYTES = 1 << 60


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

    def _folders(self, controller: str) -> Iterator[Path]:
        """Our own group, then each above it. In a container only the top exists."""
        top = self._mount / controller if controller in self._paths else self._mount
        own = Path(self._paths.get(controller, self._paths.get("", "")))
        return (top / part for part in (own, *own.parents) if (top / part).is_dir())

    def _tightest(self, controller: str) -> tuple[float | None, Path | None]:
        """The lowest limit on the way up (Slurm sets it on the job, not the task), and the group that has it."""
        folders = list(self._folders(controller))
        read = _cpu_limit_cores if controller == "cpu" else _memory_limit_bytes
        limits = [(limit, folder) for folder in folders if (limit := read(folder)) is not None]
        return min(limits) if limits else (None, next(iter(folders), None))


def _words(folder: Path, *names: str) -> list[str]:
    return [word for name in names if (folder / name).exists() for word in (folder / name).read_text().split()]


def _cpu_limit_cores(folder: Path) -> float | None:
    words = _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return int(words[0]) / int(words[1]) if words and words[0].isdigit() else None


def _memory_limit_bytes(folder: Path) -> float | None:
    words = _words(folder, "memory.max", "memory.limit_in_bytes")
    return int(words[0]) if words and words[0].isdigit() and int(words[0]) < _NO_LIMIT_BYTES else None
