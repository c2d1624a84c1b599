"""Sweeps through a real Slurm with two nodes."""

import shutil

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from hvbench.rundir.sweep import SweepDirectory
from tests.support.launch import lab_shell, needs_slurm, wait_until
from tests.support.sweeps import is_training, report_of, states, statuses, write_sweep

pytestmark = [pytest.mark.cluster, needs_slurm]
HOSTILE = 'it\'s "$(touch pwned)" `touch pwned`; %j'


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with lab_shell(tmp_path_factory.mktemp("lab"), "--slurm") as shell:
        yield shell


@pytest.fixture
def shell(cluster):
    yield cluster
    cluster.run("scancel", "--me")
    wait_until(lambda: not cluster.run("squeue", "--noheader"))


def only_run(folder):
    (path,) = folder.glob("runs/*/")
    return read_run(path)


def assert_continued(folder):
    run = only_run(folder)
    steps = run[tables.STEPS].query("rank == 0")["step"].tolist()
    assert len(run.launches) > 1
    assert run.last.start_step > 0
    assert run.launches[0].status == "stopped"
    assert steps == list(range(len(steps)))


def test_jobs_run_on_the_allocation_with_their_modules_and_environment(shell, tmp_path):
    if not shutil.which("modulecmd"):
        pytest.skip("Environment Modules is not installed")
    (module := tmp_path / "site-module").write_text("#%Module\nsetenv NCCL_ALGO Ring\n")
    folder, slurm = tmp_path / HOSTILE, {"partition": "lab", "slots": 1, "modules": [str(module)]}
    slurm["options"] = [f"--comment={HOSTILE}"]
    file = write_sweep(
        tmp_path / "s.json",
        {"name": HOSTILE, "ranks": [1, 2, 3]},
        {"name": "gpu", "device": "gpu"},
        slurm=slurm,
        environment={"NCCL_IB_HCA": HOSTILE},
    )

    out = shell.run("hvbench", "sweep", file, "--slurm", "--run-dir", folder)

    assert "It needs 3 nodes, and partition lab has 2" in out
    assert "with 1 GPU, and partition lab has none" in out
    assert statuses(folder) == ["complete", "complete", "skipped", "skipped"]
    hosts = read_run(next(folder.glob("runs/*2ranks*/"))).last.hosts
    assert [host.name for host in hosts] == ["a", "b"]
    assert {(host.environment["NCCL_ALGO"], host.environment["NCCL_IB_HCA"]) for host in hosts} == {("Ring", HOSTILE)}
    assert set(shell.run("squeue", "--noheader", "--states=all", "--format=%k").splitlines()) >= {HOSTILE}
    assert not list(tmp_path.parent.rglob("pwned"))
    assert report_of(folder)["studies"][0]["series"][0]["pays"]


def test_a_job_that_breaks_gives_its_runs_the_cause(shell, tmp_path):
    file = write_sweep(tmp_path / "s.json", {}, slurm={"modules": ["no-such-module"]})
    shell.run("hvbench", "sweep", file, "--slurm", "--run-dir", tmp_path / "sweep", status=1)
    (state,) = states(tmp_path / "sweep").values()
    assert state.status == "failed"
    assert "module" in state.cause

    error = shell.run("hvbench", "sweep", file, "--slurm", "--set", "slurm.partition=lap", status=2)
    assert "no partition lap. It has: lab, urgent" in error


def test_a_pre_empted_job_saves_and_resumes_and_a_cancelled_one_too(shell, tmp_path):
    folder = tmp_path / "sweep"
    file = write_sweep(tmp_path / "s.json", {"ranks": 2, "steps": 10**6}, slurm={"slots": 1})
    assert "The jobs go on" in shell.run("hvbench", "sweep", file, "--slurm", "--run-dir", folder, "--no-wait")
    wait_until(lambda: is_training(folder))

    shell.run("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
    wait_until(lambda: len(list(folder.glob("runs/*/launch-1/*/steps-rank-*.csv"))) == 2, 240)
    wait_until(lambda: only_run(folder)[tables.STEPS]["step"].max() > only_run(folder).last.start_step + 500)
    assert_continued(folder)

    following = shell.start("hvbench", "sweep", folder)
    wait_until(lambda: len(SweepDirectory(folder).read().commands) == 2)
    assert "Cancelled the Slurm jobs" in shell.run("hvbench", "stop", folder)
    status, out = following()
    assert status == 1
    assert "Submitted" not in out
    assert "To continue" in out
    assert statuses(folder) == ["interrupted"]
    assert only_run(folder).last.status == "stopped"


@pytest.mark.exhaustive
def test_a_job_near_its_time_limit_saves_and_is_requeued(shell, tmp_path):
    """Slurm looks at the limit every 30 s. It is brought near once the job trains, however long that takes."""
    folder = tmp_path / "sweep"
    file = write_sweep(tmp_path / "s.json", {"steps": 10**7}, slurm={"time": 20, "save_s": 300})
    shell.run("hvbench", "sweep", file, "--slurm", "--run-dir", folder, "--no-wait")
    wait_until(lambda: is_training(folder))
    job, limit = shell.run("squeue", "--noheader", "--format=%i %l").split()
    assert limit == "20:00"

    shell.run("scontrol", "update", f"JobId={job}", "TimeLimit=5")
    wait_until(lambda: "time limit is near" in next(folder.glob("slurm/*.log")).read_text())
    shell.run("scontrol", "update", f"JobId={job}", "TimeLimit=20")

    wait_until(lambda: list(folder.glob("runs/*/launch-1/*/steps-rank-0.csv")), 300)
    assert_continued(folder)
