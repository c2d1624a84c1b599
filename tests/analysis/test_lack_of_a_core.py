"""One rank that lacks a core."""

import pytest

from tests.analysis.verdict_cases import CASES
from tests.support.made_up_run import findings_of


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("a neighbour on one rank's core", "cpu_contention"),
        ("a rank under a quota", "cpu_contention"),
        ("one slow rank", None),
    ],
)
def test_a_straggler_that_waits_for_a_core_has_that_as_its_reason(tmp_path, case, reason):
    bottleneck = findings_of(tmp_path, **CASES[case][0])["bottleneck"]
    assert (bottleneck["cause"], bottleneck["reason"]) == ("straggler", reason)
