"""RDMA ports, read from a made-up sysfs."""

import time

from hvbench.monitors.network import InfinibandSampler, advertised_bits_per_s
from hvbench.monitors.sampler import Watch

WATCH = Watch("", 1.0, 0.0, [], [])
COUNTERS = {"port_xmit_data": 10, "port_rcv_data": 20, "port_rcv_errors": 1, "port_xmit_wait": 2}


def write_port(root, device, counters, folder="counters", state="4: ACTIVE"):
    port = root / device / "ports/1"
    (port / folder).mkdir(parents=True, exist_ok=True)
    (port / "state").write_text(f"{state}\n")
    (port / "rate").write_text("100 Gb/sec (4X EDR)\n")
    for name, count in counters.items():
        (port / folder / name).write_text(f"{count}\n")


def test_a_port_that_is_down_is_left_out(tmp_path):
    write_port(tmp_path, "mlx5_0", COUNTERS)
    write_port(tmp_path, "mlx5_1", COUNTERS, state="1: DOWN")
    assert [row["name"] for row in InfinibandSampler(WATCH, tmp_path).sample()] == ["mlx5_0:1"]
    assert [name for name in advertised_bits_per_s(tmp_path) if name.startswith("mlx5")] == ["mlx5_0:1"]


def test_efa_counts_bytes_in_its_drivers_folder(tmp_path):
    write_port(tmp_path, "rdmap16s27", {"tx_bytes": 1000, "rx_bytes": 3000}, folder="hw_counters")
    rows = InfinibandSampler(WATCH, tmp_path).sample()
    assert rows == [{"name": "rdmap16s27:1", "sent_bytes": 1000, "received_bytes": 3000}]


def test_a_counter_that_sticks_at_its_top_is_not_a_reading(tmp_path):
    counters = {"port_rcv_errors": 2**16 - 1, "port_xmit_wait": 2**32 - 1, "port_xmit_data": 2**40}
    write_port(tmp_path, "mlx5_0", COUNTERS | counters)
    (row,) = InfinibandSampler(WATCH, tmp_path).sample()
    assert (row["errors"], row["send_wait_ticks"], row["sent_bytes"]) == (None, None, 2**42)


def test_only_bytes_are_read_more_than_once_a_second(tmp_path, monkeypatch):
    write_port(tmp_path, "mlx5_0", COUNTERS)
    monkeypatch.setattr(time, "monotonic", lambda: 100.0)
    sampler = InfinibandSampler(WATCH, tmp_path)
    sampler.sample()
    write_port(tmp_path, "mlx5_0", {"port_xmit_data": 11, "port_rcv_errors": 5})
    assert [(row["sent_bytes"], row["errors"]) for row in sampler.sample()] == [(44, 1)]
    monkeypatch.setattr(time, "monotonic", lambda: 101.0)
    assert [row["errors"] for row in sampler.sample()] == [5]
