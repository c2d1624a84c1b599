import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hvbench.rundir import tables
from hvbench.watching.prometheus import MetricsServer
from tests.support.made_up_run import write_launch


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
        return answer.read().decode()


def samples_at(url):
    families = [family for family in text_string_to_metric_families(get(url)) if family.name != "hvbench_alert"]
    return [(sample.name, sample.labels, sample.value) for family in families for sample in family.samples]


@pytest.fixture
def url(tmp_path):
    write_launch(tmp_path, steps=1, hosts=["a"], sampled=False, ended=False)
    with MetricsServer("0") as server:
        server.serve(tmp_path)
        yield server.url


def test_metrics_quote_names_and_wait_for_a_half_written_row(tmp_path, url):
    folder = tmp_path / "launch-0/host-0"
    tables.TableWriter(folder, tables.NICS).append({"time_s": t, "name": 'e"0\\', "sent_bytes": t} for t in range(9000))
    with (folder / "nics.csv").open("ab", buffering=0) as file:
        file.write(b"9000,eth0,9")
        assert samples_at(url) == [("hvbench_nic_sent_bytes_total", {"name": 'e"0\\'}, 8999)]
        file.write(b"1,,,\n")
        assert samples_at(url) == [("hvbench_nic_sent_bytes_total", {"name": "eth0"}, 91)]


def test_the_newest_readings_are_served_in_base_units(tmp_path, url):
    folder = tmp_path / "launch-0/host-0"
    tables.TableWriter(folder, tables.CPU).append([{"time_s": 2.5, "busy_s": 1.5}])
    tables.TableWriter(folder, tables.GPUS).append(
        [
            {"time_s": 1.5, "index": 0, "power_w": 43.0},
            {"time_s": 2.5, "index": 0, "utilization_pct": 57},
            {"time_s": 2.5, "index": 1, "sm_clock_mhz": 1400, "energy_j": 9.0},
        ]
    )
    assert samples_at(url) == [
        ("hvbench_last_sample_timestamp_seconds", {}, 2.5),
        ("hvbench_cpu_busy_seconds_total", {}, 1.5),
        ("hvbench_gpu_utilization_ratio", {"index": "0"}, 0.57),
        ("hvbench_gpu_energy_joules_total", {"index": "1"}, 9),
        ("hvbench_gpu_sm_clock_hertz", {"index": "1"}, 1.4e9),
    ]


def test_another_path_is_not_found(url):
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get(url.removesuffix("metrics"))
