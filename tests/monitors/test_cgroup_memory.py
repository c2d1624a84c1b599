import pytest

from hvbench.monitors.sampler import Watch
from hvbench.monitors.system import CgroupSampler

# Each group is charged 8,000 bytes. Of the 6,000 in its page cache, 1,000 are shared memory, which cannot be dropped.
TREES = {
    "version 2": {
        "proc/self/cgroup": "0::/job\n",
        "sys/fs/cgroup/job/memory.max": "8000\n",
        "sys/fs/cgroup/job/memory.current": "8000\n",
        "sys/fs/cgroup/job/memory.stat": "anon 2000\nfile 6000\nshmem 1000\ninactive_file 3000\nactive_file 2000\n",
    },
    "version 1, with the tasks in groups below": {
        "proc/self/cgroup": "4:memory:/job\n",
        "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "8000\n",
        "sys/fs/cgroup/memory/job/memory.usage_in_bytes": "8000\n",
        "sys/fs/cgroup/memory/job/memory.stat": (
            "inactive_file 0\nactive_file 0\ntotal_cache 6000\ntotal_inactive_file 3000\ntotal_active_file 2000\n"
        ),
    },
}


@pytest.mark.parametrize("tree", TREES)
def test_held_memory_leaves_out_the_page_cache_but_not_shared_memory(tmp_path, tree):
    for name, text in TREES[tree].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert CgroupSampler(Watch("", 1, 0, [], []), tmp_path).sample() == [
        {"memory_bytes": 8000, "memory_held_bytes": 3000}
    ]
