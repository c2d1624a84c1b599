"""What `doctor -H` asks of each host. These functions run there, through a `HostConnection`."""

import itertools
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from hvbench.host.hardware import usable_cores
from hvbench.install.toolchain import gpu_names

_MOST_FILES_LISTED = 100_000


@dataclass(frozen=True)
class Resources:
    cores: float
    gpu_names: list[str]


@dataclass(frozen=True)
class FolderFacts:
    exists: bool
    is_writable: bool
    free_bytes: int
    """The free space on the file system that holds the folder, or that would hold it."""


def read_clock_s() -> float:
    return time.time()


def resources() -> Resources:
    return Resources(usable_cores(), gpu_names())


def folder_facts(path: str) -> FolderFacts:
    nearest_existing = Path(path).absolute()
    while not nearest_existing.exists():
        nearest_existing = nearest_existing.parent
    return FolderFacts(
        exists=Path(path).is_dir(),
        is_writable=os.access(path, os.W_OK),
        free_bytes=shutil.disk_usage(nearest_existing).free,
    )


def file_sizes(path: str) -> dict[str, int] | None:
    """The bytes of each file at or below a path, by its relative name. None if the path does not exist."""
    root = Path(path)
    if not root.exists():
        return None
    paths = itertools.islice(root.rglob("*"), _MOST_FILES_LISTED) if root.is_dir() else [root]
    return {str(file.relative_to(root)): file.stat().st_size for file in paths if file.is_file()}
