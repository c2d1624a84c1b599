import ast
import sys
from pathlib import Path

from hvbench.probe import step_timer
from hvbench.probe.step_timer import WAITING, StepTimer
from hvbench.rundir import tables


class Timed:
    """A timer on a clock that moves only when it is told to."""

    def __init__(self, ranks=1, first_step=0):
        self.time_s = 100.0
        self.rows = []
        self.sampled_after_steps = []
        self.timer = StepTimer(
            now_s=lambda: self.time_s,
            write_row=self.rows.append,
            sample_hosts=lambda: self.sampled_after_steps.append(len(self.rows)),
            rank=ranks - 1,
            ranks=ranks,
            first_step=first_step,
        )

    def spend(self, phase, seconds):
        self.time_s += seconds
        self.timer.lap(phase)

    def step(self, seconds_by_phase, **figures):
        self.timer.begin()
        for phase, seconds in seconds_by_phase.items():
            self.spend(phase, seconds)
        self.timer.end(**figures)
        return self.rows[-1]


def phases_of(row):
    return [row.get(phase) for phase in tables.PHASES]


def test_a_step_begins_where_the_last_one_ended():
    timed = Timed(ranks=2, first_step=7)
    first = timed.step({"other_s": 0, "input_s": 1, "compute_s": 2, "wait_s": 3, "update_s": 4}, loss=0.5)
    timed.time_s += 5
    second = timed.step({"other_s": 0, "compute_s": 1})
    assert phases_of(first) == [1, 2, 3, 4, 0]
    assert [first[column] for column in ("time_s", "step", "rank", "step_s", "loss")] == [100, 7, 1, 10, 0.5]
    assert [second[column] for column in ("time_s", "step", "step_s", "other_s")] == [110, 8, 6, 5]
    assert set(first) <= set(tables.STEPS.columns)


def test_a_phase_is_unknown_until_it_has_been_lapped_and_then_0_where_it_is_missing():
    timed = Timed()
    assert phases_of(timed.step({"compute_s": 2})) == [None, 2, 0, None, None]
    assert phases_of(timed.step({"compute_s": 2, "update_s": 1})) == [None, 2, 0, 1, None]
    assert phases_of(timed.step({"compute_s": 2})) == [None, 2, 0, 0, None]


def test_on_several_ranks_compute_is_unknown_until_an_exchange_has_been_timed():
    timed = Timed(ranks=2)
    hidden = timed.step({"input_s": 1, "compute_s": 2}, exchanged_bytes=0)
    assert phases_of(hidden) == [1, None, None, None, None]
    assert [hidden[column] for column in ("step_s", "compute_cpu_s", "exchanged_bytes")] == [3, None, None]
    timed.step({"input_s": 1, "compute_s": 2, "wait_s": 3})
    assert phases_of(timed.step({"input_s": 1, "compute_s": 2})) == [1, 2, 0, None, None]


def test_a_pause_is_in_no_step():
    timed = Timed()
    timed.time_s += 50
    timed.timer.skip_pause()
    timed.timer.begin()
    timed.spend("compute_s", 1)
    timed.time_s += 30
    timed.timer.skip_pause()
    timed.spend("compute_s", 2)
    timed.timer.end()
    assert [timed.rows[0][column] for column in ("time_s", "step_s", "compute_s")] == [180, 3, 3]


def test_steps_that_were_timed_as_one_give_their_means():
    row = Timed().step({"input_s": 2, "compute_s": 6}, span_steps=4)
    assert [row[column] for column in ("time_s", "step", "step_s", "compute_s")] == [100, 3, 2, 1.5]


def test_the_hosts_are_sampled_after_each_step_that_analysis_may_leave_out():
    timed = Timed(first_step=500)
    for _ in range(3 * tables.MAX_WARMUP_STEPS):
        timed.step({"compute_s": 1})
    assert timed.sampled_after_steps == list(range(1, tables.MAX_WARMUP_STEPS + 1))


def test_it_shows_what_the_rank_is_doing():
    timed = Timed(ranks=2, first_step=3)
    timed.step({"compute_s": 9})
    timed.timer.begin()
    shown = []
    for phase in ("other_s", "input_s", "compute_s", "wait_s", "update_s"):
        timed.spend(phase, 1)
        shown.append(timed.timer.phase)
    timed.timer.end()
    assert shown == ["input", "compute", WAITING, "the update", "recording"]
    assert timed.timer.step == 4
    assert timed.timer.longest_step_s == 9


def test_it_needs_only_the_standard_library_and_the_syntax_of_python_3_8():
    imported = set()
    for node in ast.walk(ast.parse(Path(step_timer.__file__).read_text(), feature_version=(3, 8))):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module)
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names
