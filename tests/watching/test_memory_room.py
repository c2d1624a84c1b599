"""What the live alert on memory goes by."""

import mmap
import os

import pytest

from hvbench.host.cgroup import Cgroup
from hvbench.watching.host_state import memory_room
from hvbench.watching.watched_rank import WatchedRank
from tests.monitors.test_cgroup_memory import TREES


def cgroup_of(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return Cgroup(root)


@pytest.mark.parametrize("tree", TREES)
def test_a_group_whose_limit_the_page_cache_fills_has_room(tmp_path, tree):
    room = memory_room(cgroup_of(tmp_path, TREES[tree]))
    assert (room.free_bytes, room.total_bytes) == (5000, 8000)


def test_a_group_that_does_not_tell_its_caches_is_not_guessed_at(tmp_path):
    files = TREES["version 2"] | {"sys/fs/cgroup/job/memory.stat": ""}
    assert memory_room(cgroup_of(tmp_path, files)).total_bytes == os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE


def test_reading_a_mapped_file_is_no_growth(tmp_path):
    size_bytes = 50_000_000
    (tmp_path / "data").write_bytes(bytes(size_bytes))
    rank = WatchedRank(os.getpid(), {"rank": 0, "size": 1, "environment": {}})
    before_bytes = rank.report(0.0, takes_pace=False).private_bytes
    with (tmp_path / "data").open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        assert not any(mapped[:: mmap.PAGESIZE])
        assert rank.report(0.0, takes_pace=False).private_bytes < before_bytes + size_bytes / 2
