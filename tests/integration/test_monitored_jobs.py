"""Real programs that do not import hvbench, under `hvbench monitor` on one host."""

import json
import signal
import sys
import urllib.request

import psutil
import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.launch import gloo, is_gone, line_count, needs_mpi, needs_torch, run, started, wait_until
from tests.support.monitored import PROGRAMS, agent_of, finding, forking_job, monitor, text_at

pytestmark = [pytest.mark.launch, needs_torch]
TORCHRUN = ["torchrun", "--standalone", "--nproc-per-node", 2]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", 2]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}


def test_a_job_is_read_rightly_and_ends_on_the_same_bits(tmp_path, cli):
    job = forking_job("--passes", 2, "--workers", 1, "--busy-life")
    alone = run(*job)
    watched = run(*monitor(tmp_path), *job)

    assert watched.stdout == alone.stdout
    assert watched.stderr == f"{alone.stderr}Next: hvbench report {tmp_path}\n"
    report = cli.json("report", tmp_path)
    assert [report["run"][key] for key in ("status", "steps", "ranks", "parameters")] == ["complete", 30, 2, 33 * 32]
    assert report["alerts"] == []
    assert report["network"]["gradient_bytes"] == 4 * 33 * 32
    user_code = finding(report, "user_code")
    assert user_code["ranks"] == [1]
    assert user_code["location"]["function"] == "live_a_busy_life"
    assert text_at(user_code["location"]) == "time.sleep(0.15)  # a slow logger"
    records = read_run(tmp_path)
    assert set(records[tables.STEPS]["examples"]) == {8}
    assert records[tables.EVALUATIONS]["step"].tolist() == [12, 24]
    assert records[tables.SAVES][["step", "rank"]].to_numpy().tolist() == [[14, 0], [28, 0]]


def test_slow_input_is_followed_into_the_loaders_worker(tmp_path, cli):
    run(*monitor(tmp_path), *forking_job("--passes", 4, "--workers", 1))
    waiting = finding(cli.json("report", tmp_path), "input")
    assert text_at(waiting["location"]) == "time.sleep(0.004)  # slow storage"
    assert "num_workers=" in waiting["remedies"][0]["change"]


@pytest.mark.parametrize(
    ("launcher", "program", "ranks", "gradient_copies"),
    [
        (TORCHRUN, "lightning_fit.py --accumulate 2 --evaluate-every 5", 2, 1),
        pytest.param(TORCHRUN, "hf_trainer.py --accumulate 2 --evaluate-every 5", 2, 1, marks=pytest.mark.exhaustive),
        (TORCHRUN, "fsdp.py", 2, None),
        pytest.param(gloo(2), "horovod_torch.py --accumulate 2 --evaluate-every 5", 2, 1, marks=pytest.mark.exhaustive),
        (gloo(2), "horovod_tape.py --evaluate-every 5", 2, 1),
        pytest.param(MPIRUN, "horovod_fit.py --evaluate-every 6", 2, 1, marks=needs_mpi),
        pytest.param([], "keras_fit.py --evaluate-every 6", 1, 0, marks=pytest.mark.exhaustive),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_each_frameworks_steps_phases_and_bytes_are_found(tmp_path, cli, launcher, program, ranks, gradient_copies):
    script, *options = program.split()
    python = [] if launcher is TORCHRUN else [sys.executable]
    job = [*launcher, *python, PROGRAMS / script, "--steps", 12, "--batch-size", 4, *options]
    run(*monitor(tmp_path / "run"), *job, env=ONE_THREAD, cwd=tmp_path)

    report = cli.json("report", tmp_path / "run")
    assert [report["run"][key] for key in ("status", "steps", "ranks", "notes")] == ["complete", 12, ranks, []]
    assert report["alerts"] == []
    assert (report["time_account"]["evaluation_s"] > 0) == ("--evaluate-every" in options)
    for rank in report["ranks"]:
        assert rank["compute_s"] > 0
        assert (rank["wait_s"] > 0) == (ranks > 1)
    if gradient_copies is None:  # FSDP gathers the weights too.
        assert report["network"]["gradient_bytes"] > 2e6
    else:
        expected_bytes = gradient_copies * 4 * report["run"]["parameters"]
        assert report["network"]["gradient_bytes"] == pytest.approx(expected_bytes, rel=0.01)


@pytest.mark.parametrize(
    ("mishap", "kind", "line"),
    [
        pytest.param("deadlock", "hang", "lock.acquire(blocking=True)", marks=pytest.mark.exhaustive),
        ("dead storage", "hang", "threading.Event().wait()"),
        ("spin", "hang", "sum(range(10**14))"),
        pytest.param("stop", "hang", "os.kill(os.getpid(), signal.SIGSTOP)", marks=pytest.mark.exhaustive),
        ("skip", "hang", "dist.barrier()"),
        ("die", "rank_died", "os.kill(os.getpid(), signal.SIGKILL)"),
        pytest.param("raise", "rank_died", 'raise KeyError("label")', marks=pytest.mark.exhaustive),
    ],
)
def test_the_rank_and_line_that_stop_a_job_are_named(tmp_path, cli, mishap, kind, line):
    watcher = monitor(tmp_path, "--stall", 3, "--end-on", "hang")
    ended = run(*watcher, *forking_job("--mishap", mishap, "--workers", 2), status=None, timeout_s=90)

    assert ended.stderr.count("hvbench: Alert (") == 1
    report = cli.json("report", tmp_path)
    assert [(alert["kind"], alert["ranks"]) for alert in report["alerts"]] == [(kind, [1])]
    assert report["run"]["fault"]["ranks"] == [1]
    assert text_at(report["run"]["fault"]["location"]) == line
    assert read_run(tmp_path)[tables.STEPS]["small_wait_s"].notna().any() == (mishap == "skip")
    assert not any(psutil.pid_exists(rank.pid) and not is_gone(psutil.Process(rank.pid)) for rank in _ranks(tmp_path))


def _ranks(run_dir):
    return read_run(run_dir).last.ranks


def test_a_hang_is_told_everywhere_and_ends_nothing(tmp_path, cli):
    run_dir, told, errors = tmp_path / "run", tmp_path / "told.json", tmp_path / "errors"
    options = ["--stall", 3, "--on-alert", f"cat >> {told}", "--prometheus", 0]
    with (
        errors.open("w") as output,
        started(*monitor(run_dir, *options), *forking_job("--mishap", "sleep"), output=output) as job,
    ):
        wait_until(lambda: line_count(told) and cli("watch", run_dir, "--once").status == 1)
        (alert,) = json.loads(cli("watch", run_dir, "--json").out)["alerts"]
        url = errors.read_text().partition("Serving metrics at ")[2].split()[0]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
            metrics = answer.read().decode()
        ranks = [psutil.Process(rank.pid) for rank in _ranks(run_dir)]
        assert job.poll() is None
        assert not any(map(is_gone, ranks))

    assert (alert["kind"], alert["ranks"], text_at(alert["location"])) == ("hang", [1], "time.sleep(600)")
    assert json.loads(told.read_text())["summary"] == alert["summary"]
    assert alert["summary"] in errors.read_text()
    assert 'hvbench_alert{kind="hang"} 1.0' in metrics
    assert 'hvbench_alert{kind="disk"}' in metrics
    assert "Where the ranks stood" in cli.text("report", run_dir)


def test_a_loss_that_is_not_finite_can_end_the_job(tmp_path, cli):
    run(*monitor(tmp_path, "--end-on", "not_finite"), *forking_job("--mishap", "nan", "--steps", 10**5), status=None)
    report = cli.json("report", tmp_path)
    assert [(alert["kind"], alert["step"]) for alert in report["alerts"]] == [("not_finite", 15)]
    assert report["run"]["status"] == "failed"


def test_the_job_outlives_its_agent(tmp_path, cli):
    run_dir, go_on = tmp_path / "run", tmp_path / "go-on"
    with started(*monitor(run_dir), *forking_job("--until", go_on, "--steps", 100)) as job:
        wait_until(lambda: line_count(run_dir / "launch-0/host-0/steps-rank-1.csv") > 10)
        agent_of(run_dir).send_signal(signal.SIGKILL)
        go_on.touch()
        output, _ = job.communicate(timeout=120)

    assert job.returncode == 0
    assert output.count("weights") == 2
    report = cli.json("report", run_dir)
    assert (report["run"]["status"], report["alerts"]) == ("complete", [])
    assert "died or was cut off" in report["run"]["notes"][0]


COMPILED = """
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
compiled = torch.compile(lambda batch: model(batch).sum(), backend="eager", dynamic=False, fullgraph=True)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(14):
    loss = compiled(torch.ones(1 + step // 2, 8))
    loss.backward()
    optimizer.step()
"""


def test_torch_compile_sees_through_the_probe_and_its_recompiling_is_named(tmp_path, cli):
    (tmp_path / "job.py").write_text(COMPILED)
    run(*monitor(tmp_path / "run"), sys.executable, tmp_path / "job.py")
    found = finding(cli.json("report", tmp_path / "run"), "recompilation")
    assert text_at(found["location"]) == "loss = compiled(torch.ones(1 + step // 2, 8))"
    assert "dynamic=True" in found["remedies"][0]["change"]
