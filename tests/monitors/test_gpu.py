import json
import sys

import pandas as pd
import pytest

from hvbench.monitors.agent import Agent
from hvbench.monitors.sampler import Watch
from tests.support import fake_nvidia
from tests.support.launch import line_count, run, wait_until


def sample(folder, monkeypatch, *flags):
    monkeypatch.setenv(*fake_nvidia.build(folder, *flags).popitem())
    agent = Agent(folder)
    agent.sample(Watch(str(folder), 0.15, 0.0, [], [0, 1, 2]))
    wait_until(lambda: line_count(folder / "gpus.csv") > 15)
    agent.stop()
    samples = pd.read_csv(folder / "gpus.csv")
    return [rows.drop(columns=["time_s", "index"]) for _, rows in samples.groupby("index")]


def test_every_reading_arrives_in_its_unit_and_an_unsupported_one_is_empty(tmp_path, monkeypatch):
    full, consumer, lost = sample(tmp_path, monkeypatch)
    everywhere = {
        "memory_activity_pct": 12,
        "memory_used_bytes": 5 << 30,
        "temperature_c": 61,
        "sm_clock_mhz": 1380,
        "memory_clock_mhz": 877,
    }
    counters = ["energy_j", "pcie_sent_bytes", "pcie_received_bytes", "nvlink_sent_bytes", "nvlink_received_bytes"]
    assert full[counters].iloc[-1].gt(0).all()
    assert full.drop(columns=counters).median().dropna().to_dict() == everywhere | {
        "utilization_pct": 97,
        "power_w": 43.5,
        "throttle_reasons": 0x20,
        "sm_activity_pct": 21,
        "sm_occupancy_pct": 31.5,
    }
    assert full["energy_j"].head(2).tolist() == [5_000_001.5, 5_000_003]
    assert pd.isna(full["sm_activity_pct"].iloc[0]), "activity needs two samples"
    assert consumer.median().dropna().to_dict() == everywhere | {
        "utilization_pct": 0,
        "pcie_sent_bytes": 197_000,
        "pcie_received_bytes": 198_000,
    }
    assert lost.isna().all(axis=None)
    assert (tmp_path / "sidecar.log").read_text().count("GPU 1 power was not read") == 1


def test_an_old_driver_is_read_through_its_older_calls(tmp_path, monkeypatch):
    first = sample(tmp_path, monkeypatch, "-DOLD_DRIVER")[0].iloc[-1]
    assert first[["memory_used_bytes", "temperature_c", "throttle_reasons"]].tolist() == [6 << 30, 61, 0x20]
    assert first[["sm_activity_pct", "pcie_sent_bytes"]].isna().all()


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ({4: "0000:65:00.0", 5: "0000:17:00.0"}, [(0, [5], 250), (1, [4], None)]),
        ({}, [(0, [], 250), (1, [], None), (2, [], None)]),
        ({0: None}, []),
    ],
)
def test_ranks_are_matched_to_gpus_by_pci_address(tmp_path, ranks, expected):
    imports = "import json; from hvbench.monitors.gpu_inventory import describe_gpus"
    script = f"{imports}; print(json.dumps(describe_gpus({ranks}), default=vars))"
    gpus = json.loads(run(sys.executable, "-c", script, env=fake_nvidia.build(tmp_path)).stdout)
    assert [(gpu["index"], gpu["ranks"], gpu["power_limit_w"]) for gpu in gpus] == expected
    assert [gpu["max_sm_clock_mhz"] for gpu in gpus[:1]] == [1530] * bool(gpus)
