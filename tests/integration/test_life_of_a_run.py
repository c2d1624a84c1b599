import json

import psutil
import pytest
import sacrebleu

from hvbench.analysis.measures.steps import timed_steps
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from tests.support import fake_nvidia
from tests.support.launch import gloo, is_gone, line_count, run, sets, started, wait_until
from tests.support.toy_data import MICRO_TRANSFORMER


def test_the_demo_learns_real_digits_and_ends_with_the_report(tmp_path):
    printed = (ended := run("hvbench", "demo", "--steps", 120, cwd=tmp_path)).stdout
    assert "CUDA" not in printed + ended.stderr
    page = tmp_path / printed.splitlines()[-1].removeprefix("Report: ")
    report = json.loads(page.with_suffix(".json").read_text())
    assert page.exists()
    assert "Is the model fully trained?" in printed
    assert "oneDNN" not in printed
    assert (report["run"]["ranks"], report["run"]["synthetic_data"]) == (2, False)
    assert report["learning"]["test"]["accuracy"] > 0.85


def test_a_transformer_learns_to_translate(toy_corpus, tmp_path, cli, one_rank, two_ranks):
    path = tmp_path / "run"
    settings = {"batch.tokens": 300, "model.dropout": 0, "schedule.warmup_steps": 100, "schedule.learning_rate": 0.5}
    train = ["train", "transformer-tiny", "--data", toy_corpus, "--run-dir", path, "--mode", "train_eval"]
    settings |= {"eval.test": "always"}
    trained = one_rank.json(*train, "--steps", 600, *sets(MICRO_TRANSFORMER, settings))
    assert read_run(path)[tables.EVALUATIONS].query("split == 'test'")["step"].tolist() == [200, 400, 600]
    assert trained["test"]["bleu"] > 80
    assert cli.json("report", path, plots=True)["learning"]["test"]["bleu"] == pytest.approx(trained["test"]["bleu"])
    assert (path / "report-plots/score.svg").exists()

    scored = two_ranks.json("evaluate", path)
    assert scored["test"].pop("bleu_signature") == trained["test"].pop("bleu_signature")
    again, first = (
        {key: own for key, own in scores["test"].items() if own is not None} for scores in (scored, trained)
    )
    assert scored["step"] == 600
    assert again == pytest.approx(first, rel=1e-4)

    sources, references = ((toy_corpus / f"test.{language}").read_text() for language in ("en", "de"))
    blank, *translations = one_rank("translate", path, stdin="\ufeff\r\n" + sources).stdout.splitlines()
    assert blank == ""
    assert sacrebleu.corpus_bleu(translations, [references.splitlines()]).score == pytest.approx(
        trained["test"]["bleu"]
    )

    assert "fixed by training" in cli.error("translate", path, "--set=data.source_language=de")
    cli.text("checkpoint", "average", path, "--last", 2, "-o", tmp_path / "mean")
    averaged = one_rank.json("evaluate", path, "--checkpoint", tmp_path / "mean", "--split", "test")
    assert averaged["test"]["loss"] != trained["test"]["loss"]
    kept = cli.json("report", path)["scores"]
    assert [score["is_runs_checkpoint"] for score in kept] == [True, True, False]
    assert kept[-1]["bleu"] == averaged["test"]["bleu"]


@pytest.mark.launch
def test_running_stopped_killed_and_resumed(toy_digits, tmp_path, cli, one_rank):
    path = tmp_path / "run"
    train = [*gloo(2), "hvbench", "train", "deep-mnist", "--run-dir", path]

    def wait_for_steps(launch, count):
        wait_until(lambda: line_count(path / f"launch-{launch}/host-0/steps-rank-1.csv") > count)

    def has_gpu_samples_of_timed_steps():
        stored = read_run(path)
        return len(timed_steps(stored).during(stored[tables.GPUS])) >= 12

    # The run is on CPUs, so the test library's GPUs are sampled and reported as unused.
    first = ["--data", toy_digits, *sets({"batch.size": 4, "checkpoint.every_steps": 10, "device": "cpu"})]
    with started(*train, *first, env=fake_nvidia.build(tmp_path)) as job:
        wait_for_steps(0, 15)
        # The sidecar writes once a second, and 15 steps can be over before it has sampled any of them.
        wait_until(has_gpu_samples_of_timed_steps)
        report = cli.json("report", path)
        assert report["run"]["status"] == "running"
        assert [(gpu["utilization_mean_pct"], gpu["ranks"]) for gpu in report["gpus"]] == [
            (97, []),
            (0, []),
            (None, []),
        ]
        cli.text("stop", path)
        assert job.wait(120) == 0
    stopped = cli.json("report", path)["run"]
    assert stopped["status"] == "stopped"
    assert stopped["steps"] == cli.json("checkpoint", "inspect", path)["step"]

    with started(*train, "--resume") as job:
        wait_for_steps(1, 15)
        everything = job.children(recursive=True)
        psutil.Process(read_run(path).last.ranks[0].pid).kill()
        job.communicate(timeout=120)
        wait_until(lambda: all(map(is_gone, everything)))
    killed = cli.json("report", path)
    assert killed["run"]["status"] == "failed"
    assert killed["step_time"]["mean_s"] > 0

    end = killed["run"]["steps"] + 3
    one_rank("train", "deep-mnist", "--run-dir", path, "--resume", "--steps", end, "--set=batch.size=8")
    assert read_run(path)[tables.STEPS].query("rank == 0")["step"].tolist() == list(range(end))
    other_data = one_rank("train", "deep-mnist", "--run-dir", path, "--resume", "--set=data.hold_out=false", status=2)
    assert "It was 220 examples" in other_data.stderr


@pytest.mark.launch
def test_divergence_ends_the_run_and_is_never_saved(toy_digits, tmp_path, cli):
    settings = sets(
        {"optimizer.name": "sgd", "schedule.learning_rate": 1e12, "checkpoint.every_steps": 1, "batch.size": 4}
    )
    failed = run(
        *gloo(2), "hvbench", "train", "deep-mnist", "--data", toy_digits, "--run-dir", tmp_path, *settings, status=None
    )
    assert failed.stderr.count("Training diverged") == 1
    report = cli.json("report", tmp_path)
    assert (report["run"]["status"], report["learning"]["verdict"]) == ("failed", "diverged")
    assert cli.json("checkpoint", "verify", tmp_path)["ok"]


@pytest.mark.launch
def test_processes_that_horovod_sees_alone_are_refused(tmp_path):
    """Not in a warm job: here Horovod starts MPI, which a process can do only once."""
    announced = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    refused = run("hvbench", "train", "deep-mnist", env=announced, cwd=tmp_path, status=2)
    assert "started 2 processes, but Horovod sees each one alone" in refused.stderr
