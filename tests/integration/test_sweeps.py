"""Real sweeps: on this host, and over the lab's."""

import json
import os
import signal

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import is_gone, lab, needs_lab, needs_mpi, needs_torch, run, started, wait_until
from tests.support.sweeps import is_training, report_of, states, statuses, step_files, write_sweep

pytestmark = pytest.mark.launch


def ranks_of(sweep_process):
    return [child for child in sweep_process.children(recursive=True) if child.cmdline()[3:5] == ["hvbench", "train"]]


def test_a_killed_sweep_resumes_and_repeats_no_finished_run(tmp_path):
    folder = tmp_path / "it's a $sweep"
    file = write_sweep(tmp_path / "s.json", {"ranks": [1, 2], "steps": 600, "scaling": "strong"}, repeats=2)
    with started("hvbench", "sweep", file, "--run-dir", folder) as sweep:
        wait_until(lambda: statuses(folder).count("complete") == 2, 300)
        wait_until(lambda: len(step_files(folder)) == 3)
        left = sweep.children(recursive=True)
        sweep.kill()
    finished = {path: path.stat().st_mtime_ns for path in folder.glob("runs/*-1/**/*") if path.is_file()}
    assert statuses(folder) == ["complete", "complete", "running", "waiting"]

    out = run("hvbench", "sweep", folder).stdout

    assert "of 4 runs ended before" in out
    assert "strong scaling" in out
    assert finished
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert statuses(folder) == ["complete"] * 4
    assert all(map(is_gone, left))
    assert [point["repeats"] for point in report_of(folder)["points"]] == [2, 2]
    two_ranks = read_run(next(folder.glob("runs/*2ranks*-1/")))
    assert set(two_ranks[tables.STEPS]["examples"]) == {4}


def test_failed_and_hung_runs_are_recorded_and_the_rest_go_on(tmp_path):
    folder = tmp_path / "sweep"
    file = write_sweep(
        tmp_path / "s.json",
        {"name": "frozen", "ranks": 2, "steps": 10**6},
        {"name": "lost", "settings": {"data.path": str(tmp_path / "nowhere"), "model.side": 28}},
        {"name": "gpu", "device": "gpu"},
        {"name": "fine"},
        stall_s=15,
    )
    with started("hvbench", "sweep", file, "--run-dir", folder, env={"CUDA_VISIBLE_DEVICES": ""}) as sweep:
        wait_until(lambda: is_training(folder, "frozen-*"), 300)
        ranks = ranks_of(sweep)
        ranks[-1].suspend()
        out, _ = sweep.communicate(timeout=300)
    by_name = {label.split(",")[0]: state for label, state in states(folder).items()}
    assert sweep.returncode == 1
    assert by_name["fine"].status == "complete"
    assert by_name["frozen"].status == "hung"
    assert "No progress for 15 s after step" in by_name["frozen"].cause
    assert by_name["lost"].status == "failed"
    assert "nowhere" in by_name["lost"].cause
    assert by_name["gpu"].status in ("skipped", "failed")
    assert "GPU" in by_name["gpu"].cause
    assert len(ranks) == 2
    assert all(map(is_gone, ranks))
    assert "--retry" in out
    assert report_of(folder)["sweep"]["status"] == "incomplete"


def test_a_run_saves_and_continues_after_a_stop_and_after_ctrl_c(tmp_path, cli):
    folder = tmp_path / "sweep"
    file = write_sweep(tmp_path / "s.json", {"steps": 1500})

    def interrupt(launch, arguments, how):
        with started("hvbench", "sweep", *arguments, start_new_session=True) as sweep:
            wait_until(lambda: is_training(folder, launch=launch))
            how(sweep)
            out, _ = sweep.communicate(timeout=120)
        assert statuses(folder) == ["interrupted"]
        assert "To continue" in out

    interrupt(0, [file, "--run-dir", folder], lambda _: cli.text("stop", folder))
    interrupt(1, [folder], lambda sweep: os.killpg(sweep.pid, signal.SIGINT))
    run("hvbench", "sweep", folder)

    resumed = read_run(next(folder.glob("runs/*-1/")))
    first, after_stop, after_ctrl_c = resumed.launches.values()
    assert first.start_step < after_stop.start_step < after_ctrl_c.start_step
    assert resumed[tables.STEPS]["step"].tolist() == list(range(1500))


@pytest.mark.parametrize("controller", ["gloo", pytest.param("mpi", marks=[needs_mpi, pytest.mark.exhaustive])])
def test_a_profile_is_a_run_of_its_own_that_does_not_count(tmp_path, controller):
    root = dict.fromkeys(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"], 1)
    file = write_sweep(tmp_path / "s.json", {"ranks": 2, "steps": 30}, controller=controller, environment=root)
    result = json.loads(run("hvbench", "sweep", file, "--run-dir", tmp_path / "sweep", "--profile", "--json").stdout)

    measured, profiled = (tmp_path / "sweep" / row["path"] for row in result["runs"])
    assert read_run(measured).last.controller == controller
    assert result["points"][0]["repeats"] == 1
    assert result["runs"][1]["speed"] is None
    assert not list(measured.rglob("*.xplane.pb"))
    assert len(list(profiled.rglob("*.xplane.pb"))) == 1
    events = json.loads(next(profiled.rglob("*timeline*.json")).read_text())
    assert any(event.get("name") == "ALLREDUCE" for event in events)


@needs_lab
@needs_torch
@pytest.mark.cluster
def test_link_rates_and_engines_over_two_hosts(tmp_path):
    """Rank 0 of one point runs on a host that does not share the folder."""
    (private := tmp_path / "private").mkdir()
    shared = {"hosts": "a:1,b:1", "ranks": 2, "settings": {"model.side": 100, "exchange.factors": False}}
    file = write_sweep(
        tmp_path / "s.json",
        shared | {"name": "links", "link": ["100mbit", "none"]},
        shared | {"name": "baselines", "engine": ["ddp", "multi_worker"]},
        {"name": "far", "hosts": "b:1"},
    )
    run(*lab("--private", private), "hvbench", "sweep", file, "--run-dir", private / "sweep", cwd=tmp_path)

    findings = report_of(private / "sweep")
    capped, free, ddp, multi_worker, _ = findings["points"]
    assert capped["bottleneck"]["cause"] == "link"
    assert free["bottleneck"]["cause"] != "link"
    assert (ddp["engine"], multi_worker["engine"]) == ("ddp", "multi_worker")
    counted = [row["hosts"] for row in findings["runs"] if row["speed"]]
    assert counted == [["a", "b"]] * 4 + [["b"]]
