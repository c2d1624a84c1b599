"""What a sweep's jobs get from a real Slurm whose two nodes have two GPUs each. Nothing trains."""

import json
import shutil
from pathlib import Path

import pytest

from hvbench.rundir.sweep import SweepDirectory
from tests.support import fake_nvidia, launcher_without_gpus
from tests.support.launch import lab_shell, needs_slurm, wait_until
from tests.support.sweeps import states, statuses, write_commands, write_sweep

pytestmark = [pytest.mark.cluster, needs_slurm]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with lab_shell(tmp_path_factory.mktemp("lab"), "--slurm-gpus", 2) as shell:
        shell.run("scontrol", "create", "PartitionName=secret", "Nodes=ALL", "Hidden=YES")
        shell.run("scontrol", "create", "PartitionName=small", "Nodes=a")
        shell.run("scontrol", "update", "PartitionName=lab", "GraceTime=600")
        yield shell


@pytest.fixture
def shell(cluster):
    yield cluster
    cluster.run("scancel", "--me")
    wait_until(lambda: not cluster.run("squeue", "--all", "--noheader"))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """The variables that give a job's processes the stand-ins for NVIDIA's driver and for the launcher."""
    folder = tmp_path_factory.mktemp("stand-ins")
    shutil.copy(launcher_without_gpus.__file__, folder / "sitecustomize.py")
    variables = fake_nvidia.build(folder) | {"PYTHONPATH": folder}
    return [f"{name}={value}" for name, value in variables.items()]


def logs_of(folder, pattern="*"):
    return "".join(path.read_text() for path in folder.glob(f"runs/{pattern}.log"))


def jobs(shell, columns):
    return shell.run("squeue", "--all", "--noheader", f"--format={columns}").splitlines()


def test_auto_gives_every_nodes_ranks_their_gpus_whatever_sbatchs_variables_say(shell, stand_ins, tmp_path):
    folder = tmp_path / "sweep"
    file = write_sweep(tmp_path / "s.json", {"ranks": [4, 6]}, slurm={"slots": 2, "partition": "small,secret"})
    variables = ["SBATCH_JOB_NAME=other", "SBATCH_PARTITION=small", "SBATCH_GRES=gpu:1", "SBATCH_WAIT=1"]

    out = shell.run(
        "env", *stand_ins, *variables, "hvbench", "sweep", file, "--slurm", "--run-dir", folder, "--no-wait"
    )
    wait_until(lambda: statuses(folder) == ["failed", "skipped"])

    log = logs_of(folder)
    assert "GPUs on a: 0,1." in log
    assert "GPUs on b: 0,1." in log
    assert "device=gpu" in log
    assert "It needs 3 nodes with 2 GPUs, and partition small,secret has 2" in out
    assert "other" not in shell.run("squeue", "--all", "--states=all", "--format=%j")


def test_a_job_on_one_node_saves_as_its_grace_time_begins(shell, stand_ins, tmp_path):
    folder = tmp_path / "sweep"
    file = write_sweep(tmp_path / "s.json", {"steps": launcher_without_gpus.ENDLESS_STEPS})
    shell.run("env", *stand_ins, "hvbench", "sweep", file, "--slurm", "--run-dir", folder, "--no-wait")
    wait_until(lambda: "GPUs on" in logs_of(folder))
    wait_until(lambda: "listener" in shell.run("squeue", "--steps", "--format=%j"))

    shell.run("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=sleep 600")

    wait_until(lambda: sorted(jobs(shell, "%P %T")) == ["lab PENDING", "urgent RUNNING"])
    assert "Asked to save." in logs_of(folder)
    assert statuses(folder) == ["interrupted"]


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_job_that_broke_unwatched_is_not_submitted_again(shell, tmp_path, is_forgotten):
    folder = tmp_path / "sweep"
    file = write_sweep(tmp_path / "s.json", {}, slurm={"modules": ["no-such-module"]})
    shell.start("hvbench", "sweep", file, "--slurm", "--run-dir", folder, "--no-wait")()
    wait_until(lambda: not jobs(shell, "%i"))
    # Slurm forgets a job only after minutes. To another user's `squeue --me` it is as unknown at once.
    squeue = tmp_path / "squeue"
    squeue.write_text(f'#!/bin/sh\nexec setpriv --reuid=nobody {shutil.which("squeue")} "$@"\n')
    squeue.chmod(0o755 if is_forgotten else 0o644)

    out = shell.run("sh", "-c", 'PATH="$0:$PATH" exec hvbench sweep "$1" --json', tmp_path, folder, status=1)

    (state,) = states(folder).values()
    assert "Submitted" not in out
    assert state.status == "failed"
    assert ("broke" if is_forgotten else "ended as FAILED") in state.cause
    assert "module" in state.cause


def test_a_job_that_was_killed_without_warning_leaves_its_mark_and_a_cancelled_one_does_not(shell, tmp_path):
    """The command is a child of the keeper, the launcher, the monitor and then the job's own process."""
    kill_job = "p=$$; for _ in 1 2 3 4; do p=$(cut -d' ' -f4 /proc/$p/stat); done; kill -9 $p"
    for name, command in (("killed", kill_job), ("cancelled", "touch started; sleep 600")):
        file = write_commands(tmp_path / f"{name}.json", {"command": command, "device": "cpu"})
        shell.run("hvbench", "sweep", file, "--slurm", "--run-dir", tmp_path / name, "--no-wait")
    wait_until(lambda: (tmp_path / "started").exists() and len(jobs(shell, "%i")) == 1)
    shell.run("scancel", "--me")
    wait_until(lambda: not jobs(shell, "%i"))

    assert [path.parts[-3] for path in tmp_path.glob("*/slurm/*.broken")] == ["killed"]
    assert statuses(tmp_path / "cancelled") == ["interrupted"]


def test_a_stored_sweep_keeps_its_finished_runs_and_their_device(shell, stand_ins, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format-1-sweep", tmp_path / "sweep")
    sweep = SweepDirectory(folder)
    sweep.manifest.write_text(json.dumps(json.loads(sweep.manifest.read_text()) | {"slurm": True}))
    finished = [run.id for run in sweep.read().runs if sweep.state(run).status == "complete"]

    shell.run("env", *stand_ins, "hvbench", "sweep", folder, "--set=repeats=2", "--no-wait")
    wait_until(lambda: logs_of(folder, "*-2").count("GPUs on") == 2)

    assert finished
    assert finished == [run.id for run in sweep.read().runs if sweep.state(run).status == "complete"]
    assert logs_of(folder, "*-2").count("device=cpu") == 2
