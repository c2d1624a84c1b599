"""The step model for jobs whose hosts add up their ranks' gradients first."""

import pytest

from tests.support.made_up_run import GRADIENT_BYTES, findings_of, write_launch

# The link carries 50 MB/s, and the cores have next to nothing to do.
FULL_LINK = {"exchange_cpu_s": 0.001, "queue_bytes": 900_000}


def by_host(launch):
    launch.by_host_up_to = 4


def run_by_host(path):
    return write_launch(path, exchange_s=2.0, sent_bytes_per_step=GRADIENT_BYTES, facts=by_host, **FULL_LINK)


def test_one_copy_on_the_link_is_what_the_report_expects(tmp_path):
    network = findings_of(tmp_path, sent_bytes_per_step=GRADIENT_BYTES, facts=by_host)["network"]
    assert (network["expected_bytes_per_step"], network["reconciliation"]) == (GRADIENT_BYTES, "matches")


@pytest.mark.parametrize(
    ("ranks", "hosts", "copies"),
    [(16, 2, 1.0), (8, 4, 1.5), (4, 4, 1.5), (5, 2, 1.6), (16, 8, 1.875)],
    ids=["more on each host", "more hosts", "one on each", "unequal hosts", "too many hosts"],
)
def test_the_wire_takes_the_time_of_the_ring_that_would_be_used(cli, tmp_path, ranks, hosts, copies):
    predicted = cli.json("predict", run_by_host(tmp_path), "--ranks", ranks, "--hosts", hosts)
    assert predicted["exchange_s"] == pytest.approx(2.0 * copies, rel=0.03)
