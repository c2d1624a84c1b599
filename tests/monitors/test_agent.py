import os
import socket
import sys

import pandas as pd
import psutil
import pytest

from hvbench.host.cgroup import Cgroup
from hvbench.monitors.agent import Agent
from hvbench.monitors.energy import CpuEnergySampler
from hvbench.monitors.network import InfinibandSampler, NicSampler, advertised_bits_per_s
from hvbench.monitors.processes import ProcessSampler
from hvbench.monitors.sampler import Watch
from hvbench.monitors.sampling import SAMPLERS, Sampling
from hvbench.monitors.system import CgroupSampler, CpuSampler
from tests.support.launch import is_gone, line_count, started, wait_until


@pytest.fixture
def watch(tmp_path):
    return Watch(str(tmp_path), 3600.0, 1000.0, [(3, os.getpid())], [])


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_sampler_fills_only_its_tables_columns(kind, watch):
    assert {column for row in kind(watch).sample() for column in row} <= set(kind.table.columns)


def test_it_samples_at_the_start_and_the_end_and_the_network_on_request(watch, tmp_path):
    (tmp_path / "disk.csv").mkdir()  # One table that cannot be written must not stop the others.
    agent = Agent(tmp_path)
    agent.sample(watch)
    wait_until(lambda: line_count(tmp_path / "sidecar.csv") == 2)
    before = line_count(tmp_path / "nics.csv")
    agent.sample_now()
    wait_until(lambda: line_count(tmp_path / "nics.csv") > before)
    agent.stop()
    processes = pd.read_csv(tmp_path / "processes.csv")
    assert processes["rank"].tolist() == [3, 3]
    assert processes["rss_bytes"].iloc[-1] == pytest.approx(psutil.Process().memory_info().rss, rel=0.2)
    assert "disk was not read" in (tmp_path / "sidecar.log").read_text()


def test_a_sampler_that_always_fails_is_logged_once_and_the_others_go_on(watch, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(CpuSampler, "sample", lambda _: 1 / 0)
    caplog.set_level("INFO")
    sampling = Sampling(watch)
    sampling.sample()
    sampling.finish()
    assert caplog.text.count("cpu was not read: ZeroDivisionError") == 1
    assert not (tmp_path / "cpu.csv").exists()
    assert line_count(tmp_path / "sidecar.csv") == 3


def test_it_is_gone_when_its_rank_is_killed(tmp_path):
    script = (
        "import sys; from hvbench.monitors.agent import *; agent = Agent(Path(sys.argv[1])); "
        "agent.sample(Watch(sys.argv[1], 0.05, 0, [], [])); input()"
    )
    with started(sys.executable, "-c", script, tmp_path) as rank:
        wait_until(lambda: line_count(tmp_path / "cpu.csv") > 1)
        (agent,) = rank.children()
        rank.kill()
        wait_until(lambda: is_gone(agent), timeout_s=30)


def test_nic_counters_count_real_bytes(watch):
    def sent_on_loopback():
        return next(row["sent_bytes"] for row in NicSampler(watch).sample() if row["name"] == "lo")

    before = sent_on_loopback()
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind(("127.0.0.1", 0))
        sender.sendto(bytes(50_000), sender.getsockname())
    assert sent_on_loopback() - before >= 50_000


def test_cpu_times_and_memory_agree_with_psutil(watch):
    before = psutil.cpu_times().idle, psutil.Process().cpu_times().user
    (host,), (rank,) = CpuSampler(watch).sample(), ProcessSampler(watch).sample()
    assert before[0] <= host["idle_s"] <= psutil.cpu_times().idle
    assert before[1] <= rank["user_s"] <= psutil.Process().cpu_times().user
    assert rank["state"] == "running"
    assert host["memory_used_bytes"] + host["memory_available_bytes"] == psutil.virtual_memory().total


def test_infiniband_words_become_bytes(watch, tmp_path):
    port = "mlx5_0/ports/1"
    counters = {f"{port}/counters/port_xmit_data": "1000\n", f"{port}/counters/port_rcv_data": "N/A (no PMA)\n"}
    root = write_tree(tmp_path, counters | {f"{port}/rate": "100 Gb/sec (4X EDR)\n"})
    (row,) = InfinibandSampler(watch, root).sample()
    assert (row["name"], row["sent_bytes"], row["received_bytes"]) == ("mlx5_0:1", 4000, None)
    assert advertised_bits_per_s(root)["mlx5_0:1"] == 100e9


CGROUP_TREES = {
    "version 2, limited on the job above the task": {
        "proc/self/cgroup": "0::/job/task\n",
        "sys/fs/cgroup/job/task/cpu.max": "max 100000\n",
        "sys/fs/cgroup/job/task/memory.max": "max\n",
        "sys/fs/cgroup/job/cpu.max": "150000 100000\n",
        "sys/fs/cgroup/job/cpu.stat": "usage_usec 5\nnr_periods 40\nnr_throttled 10\nthrottled_usec 2500000\n",
        "sys/fs/cgroup/job/memory.max": "8000\n",
        "sys/fs/cgroup/job/memory.current": "700\n",
    },
    "version 1, in a container": {
        "proc/self/cgroup": "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "150000\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/cpu/cpu.stat": "nr_periods 40\nnr_throttled 10\nthrottled_time 2500000000\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "8000\n",
        "sys/fs/cgroup/memory/memory.usage_in_bytes": "700\n",
    },
}


@pytest.mark.parametrize("tree", CGROUP_TREES)
def test_cgroup_limits_and_throttling(tree, watch, tmp_path):
    root = write_tree(tmp_path, CGROUP_TREES[tree])
    assert (Cgroup(root).cpu_limit_cores, Cgroup(root).memory_limit_bytes) == (1.5, 8000)
    expected = {"periods": 40, "throttled_periods": 10, "throttled_s": 2.5, "memory_bytes": 700}
    assert CgroupSampler(watch, root).sample() == [expected]


def test_no_cgroup_means_no_limits_and_no_rows(watch, tmp_path):
    assert (Cgroup(tmp_path).cpu_limit_cores, CgroupSampler(watch, tmp_path).sample()) == (None, [])


def test_only_whole_cpu_packages_count_towards_energy(watch, tmp_path):
    zones = {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core", "intel-rapl:1": "psys"}
    files = {
        f"{zone}/{file}": text
        for zone, name in zones.items()
        for file, text in (("name", name), ("energy_uj", "2500000\n"))
    }
    assert CpuEnergySampler(watch, write_tree(tmp_path, files)).sample() == [{"name": "package-0", "energy_j": 2.5}]


def test_a_rank_that_shares_its_core_is_seen_waiting_for_it(tmp_path):
    spin = ["taskset", "-c", min(os.sched_getaffinity(0)), "sh", "-c", "echo; while :; do :; done"]
    with started(*spin) as rank, started(*spin):
        rank.stdout.readline()
        sampler = ProcessSampler(Watch(str(tmp_path), 1, 0, [(0, rank.pid)], []))
        wait_until(lambda: sampler.sample()[0].get("thread_queued_s", 0) > 0.2)
        rank.suspend()
        wait_until(lambda: sampler.sample()[0]["state"] == "stopped")
        assert sampler.sample()[0]["allowed_cores"] == 1
