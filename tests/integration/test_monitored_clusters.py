"""`hvbench monitor` on two hosts that share no run directory, around a launcher and inside one."""

import json
import os
import sys

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from hvbench.terminal import shell_words
from tests.support.launch import lab_shell, needs_lab, needs_mpi, needs_slurm, needs_torch, on_hosts
from tests.support.monitored import PLAIN_JOB, PROGRAMS, monitor, text_at

pytestmark = [pytest.mark.cluster, needs_lab, needs_slurm, needs_torch]
HOROVOD_JOB = [sys.executable, PROGRAMS / "horovod_torch.py", "--steps", 30, "--batch-size", 4]
MPIRUN = [
    "mpirun",
    "--allow-run-as-root",
    "-np",
    2,
    "-H",
    "a:1,b:1",
    "-x",
    "PATH",
    "--mca",
    "btl_tcp_if_include",
    "eth0",
]
SRUN = ["srun", "--nodes", 2, "--export", "ALL,MASTER_ADDR=a,MASTER_PORT=29500,GLOO_SOCKET_IFNAME=eth0"]


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    return tmp_path_factory.mktemp("private")


@pytest.fixture(scope="module")
def shell(tmp_path_factory, private):
    with lab_shell(tmp_path_factory.mktemp("lab"), "--slurm", "--private", private, "--clock-skew", 1000) as shell:
        yield shell


def assert_is_one_whole_run(run_dir, cli):
    report = cli.json("report", run_dir)
    overview = [report["run"][key] for key in ("status", "steps", "ranks", "hosts", "notes")]
    assert overview == ["complete", 30, 2, ["a", "b"], []]
    records = read_run(run_dir)
    steps = records[tables.STEPS]
    assert steps.groupby("host", observed=True).size().to_dict() == {"a": 30, "b": 30}
    assert steps[steps["step"] == 29]["time_s"].diff().abs().max() < 5
    assert set(records[tables.CPU]["host"]) == {"a", "b"}


@pytest.mark.parametrize(
    ("name", "launcher"),
    [
        ("gloo", on_hosts("a:1,b:1")),
        pytest.param("mpi", on_hosts("a:1,b:1", "--mpi"), marks=[needs_mpi, pytest.mark.exhaustive]),
        pytest.param("mpirun", MPIRUN, marks=[needs_mpi, pytest.mark.exhaustive]),
    ],
)
def test_around_a_launcher(shell, private, cli, name, launcher):
    shell.run(*monitor(private / name), *launcher, *HOROVOD_JOB)
    assert_is_one_whole_run(private / name, cli)


@pytest.mark.parametrize(
    ("name", "launcher", "job"),
    [
        pytest.param("in-gloo", on_hosts("a:1,b:1"), HOROVOD_JOB, marks=pytest.mark.exhaustive),
        pytest.param("in-mpirun", MPIRUN, HOROVOD_JOB, marks=[needs_mpi, pytest.mark.exhaustive]),
        ("in-srun", SRUN, [sys.executable, PLAIN_JOB]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_inside_a_launcher(shell, private, cli, name, launcher, job):
    shell.run(*launcher, *monitor(private / name), *job)
    assert_is_one_whole_run(private / name, cli)


@pytest.mark.exhaustive
def test_around_each_nodes_torchrun(shell, private, cli):
    def node(number):
        torchrun = ["torchrun", "--nnodes", 2, "--node-rank", number, "--master-addr", "a", "--master-port", 29501]
        environment = ["env", f"PATH={os.environ['PATH']}", "GLOO_SOCKET_IFNAME=eth0"]
        return [*environment, "timeout", 120, *monitor(private / "torchrun"), *torchrun, PLAIN_JOB]

    wait_for_b = shell.start("ssh", "b", shell_words(*node(1)))
    shell.run(*node(0))
    status, output = wait_for_b()
    assert status == 0, output
    assert_is_one_whole_run(private / "torchrun", cli)


def test_a_hang_on_another_host_is_named_and_ended_from_around_srun(shell, private, cli):
    watcher = ["timeout", 90, *monitor(private / "hang", "--stall", 3, "--end-on", "hang")]
    status, output = shell.start(*watcher, *SRUN, sys.executable, PLAIN_JOB, "--mishap", "spin")()

    assert status != 0
    fault = cli.json("report", private / "hang")["run"]["fault"]
    assert (fault["ranks"], fault["host"]) == ([1], "b"), output
    assert text_at(fault["location"]) == "sum(range(10**14))"


def test_a_full_disk_does_not_stop_the_job(shell, tmp_path):
    shell.run("mount", "-t", "tmpfs", "-o", "size=4m", "small", tmp_path)
    job = shell_words(sys.executable, PLAIN_JOB, "--fork", 2, "--steps", 60)
    output = shell.run(*monitor(tmp_path / "run"), "sh", "-c", f"cat /dev/zero > {tmp_path}/ballast; {job}")

    assert output.count("weights") == 2
    assert output.count("Alert (disk)") == 1
    assert "Traceback" not in output
    launch = json.loads(shell.run("cat", tmp_path / "run/launch-0/launch.json"))
    assert (launch["status"], launch["end_step"]) == ("complete", 60)
    assert "Records are being lost" in launch["notes"][0]
