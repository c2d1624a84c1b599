"""NCCL may take a tree, so its bytes are held against a range. The made-up gradients are 100 MB."""

import pytest

from hvbench.analysis.measures.network import expected_range
from hvbench.rundir.reader import read_run
from tests.support.made_up_run import findings_of, write_launch

TWO_BY_FOUR = {"compute_s": (1.0,) * 8}
FOUR_BY_ONE = {"hosts": ("a", "b", "c", "d")}


def with_nccl(launch):
    launch.collectives = "nccl"


def network_of(path, **settings):
    return findings_of(path, exchange_s=0.5, facts=with_nccl, **settings)["network"]


@pytest.mark.parametrize(
    ("settings", "sent_bytes", "reconciliation"),
    [
        (TWO_BY_FOUR, 100_000_000, "matches"),
        (TWO_BY_FOUR, 175_000_000, "matches"),
        (FOUR_BY_ONE, 200_000_000, "matches"),
        (FOUR_BY_ONE, 300_000_000, "other_algorithm"),
        (TWO_BY_FOUR, 50_000_000, "other_path"),
    ],
)
def test_one_to_two_copies_are_as_expected_and_more_is_not_called_foreign(
    tmp_path, settings, sent_bytes, reconciliation
):
    network = network_of(tmp_path, sent_bytes_per_step=sent_bytes, **settings)
    assert (network["reconciliation"], network["foreign_bytes_per_step"]) == (reconciliation, None)
    assert (network["least_bytes_per_step"], network["most_bytes_per_step"]) == (100e6, 200e6)
    assert network["least_needed_bytes_per_s"] == pytest.approx(100e6 / 1.5)


def test_the_ranks_own_sockets_still_show_foreign_traffic(tmp_path):
    network = network_of(tmp_path, queue_bytes=0, foreign_bytes_per_s=40e6)
    assert network["foreign_bytes_per_step"] == pytest.approx(60e6, rel=0.02)


def test_small_gradients_may_be_half_flags_and_gloo_is_a_ring(tmp_path):
    launch = read_run(write_launch(tmp_path, steps=1)).last
    assert expected_range(launch, 1e6) == (1.5e6, 1.5e6)
    with_nccl(launch)
    assert expected_range(launch, 1e6) == (1e6, 4e6)
