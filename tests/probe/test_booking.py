"""From the segments that the hooks cut to the rows of the steps."""

import sys
import time
from types import SimpleNamespace

import pytest

from hvbench.probe import sites
from hvbench.probe.booking import ROWS_PER_DOUBLING, Books, is_sampled, rows_in_sample
from hvbench.probe.foreign_collections import ForeignCollections
from hvbench.probe.messages import Site
from hvbench.probe.samples import Clues, Sample, clues_in
from hvbench.probe.segments import Kind, Segment, Work
from hvbench.probe.timeline import Stretch

LINE = Site("train.py", 7, "main", "log(loss)")
PASS = [(Kind.INPUT, 1), (Kind.FORWARD, 2), (Kind.BACKWARD, 4)]
ENDING = [(Kind.WAIT, 8), (Kind.UPDATE, 16)]


def handed_in(*steps):
    """Each step is a list of a kind, its seconds, and perhaps the clues of a sample in it."""
    books = Books()
    books.namer.has_optimizer = True
    books.open(rank=0, ranks=2)
    now_s = 0.0
    for parts in steps:
        segments = []
        for kind, seconds, *clues in [*parts, (Kind.GAP, 0)]:
            segment = Segment(kind, now_s, 0.0)
            segment.seconds = seconds
            segment.samples = [Sample(now_s, seconds, LINE, found) for found in clues]
            segments.append(segment)
            now_s += seconds
        books.hand_in(Stretch(segments, Work(passes=1, exchanged_bytes=1e6)))
    return books


def booked(*steps):
    books = handed_in(*steps)
    books.catch_up()
    return books


def phases_of(row):
    return {name: row[f"{name}_s"] for name in ("input", "compute", "wait", "update", "user_code", "gc", "compile")}


def test_steps_are_booked_later_and_never_pile_up():
    assert not handed_in([*PASS, *ENDING]).rows
    assert [row["step"] for row in handed_in(*[[*PASS, *ENDING]] * 250).rows] == list(range(200))


@pytest.mark.parametrize(
    ("line", "is_saving"),
    [
        ('np.savez_compressed("checkpoint.npz", **arrays)', True),
        ("pickle.dump(model.state_dict(), file)", True),
        ("json.dump(metrics, file)", False),
        ("hidden = checkpoint(layer, hidden)", False),
        ("best = copy.deepcopy(model.state_dict())", False),
    ],
)
def test_a_line_that_writes_the_weights_is_saving(monkeypatch, line, is_saving):
    monkeypatch.setattr(sites, "site_of", lambda frame: LINE._replace(text=line))
    assert clues_in([sys._getframe()], [LINE]).is_saving == is_saving


def test_another_threads_collection_is_taken_out_of_the_phase_that_it_stopped():
    books = handed_in(*[[*PASS, *ENDING]] * 3)
    backward = books._unbooked[-1].segments[2]
    backward.collections = (Sample(0, 3, LINE),)
    books.catch_up()
    assert (books.rows[-1]["gc_s"], books.rows[-1]["compute_s"], books.rows[-1]["step_s"]) == (3, 3, 31)


@pytest.mark.parametrize(
    ("wait_s", "stopped_after_s", "gc_s"),
    [(50, 50, 42), (8, 8, 0), (50, 30, 0)],
    ids=["it held the wait up", "the wait was as long as ever", "the wait went on after it"],
)
def test_another_threads_collection_during_a_wait(wait_s, stopped_after_s, gc_s):
    books = handed_in(*[[*PASS, *ENDING]] * 3, [*PASS, (Kind.WAIT, wait_s), (Kind.UPDATE, 16)])
    wait = books._unbooked[-1].segments[3]
    wait.collections = (Sample(wait.started_s + stopped_after_s, stopped_after_s - 1, LINE),)
    books.catch_up()
    assert (books.rows[-1]["gc_s"], books.rows[-1]["wait_s"]) == pytest.approx((gc_s, wait_s - gc_s))


def test_a_collection_belongs_to_the_segment_in_which_it_began():
    stopped, next_one = Segment(Kind.BACKWARD, 0.0, 0.0), Segment(Kind.UPDATE, 1.0, 0.0)
    collections = ForeignCollections()
    collections.note("start", SimpleNamespace(current=stopped, gpu_clock=None))
    time.sleep(0.05)
    collections.note("stop", SimpleNamespace(current=next_one, gpu_clock=None))
    assert (len(stopped.collections), len(next_one.collections)) == (1, 0)


def test_accumulated_passes_are_one_step():
    (row,) = booked([*PASS, *PASS, *ENDING]).rows
    assert phases_of(row) == {"input": 2, "compute": 12, "wait": 8, "update": 16, "user_code": 0, "gc": 0, "compile": 0}
    assert row["step_s"] == 38


@pytest.mark.parametrize("kind", [Kind.SCORING, Kind.INFERENCE, Kind.FORWARD])
def test_passes_without_a_backward_pass_are_an_evaluation_with_their_batches(kind):
    evaluation = [(Kind.INPUT, 100), (kind, 200), (Kind.INPUT, 100), (kind, 200)]
    books = booked([*PASS, *ENDING], [*evaluation, *PASS, *ENDING])
    assert [row["step_s"] for row in books.rows] == [31, 31]
    assert [(pause["phase"], pause["step"], pause["duration_s"]) for pause in books.pauses] == [("evaluation", 1, 600)]


def test_a_teachers_pass_in_every_step_is_training():
    step = [(Kind.INPUT, 1), (Kind.INFERENCE, 32), *PASS[1:], *ENDING]
    books = booked(step, step, step)
    assert [row["compute_s"] for row in books.rows][1:] == [38, 38]


@pytest.mark.parametrize(
    ("clues", "phase"),
    [(Clues(), "user_code"), (Clues(is_loading=True), "input"), (Clues(is_housekeeping=True), "update")],
)
def test_time_between_the_hooks_goes_where_its_samples_point(clues, phase):
    plain = [*PASS, *ENDING]
    books = booked(plain, plain, [(Kind.GAP, 64, clues), *plain])
    before, after = map(phases_of, list(books.rows)[1:])
    assert after == before | {phase: before[phase] + 64}
    assert list(books.lines) == [(phase, LINE, 64)]


def test_the_rows_of_a_long_run_are_few_and_stand_for_all_its_steps():
    numbers = [number for number in range(2**18) if is_sampled(number)]
    assert len(numbers) == 7 * ROWS_PER_DOUBLING
    assert sum(map(rows_in_sample, numbers)) == 2**18
    late = numbers[-ROWS_PER_DOUBLING:]
    assert sum(number % 8 == 0 for number in late) / len(late) == pytest.approx(1 / 8, abs=0.02)
