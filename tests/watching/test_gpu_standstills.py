"""Who is blamed where collectives return at once, so that a rank that waits may stand at any line."""

from hvbench.probe.messages import Program, Site, Status
from hvbench.probe.segments import Kind
from hvbench.watching.protocol import RankReport
from hvbench.watching.standstill import RankView, Reason, standstill_of

READ = "print(loss.item())"
COPY = "batch = batch.to(device)"
SLEEP = "time.sleep(1e6)"


def at(text, collectives, ended_s=None, **status):
    stack = [Site("train.py", len(text), "main", text)]
    status = {"phase": Kind.GAP.value, **status}
    return Status(steps_done=50, stack=stack, collectives_begun=collectives, **status), ended_s


def standstill(*ranks):
    views = []
    for rank, (status, ended_s) in enumerate(ranks):
        report = RankReport(
            rank=rank,
            size=len(ranks),
            pid=1,
            allowed_cpus=[],
            program=Program(device="gpu"),
            status=status,
            quiet_s=100.0,
            ended_s=ended_s,
        )
        views.append(RankView(report, "a"))
    return standstill_of(views, len(ranks), now_s=1000.0)


def blame(*ranks):
    found = standstill(*ranks)
    return found.reason, found.ranks


def test_the_rank_that_is_behind_is_stuck_however_far_the_others_ran_ahead():
    assert blame(at(READ, 51), at(SLEEP, 50), at(COPY, 53)) == (Reason.STUCK, [1])


def test_a_rank_that_is_behind_only_because_it_reads_the_loss_is_not_blamed():
    assert blame(at(READ, 51), at(COPY, 53), at(COPY, 53)) == (Reason.NOT_KNOWN, [])


def test_ranks_that_all_save_are_in_a_pause():
    saving = at("torch.save(model.cpu(), path)", 50, phase=Kind.SAVING.value, is_pausing=True)
    assert not standstill(saving, saving).is_a_hang(stall_s=30.0)
    assert standstill(at(COPY, 50), at(COPY, 50)).is_a_hang(stall_s=30.0)


def test_a_rank_that_has_ended_is_blamed_and_not_those_that_outlive_it():
    ended = at(SLEEP, 50, ended_s=800.0)
    assert blame(at(COPY, 51), ended) == (Reason.ENDED, [1])
    assert blame(at(COPY, 51), ended, at(COPY, 53)) == (Reason.ENDED, [1])


def test_a_rank_with_fewer_batches_is_blamed_and_not_those_whose_gpus_wait_for_it():
    in_barrier = at("dist.barrier()", 51, is_waiting=True, has_left_loop=True)
    assert blame(at(COPY, 51), in_barrier, at(COPY, 51)) == (Reason.LEFT_THE_LOOP, [1])


def test_a_rank_in_its_loader_is_stuck_there():
    loading = at("for batch in loader:", 50, phase=Kind.INPUT.value)
    assert blame(at(COPY, 50), loading) == (Reason.STUCK, [1])


def test_a_single_rank_waits_for_nobody():
    assert blame(at(READ, 0)) == (Reason.STUCK, [0])
