import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from hvbench.api.fit_progress import FitFollower, FitProgress, Verdict
from hvbench.monitors.link.channel import Channel


@pytest.fixture
def channels():
    ends = socket.socketpair()
    with Channel(ends[0]) as of_rank_0, Channel(ends[1]) as of_rank_1:
        yield [{1: of_rank_0}, {0: of_rank_1}]


@pytest.mark.parametrize(
    ("progress", "rounds", "expected"),
    [
        ([("finished", 5), ("finished", 5)], 1, Verdict(True)),
        ([("training", 5), ("failed", 3)], 1, Verdict(True, "fit did not finish on rank 1.")),
        ([("training", 5), ("finished", 5)], 20, Verdict(False)),
        ([("training", 4), ("finished", 3)], 9, Verdict(False)),
        (
            [("training", 4), ("finished", 3)],
            10,
            Verdict(True, "fit ended on rank 1 after 3 batches, and others went on."),
        ),
    ],
)
def test_both_ranks_get_the_same_verdict(channels, progress, rounds, expected):
    def last_verdict(rank):
        follower = FitFollower(rank, 2, channels[rank])
        return [follower.take_round(FitProgress(*progress[rank])) for _ in range(rounds)][-1]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(last_verdict, (0, 1))) == [expected, expected]


@pytest.mark.parametrize(("survivor", "dead"), [(0, 1), (1, 0)])
def test_a_rank_whose_connection_closes_has_failed(channels, survivor, dead):
    channels[dead][survivor].connection.close()
    verdict = FitFollower(survivor, 2, channels[survivor]).take_round(FitProgress("training", 1))
    assert verdict == Verdict(True, f"fit did not finish on rank {dead}.")
