"""NCCL's own constants in the prediction from one run."""

from pathlib import Path

import pytest

from tests.support.made_up_points import measured_rows, write_table
from tests.support.made_up_run import GRADIENT_BYTES, write_launch

BUSY = {"utilization_pct": 95}
NCCL_TESTS = Path(__file__).parents[1] / "importers/inputs/nccl-tests.txt"


def nccl_run(folder, has_nvlink=None, transport=None, **settings):
    def facts(launch):
        launch.collectives = "nccl"
        launch.transport = transport
        for host in launch.hosts:
            host.gpus[0].has_nvlink = has_nvlink

    return write_launch(folder, gpu=BUSY, facts=facts, **settings)


def one_gpu(folder, has_nvlink=None):
    return nccl_run(folder, has_nvlink, hosts=["a"], compute_s=(1.0,), exchange_s=0.0)


def on_a_full_link(folder, bytes_per_s, **settings):
    exchange_s = 1.5 * GRADIENT_BYTES / bytes_per_s
    timing = {"exchange_s": exchange_s, "compute_s": (0.05,) * 4, "steps": 400}
    return nccl_run(folder, link_bits_per_s=8 * bytes_per_s / 0.94, **timing, **settings)


@pytest.mark.parametrize(("has_nvlink", "exchange_s"), [(True, 0.0012), (False, 0.0176), (None, 0.0176)])
def test_eight_gpus_of_one_host_exchange_at_the_speed_of_their_bus(cli, tmp_path, has_nvlink, exchange_s):
    predicted = cli.json("predict", one_gpu(tmp_path, has_nvlink), "--ranks", 8, "--hosts", 1)
    assert predicted["exchange_s"] == pytest.approx(exchange_s, rel=0.05)
    assert any("PCIe is assumed" in text for text in predicted["assumptions"]) == (has_nvlink is None)


def test_the_hops_from_8_to_64_gpus_take_under_a_millisecond(cli, tmp_path):
    run = nccl_run(tmp_path, True, hosts=["a"], compute_s=(1.0,) * 8, exchange_s=0.0012)
    predicted = cli.json("predict", run, "--hosts", 8, "--link", "3200gbit")
    assert predicted["transport"] == "rdma"
    assert 0.0012 < predicted["exchange_s"] < 0.002


def test_a_faster_fabric_saves_time_where_a_fast_one_was_full(cli, tmp_path):
    run = on_a_full_link(tmp_path, 48e9, transport="rdma")
    measured, faster = cli.json("predict", run, "--link", "408gbit,1600gbit")["points"]
    assert faster["exchange_s"] < 0.45 * measured["exchange_s"]


def test_tcp_does_not_fill_a_link_that_rdma_does(cli, tmp_path):
    run = on_a_full_link(tmp_path, 1.17e9, has_nvlink=True)
    tcp, rdma = cli.json("predict", run, "--link", "100gbit", "--transport", "tcp,rdma")["points"]
    assert (tcp["exchange_s"], rdma["exchange_s"]) == pytest.approx((0.051, 0.0128), rel=0.05)


def test_the_output_of_nccl_tests_is_a_calibration(cli, tmp_path):
    run = one_gpu(tmp_path)
    predicted = cli.json("predict", run, "--calibration", NCCL_TESTS)
    assert (predicted["hosts"], predicted["exchange_s"]) == (2, pytest.approx(GRADIENT_BYTES / 1.1e9, rel=0.01))


def test_gradients_below_the_smallest_timed_message_take_less_than_that(cli, tmp_path):
    (tmp_path / "at.csv").write_text("hosts,gradient_bytes\n2,11MB\n")
    predicted = cli.json("predict", one_gpu(tmp_path / "run"), "--calibration", NCCL_TESTS, "--at", tmp_path / "at.csv")
    assert predicted["exchange_s"] == pytest.approx(0.01, rel=0.02)


def test_a_calibration_gives_a_table_of_one_host_its_link(cli, tmp_path):
    table = write_table(tmp_path / "a.csv", measured_rows([(1, 1), (1, 2)], (2,), gradient_bytes=400_000_000))
    predicted = cli.json("predict", table, "--calibration", NCCL_TESTS)
    # 364 ms of exchange, of which the backward pass hides some of its 70 ms of work.
    assert (predicted["hosts"], predicted["step_s"]) == (2, pytest.approx(0.40, rel=0.06))


def test_a_file_that_is_no_calibration_is_called_that(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("busbw was fine\n")
    assert "nor the output of nccl-tests" in cli.error("predict", tmp_path, "--calibration", tmp_path / "notes.txt")
