"""Made-up GPU jobs on hosts with RDMA ports. A host sends 150 MB a step, which takes 1.2 s at 1 Gbit/s."""

import pandas as pd
import pytest

from hvbench.rundir import tables
from hvbench.rundir.manifest import LinkFacts
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import findings_of, report_of, write_launch

GPU = {"utilization_pct": 97, "power_w": 230.0}


def with_ports(rates, **environment):
    """NCCL, on hosts that have ports of these rates."""

    def edit(launch):
        launch.collectives = "nccl"
        for host in launch.hosts:
            host.links += [LinkFacts(name=name, advertised_bits_per_s=rate) for name, rate in rates.items()]
            host.environment |= environment

    return edit


def over_rdma(path, shares, facts, exchange_s=1.28, **settings):
    """The report on a job whose ports carry these shares of the gradients' bytes, while eth0 has a thousandth."""
    write_launch(path, gpu=GPU, exchange_s=exchange_s, sent_bytes_per_step=150_000, facts=facts, **settings)
    for folder in path.glob("launch-0/host-*"):
        eth0 = pd.read_csv(folder / "nics.csv").query("name == 'eth0'")
        tables.TableWriter(folder, tables.INFINIBAND).append(
            {"time_s": time_s, "name": port, "sent_bytes": round(1000 * share * sent_bytes)}
            for time_s, sent_bytes in zip(eth0["time_s"], eth0["sent_bytes"], strict=True)
            for port, share in shares.items()
        )
    return report_of(read_run(path))


@pytest.mark.parametrize(
    ("second_share", "environment"),
    [(0.0, {}), (0.1, {}), (0.8, {"NCCL_IB_HCA": "=mlx5_1:1"}), (0.8, {"NCCL_IB_HCA": "^mlx5_10,irdma"})],
    ids=["idle", "a little storage traffic", "not listed", "left out"],
)
def test_a_port_that_the_job_does_not_use_changes_nothing(tmp_path, second_share, environment):
    facts = with_ports({"mlx5_1:1": 1e9, "mlx5_10:1": 40e9}, **environment)
    report = over_rdma(tmp_path, {"mlx5_1:1": 1.0, "mlx5_10:1": second_share}, facts)
    assert (report["bottleneck"]["cause"], report["bottleneck"]["reason"]) == ("link", "rate")
    assert "fp16" in report["bottleneck"]["advice"]
    assert report["network"]["advertised_bits_per_s"] == 1e9
    assert report["network"]["measured_bytes_per_step"] == pytest.approx(150e6, rel=0.02)


def test_the_fabric_is_full_when_its_busiest_port_is(tmp_path):
    report = over_rdma(tmp_path, {"mlx5_0:1": 0.5, "mlx5_1:1": 0.5}, with_ports({"mlx5_0:1": 0.5e9, "mlx5_1:1": 4e9}))
    assert report["bottleneck"]["cause"] == "link"
    assert "fills the busiest of its ports" in report["bottleneck"]["evidence"]


def test_a_host_whose_port_came_up_slower_is_named(tmp_path):
    def one_slow_port(launch):
        with_ports({"mlx5_0:1": 4e9})(launch)
        launch.hosts[2].links[-1].advertised_bits_per_s = 1e9

    bottleneck = over_rdma(tmp_path, {"mlx5_0:1": 1.0}, one_slow_port, hosts=tuple("abcd"))["bottleneck"]
    assert [bottleneck[key] for key in ("cause", "reason", "hosts", "ranks")] == ["link", "rate", ["c"], [2]]
    assert "Give c a link like the others', of about 4 Gbit/s" in bottleneck["advice"]


def test_a_slow_exchange_by_rdma_gets_no_guess_at_a_reason(tmp_path):
    bottleneck = over_rdma(tmp_path, {"mlx5_0:1": 1.0}, with_ports({"mlx5_0:1": 100e9}))["bottleneck"]
    assert (bottleneck["cause"], bottleneck["reason"]) == ("communication", None)
    assert "RDMA has no sockets" in bottleneck["evidence"]
    assert "by TCP" not in bottleneck["summary"]


def test_control_traffic_is_not_taken_for_the_gradients(tmp_path):
    facts = with_ports({"rdmap16s27:1": 100e9})
    report = findings_of(tmp_path, gpu=GPU, exchange_s=1.3, sent_bytes_per_step=5_000_000, facts=facts)
    assert (report["network"]["exchange_bytes_per_s"], report["network"]["idle_fabric_bits_per_s"]) == (None, None)
    assert "a way that was not sampled" in report["bottleneck"]["evidence"]
    assert "They flow" not in report["bottleneck"]["evidence"]


@pytest.mark.parametrize(
    ("link_bits_per_s", "environment", "cause", "advice"),
    [
        (1e9, {}, "link", "`NCCL_DEBUG=INFO` makes it say why it does not. It needs libibverbs"),
        (1e9, {"NCCL_IB_DISABLE": "1"}, "link", "unset `NCCL_IB_DISABLE`"),
        (200e9, {}, "communication", "libibverbs"),
    ],
)
def test_nccl_on_tcp_beside_an_idle_fabric_is_named(tmp_path, link_bits_per_s, environment, cause, advice):
    facts = with_ports({"mlx5_0:1": 200e9}, **environment)
    report = findings_of(tmp_path, gpu=GPU, exchange_s=1.3, link_bits_per_s=link_bits_per_s, facts=facts)
    bottleneck = report["bottleneck"]
    assert bottleneck["cause"] == cause
    assert "does not use the RDMA ports of 200 Gbit/s" in bottleneck["evidence"]
    (remedy,) = [remedy for remedy in bottleneck["remedies"] if advice in remedy["change"]]
    assert remedy["speedup_low"] < remedy["speedup"] > 1.3
    if cause == "link":
        assert remedy == bottleneck["remedies"][0]


def test_an_interfaces_alias_is_no_fabric(tmp_path):
    report = findings_of(tmp_path, gpu=GPU, exchange_s=1.3, link_bits_per_s=1e9, facts=with_ports({"eth0:1": 1e9}))
    assert report["network"]["idle_fabric_bits_per_s"] is None


def test_on_gpus_the_hidden_part_makes_the_rate_a_lower_bound(tmp_path):
    # The link needs 0.3 s. Of the 0.5 s that are recorded as hidden, it may have been busy for only 0.1 s.
    settings = {"compute_s": (0.7,) * 4, "exchange_s": 0.2, "hidden_s": 0.5, "link_bits_per_s": 4e9}
    report = findings_of(tmp_path / "gpu", gpu=GPU, facts=with_ports({}), **settings)
    assert (report["network"]["rate_is_lower_bound"], report["network"]["link_full"]) == (True, None)
    assert "or more on eth0, of an advertised 4 Gbit/s. The link may well be full" in report["bottleneck"]["evidence"]
    on_cpus = findings_of(tmp_path / "cpu", **settings)["network"]
    assert (on_cpus["rate_is_lower_bound"], on_cpus["link_full"]) == (False, False)


def test_on_gpus_a_queue_as_long_as_the_wait_shows_a_full_link(tmp_path):
    settings = {"compute_s": (0.7,) * 4, "exchange_s": 0.2, "hidden_s": 0.5, "queue_bytes": 9e5, "queued_share": 0.43}
    assert findings_of(tmp_path, gpu=GPU, facts=with_ports({}), **settings)["network"]["link_full"] is True
