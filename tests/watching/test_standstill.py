"""Who is blamed for a standstill, and when it is a hang."""

import pytest

from hvbench.probe.messages import Program, Site, Status
from hvbench.watching.protocol import Pace, RankReport, Room
from hvbench.watching.standstill import RankView, Reason, standstill_of
from hvbench.watching.trends import MEMORY, PaceWatch, RoomWatch

STALL_S = 10.0
IN_BACKWARD = {"is_waiting": True, "is_in_gradient_exchange": True, "stack": [Site("t.py", 5, "main", "backward()")]}
IN_BARRIER = {"is_waiting": True, "stack": [Site("t.py", 9, "main", "barrier()")]}


def standstill(*statuses, quiet_s=20.0, size=None, device="cpu", **of_rank_1):
    views = []
    for rank, status in enumerate(statuses):
        report = RankReport(
            rank=rank,
            size=size or len(statuses),
            pid=rank,
            allowed_cpus=[],
            program=Program(device=device),
            status=Status(**{"steps_done": 50, **status}),
            quiet_s=quiet_s,
            **(of_rank_1 if rank == 1 else {}),
        )
        views.append(RankView(report, "a"))
    return standstill_of(views, size or len(statuses), now_s=100.0)


@pytest.mark.parametrize(
    ("found", "reason", "ranks"),
    [
        (standstill(IN_BACKWARD, {}, IN_BACKWARD, {}), Reason.STUCK, [1, 3]),
        (standstill(IN_BACKWARD, IN_BACKWARD, is_stopped=True), Reason.STOPPED, [1]),
        (standstill(IN_BACKWARD, IN_BACKWARD, is_unresponsive=True), Reason.STUCK, [1]),
        (standstill(IN_BACKWARD, {}, ended_s=70.0), Reason.ENDED, [1]),
        (standstill(IN_BARRIER, IN_BACKWARD, IN_BARRIER), Reason.IN_ANOTHER_COLLECTIVE, [1]),
        (standstill(IN_BACKWARD, IN_BARRIER | {"has_left_loop": True}), Reason.LEFT_THE_LOOP, [1]),
        (standstill(IN_BACKWARD, IN_BACKWARD), Reason.NOT_KNOWN, []),
        (standstill({"collectives_begun": 8}, {"collectives_begun": 7}, device="gpu"), Reason.STUCK, [1]),
    ],
)
def test_the_ranks_that_the_others_wait_for(found, reason, ranks):
    assert (found.reason, found.ranks) == (reason, ranks)
    assert found.is_a_hang(STALL_S)


@pytest.mark.parametrize(
    "found",
    [
        standstill(IN_BACKWARD, {}, quiet_s=9),
        standstill(IN_BACKWARD, {"is_pausing": True}),
        standstill(IN_BACKWARD, {"is_pausing": True}, quiet_s=600, is_active=True),
        standstill(IN_BACKWARD | {"steps_done": 0}, {"steps_done": 0}),
        standstill(IN_BACKWARD, {"longest_step_s": 15}),
        standstill({"has_left_loop": True}, {"has_left_loop": True}),
    ],
    ids=["short", "a save", "a busy evaluation", "the first step", "long steps", "after training"],
)
def test_what_is_no_hang(found):
    assert not found.is_a_hang(STALL_S)


def test_a_rank_that_never_came_is_named_once_start_up_cannot_explain_it():
    found = standstill(IN_BARRIER | {"steps_done": 0}, size=2, quiet_s=130)
    assert (found.reason, found.ranks, found.is_a_hang(STALL_S)) == (Reason.NEVER_CAME, [1], True)


def test_a_slowdown_names_its_rank_and_ends_when_the_pace_is_back():
    watch = PaceWatch()

    def after(windows, step_s):
        for _ in range(windows):
            watch.add(1, Pace(steps=20, step_s=step_s, busy_s=step_s), is_chief=False)
            watch.add(0, Pace(steps=20, step_s=step_s, busy_s=0.1), is_chief=True)
        return watch.slowdown

    assert after(10, 0.1) is None
    assert after(2, 0.3) is None
    assert after(1, 0.3).ranks == [1]
    assert after(3, 0.11) is None


@pytest.mark.parametrize(("growth_bytes_per_s", "is_short"), [(0, False), (1e5, False), (1e8, True)])
def test_memory_that_will_run_out_within_the_hour(growth_bytes_per_s, is_short):
    watch = RoomWatch(MEMORY)
    room = Room(free_bytes=50 * 10**9, total_bytes=64 * 10**9)
    shortages = [watch.shortage(now_s, room, now_s * growth_bytes_per_s) for now_s in range(30)]
    assert (shortages[-1] is not None) == is_short
