"""A real MLflow server on loopback, and TensorBoard's own reader."""

import json
import shutil
import socket

import pytest
import requests
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support.bolt_files import SPARSE, write_bolt_files
from tests.support.launch import lab, needs_lab, on_hosts, run, sets, started, wait_until

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
pytestmark = pytest.mark.launch


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///runs.db > log 2>&1"

    def is_up():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0 and requests.get(f"{address}/health").ok

    address = f"http://127.0.0.1:{port}"
    with started("sh", "-c", f"exec mlflow server {options}", cwd=folder, env=QUIET) as process:
        wait_until(is_up)
        yield address


@pytest.fixture(scope="module")
def client(server):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_TRACKING_URI", server)
        import mlflow

        yield mlflow.MlflowClient(server)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_bolt_files(tmp_path_factory.mktemp("bolt"))


def runs_in(client, experiment):
    found = client.get_experiment_by_name(experiment)
    return client.search_runs([found.experiment_id]) if found else []


def history(client, sent, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(sent.info.run_id, key))


def losses(path):
    chief = read_run(path)[tables.STEPS].query("rank == 0")
    return list(zip(chief["step"] + 1, chief["global_loss"], strict=True))


def test_a_bolt_run_arrives_whole_in_both(files, client, tmp_path, one_rank):
    path = tmp_path / "run"
    train = ["train", files / "sparse.txt"]
    assert "needs --run_name NAME, or --disable_mlflow" in one_rank(*train, "--run-dir", path, status=2).stderr
    settings = sets({"tracking.tensorboard": "true", "tracking.wait_s": 300})
    assert "MLflow: run first try" in one_rank(*train, "--run-dir", path, "--run_name", "first try", *settings).stdout

    (sent,) = runs_in(client, "Toy tags")
    params, stored = sent.data.params, read_run(path)
    assert (sent.info.run_name, sent.info.status, sent.data.tags["dataset"]) == ("first try", "FINISHED", "train.txt")
    assert (params["params_rehash"], params["layers_1_sparsity"], params["batch.size"]) == ("128", "0.02", "16")
    assert params["hostname"] == stored.last.hosts[0].name
    assert {"load_before_experiment", "ram_gb"} < params.keys()
    assert history(client, sent, "train/loss") == losses(path)
    for key in ("test/accuracy", "epoch/training_s"):
        assert [step for step, _ in history(client, sent, key)] == [40, 80, 120]
    assert sent.data.metrics[f"system/{params['hostname']}/memory_used_bytes"] > 0
    artifacts = tmp_path / "artifacts"
    client.download_artifacts(sent.info.run_id, "", str(artifacts.mkdir() or artifacts))
    assert (artifacts / "bolt-config.txt").read_text() == SPARSE
    assert (artifacts / "report.html").is_file()

    events = EventAccumulator(str(path / "tensorboard")).Reload().Scalars("train/loss")
    assert [(event.step, event.value) for event in events] == [(step, pytest.approx(own)) for step, own in losses(path)]


def test_it_arrives_while_it_trains_and_a_resume_continues_the_same_run(client, tmp_path, cli, one_rank):
    train = ["train", "deep-mnist", "--run-dir", tmp_path, *sets({"tracking.wait_s": 300})]
    with started("hvbench", *train, "--run-name", "live") as job:
        wait_until(lambda: any("train/loss" in own.data.metrics for own in runs_in(client, "deep-mnist")), 300)
        assert runs_in(client, "deep-mnist")[0].info.status == "RUNNING"
        cli.text("stop", tmp_path)
        job.communicate(timeout=400)
    assert runs_in(client, "deep-mnist")[0].info.status == "KILLED"
    one_rank(*train, "--resume", "--steps", steps := len(losses(tmp_path)) + 3)
    (sent,) = runs_in(client, "deep-mnist")
    assert (sent.info.status, sent.data.params["launch_1/steps"]) == ("FINISHED", str(steps))
    assert history(client, sent, "train/loss") == losses(tmp_path)


@pytest.mark.parametrize("fault", ["down", "silent"])
def test_a_bad_server_stops_nothing_and_the_run_is_sent_later(files, client, tmp_path, one_rank, fault):
    with socket.socket() as bad:
        bad.bind(("127.0.0.1", 0))
        if fault == "silent":
            bad.listen()
        env = {"MLFLOW_TRACKING_URI": f"http://me:hunter2@127.0.0.1:{bad.getsockname()[1]}"}
        options = ["--run-dir", tmp_path, "--run_name", fault, *sets({"tracking.wait_s": 15, "tracking.job": fault})]
        output = one_rank("train", files / "dlrm.txt", *options, env=env).stdout
    assert "Later: hvbench send" in output
    assert read_run(tmp_path).last.status == "complete"
    assert "hunter2" not in output
    assert not any(b"hunter2" in own.read_bytes() for own in tmp_path.rglob("*.*"))
    first, second = (json.loads(run("hvbench", "send", tmp_path, "--json").stdout)[0]["new_points"] for _ in range(2))
    (sent,) = runs_in(client, fault)
    assert first > 0 == second
    assert history(client, sent, "train/loss") == losses(tmp_path)
    assert sent.info.run_name == fault
    assert sent.data.metrics["test/auc"] > 0.9


@needs_lab
@pytest.mark.cluster
def test_every_host_has_system_metrics_and_the_wire_carries_only_touched_rows(files, client, tmp_path, cli):
    train = ["hvbench", "train", files / "sparse.txt", "--disable_mlflow", "--benchmark", "--run-dir", tmp_path / "run"]
    run(*lab(), *on_hosts("a:1,b:1"), *train, *sets({"batch.size": 128, "model.input_dim": 100_000}), "--steps", 100)
    network = cli.json("report", shutil.copytree(tmp_path / "run", tmp_path / "copy"))["network"]
    assert network["measured_bytes_per_step"] == pytest.approx(network["expected_bytes_per_step"], rel=0.2)
    assert network["measured_bytes_per_step"] < 4 * 100_000 * 32 / 50
    run("hvbench", "send", tmp_path / "run", "--job", "two hosts")
    metrics = runs_in(client, "two hosts")[0].data.metrics
    assert all(f"system/{host}/{name}" in metrics for host in "ab" for name in ("cores_busy", "eth0/sent_bytes_per_s"))
