"""Sweeps of unmodified programs: on this host, over ssh, and through Slurm."""

import sys

import pytest

from hvbench.launch.processes import processes_of_job
from hvbench.rundir.reader import read_run
from hvbench.terminal import shell_words
from tests.support.launch import lab_shell, needs_slurm, needs_torch, run, started, wait_until
from tests.support.monitored import PLAIN_JOB, PROGRAMS
from tests.support.sweeps import is_training, report_of, states, statuses, write_commands

pytestmark = [pytest.mark.launch, needs_torch]
DDP = shell_words(sys.executable, PLAIN_JOB)
ENDLESS_DDP = f"{DDP} --steps 1000000"
HOROVOD = shell_words(sys.executable, PROGRAMS / "horovod_torch.py", "--steps", 30, "--batch-size", 4)
TORCHRUN = shell_words(sys.executable, "-m", "torch.distributed.run")
HOROVODRUN = "horovodrun --gloo --network-interfaces eth0 -np {ranks} -H {hosts}"
SLURM = ["--slurm", "--set=slurm.slots=1"]
ALONE = """
import torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
while True:
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
"""


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with lab_shell(tmp_path_factory.mktemp("lab"), "--slurm") as shell:
        yield shell


def only_launch(folder):
    (path,) = folder.glob("runs/*/")
    return read_run(path).last


def test_an_endless_program_is_stopped_after_its_steps_and_reported_on(cli, no_plots, tmp_path):
    folder = tmp_path / "sweep"
    matrix = {"command": f'{ENDLESS_DDP} "$(echo "$API_TOKEN" >&2)"--passes=1', "ranks": [1, 2], "steps": 20}
    file = write_commands(tmp_path / "s.json", matrix, environment={"API_TOKEN": "hunter2-and-more"})

    report = cli.json("sweep", file, "--run-dir", folder)

    one, two = report["points"]
    assert [(point["batch"], point["work"], point["unit"]) for point in (one, two)] == [
        (4, 80, "examples"),
        (4, 160, "examples"),
    ]
    (pair,) = [row for row in report["runs"] if row["point"] == two["id"]]
    assert two["speed"] == pytest.approx(8 / pair["step_s"], rel=0.25)
    assert read_run(folder / pair["path"]).last.end_step >= 20
    assert not [process for state in states(folder).values() for process in processes_of_job(state.token)]
    with_secret = [path.name for path in folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert with_secret == ["secrets.sh"]
    assert "${API_TOKEN}" in (folder / f"{pair['path']}.log").read_text()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("no-such-program --epochs 1", "exited with status 127: job.sh: line 1: no-such-program: command not found"),
        pytest.param(f"{DDP} --mishap raise", "KeyError: 'label'", marks=pytest.mark.exhaustive),
        pytest.param(
            f"{ENDLESS_DDP} --fork 1", "saw a job of 1 rank, and the point has 2", marks=pytest.mark.exhaustive
        ),
        pytest.param(f"{DDP} --steps 300 --fork 2", "saw several jobs train", marks=pytest.mark.exhaustive),
        pytest.param(shell_words(sys.executable, "-c", ALONE), "never joined", marks=pytest.mark.exhaustive),
    ],
    ids=["no program", "an error", "too few ranks", "a job for each rank", "no process group"],
)
def test_a_run_that_is_not_the_points_job_fails_with_its_cause(tmp_path, command, cause):
    (tmp_path / "job.sh").write_text(command)
    file = write_commands(tmp_path / "s.json", {"command": "bash job.sh", "ranks": 2})
    run("hvbench", "sweep", file, "--run-dir", tmp_path / "sweep", status=1, timeout_s=150)
    (state,) = states(tmp_path / "sweep").values()
    assert state.status == "failed"
    assert cause in state.cause


@pytest.mark.exhaustive
def test_a_hang_is_ended_and_its_line_is_named(tmp_path):
    file = write_commands(tmp_path / "s.json", {"command": f"{DDP} --mishap sleep", "ranks": 2}, stall_s=15)
    run("hvbench", "sweep", file, "--run-dir", tmp_path / "sweep", status=1, timeout_s=150)
    (state,) = states(tmp_path / "sweep").values()
    assert state.status == "hung"
    assert "time.sleep(600)" in state.cause
    assert not processes_of_job(state.token)


@pytest.mark.exhaustive
def test_a_killed_sweep_leaves_no_program_behind_and_its_run_begins_again(tmp_path):
    folder = tmp_path / "sweep"
    command = f"{DDP} --steps $(test -e again && echo 30 || echo 1000000)"
    with started(
        "hvbench", "sweep", write_commands(tmp_path / "s.json", {"command": command}), "--run-dir", folder
    ) as sweep:
        wait_until(lambda: is_training(folder))
        sweep.kill()
        (state,) = states(folder).values()
        wait_until(lambda: not processes_of_job(state.token))
    (tmp_path / "again").touch()

    run("hvbench", "sweep", folder)

    (row,) = report_of(folder)["runs"]
    assert (row["status"], row["path"][-10:]) == ("complete", "-attempt-2")


def dear(*case, id):
    return pytest.param(*case, id=id, marks=pytest.mark.exhaustive)


@needs_slurm
@pytest.mark.cluster
@pytest.mark.parametrize(
    ("matrix", "options", "hosts"),
    [
        pytest.param({"command": HOROVOD, "link": "1gbit"}, ["-H", "b:1,a:1"], "ba", id="Horovod over ssh"),
        pytest.param({"command": ENDLESS_DDP, "duration_s": 1}, SLURM, "ab", id="DDP through Slurm"),
        dear({"command": ENDLESS_DDP, "steps": 20}, ["-H", "b:2"], "bb", id="DDP on one other host"),
        dear({"command": HOROVOD}, SLURM, "ab", id="Horovod through Slurm"),
        dear({"command": f"{TORCHRUN} {PLAIN_JOB} --steps 1000000", "steps": 20}, ["-H", "b,a"], "ba", id="torchrun"),
        dear({"command": f"{HOROVODRUN} {HOROVOD}"}, ["-H", "a,b"], "ab", id="horovodrun"),
        dear({"command": f"srun --nodes {{host_count}} --ntasks {{ranks}} {DDP}"}, SLURM, "ab", id="srun"),
    ],
)
def test_the_ranks_run_on_the_points_hosts(shell, tmp_path, matrix, options, hosts):
    folder = tmp_path / "it's $(a sweep)"
    file = write_commands(tmp_path / "s.json", matrix | {"ranks": 2})

    shell.run("timeout", 150, "hvbench", "sweep", file, *options, "--run-dir", folder)

    assert statuses(folder) == ["complete"]
    launch = only_launch(folder)
    assert [launch.hosts[rank.host].name for rank in launch.ranks] == list(hosts)
    assert (len(launch.hosts), launch.notes) == (len(set(hosts)), [])
    assert report_of(folder)["points"][0]["batch"] == 4
