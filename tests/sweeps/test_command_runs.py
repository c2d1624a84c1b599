"""When a sweep stops a user's command, and which of its runs count, on made-up records and a made-up clock."""

from types import SimpleNamespace

import pytest

from hvbench.rundir.manifest import Fault, RaisedAlert
from hvbench.sweeps import command_runs
from hvbench.sweeps.command_runs import CommandWatch, Ending, why_not_the_points_job
from hvbench.sweeps.run_records import RunRecords
from tests.support.made_up_run import write_launch
from tests.support.sweeps import plan, write_commands


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(command_runs, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    return clock


def planned(tmp_path, **matrix):
    """The point of four ranks on two hosts, and the folder of its run."""
    file = write_commands(tmp_path / "s.json", {"command": "python a.py", "ranks": 4} | matrix)
    sweep, manifest = plan(file, tmp_path / "sweep", "a:2,b:2")
    (run,) = manifest.runs
    return run.point, sweep.run_directory(run, 1)


def setting(**facts):
    return lambda launch: launch.__dict__.update(facts)


def stop_time_s(watch, clock):
    while not watch.should_stop() and clock.now_s < 1000:
        clock.now_s += 1
    return clock.now_s


def ending_of(watch, **circumstances):
    return watch.ending(**{"is_sweep_stopping": False, "why_hung": None, "failure_in_log": "logged"} | circumstances)


@pytest.mark.parametrize(
    ("launch", "matrix", "problem"),
    [
        ({}, {}, None),
        ({"compute_s": (1.0, 1.0)}, {}, "saw a job of 2 ranks, and the point has 4"),
        ({"hosts": ("a",)}, {}, "had 4 ranks, and the point has 2 + 2"),
        ({"facts": setting(stray_processes=4)}, {}, "several jobs"),
        ({"facts": setting(collectives=None)}, {}, "never joined"),
        ({"facts": setting(end_step=0)}, {}, "No steps were seen"),
        ({"facts": lambda launch: setattr(launch.ranks[3], "pid", None)}, {}, "did not see all ranks"),
        ({}, {"device": "gpu"}, "trained on CPUs"),
    ],
)
def test_the_job_that_the_probe_saw_is_held_against_the_point(tmp_path, launch, matrix, problem):
    point, folder = planned(tmp_path, **matrix)
    write_launch(folder.path, steps=6, sampled=False, **launch)
    found = why_not_the_points_job(point, folder)
    assert found is None if problem is None else problem in found


def test_a_command_that_trains_twice_does_not_count(tmp_path):
    point, folder = planned(tmp_path)
    write_launch(folder.path, steps=6, sampled=False, facts=setting(end_step=6))
    write_launch(folder.path, steps=6, sampled=False, number=1, start_step=6)
    assert "several jobs" in why_not_the_points_job(point, folder)


@pytest.mark.parametrize(
    ("matrix", "launch", "stopped_s", "status"),
    [
        ({"steps": 8}, {}, 0, "complete"),
        ({"steps": 32, "scaling": "strong_steps"}, {}, 0, "complete"),
        ({"duration_s": 40}, {}, 40, "complete"),
        ({"steps": 9}, {}, 601, "failed"),
        ({"steps": 8, "command": "python a.py {steps}"}, {}, 1000, "interrupted"),
        ({}, {}, 1000, "interrupted"),
        ({}, {"hosts": ("a",)}, 3, "failed"),
    ],
    ids=["steps", "divided steps", "time", "no more steps", "ends itself", "no limit", "another job"],
)
def test_a_stopped_run_counts_only_if_it_had_trained_enough(tmp_path, clock, matrix, launch, stopped_s, status):
    point, folder = planned(tmp_path, **matrix)
    watch = CommandWatch(point, point.command, RunRecords(folder), stall_s=15)
    write_launch(folder.path, steps=8, sampled=False, facts=setting(status="stopped"), **launch)
    assert stop_time_s(watch, clock) == stopped_s
    assert ending_of(watch).status == status


FAULT = Fault(kind="stopped", step=3, phase="input", message="recorded")
HANG = RaisedAlert(kind="hang", time_s=1e9, summary="recorded")


@pytest.mark.parametrize(
    ("facts", "circumstances", "ending"),
    [
        ({}, {}, Ending("failed", "logged")),
        ({"fault": FAULT}, {}, Ending("failed", "recorded")),
        ({"fault": FAULT, "alerts": [HANG]}, {"why_hung": "silent"}, Ending("hung", "recorded")),
        ({}, {"why_hung": "silent"}, Ending("hung", "silent")),
        ({"fault": FAULT}, {"is_sweep_stopping": True}, Ending("interrupted")),
    ],
)
def test_what_the_monitor_recorded_outweighs_the_log(tmp_path, facts, circumstances, ending):
    point, folder = planned(tmp_path)
    watch = CommandWatch(point, point.command, RunRecords(folder), stall_s=15)
    write_launch(folder.path, steps=3, sampled=False, facts=setting(status="failed", **facts))
    assert ending_of(watch, **circumstances) == ending
