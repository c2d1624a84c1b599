"""Races to a target, and real tunings."""

import json

import pytest

from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from hvbench.rundir.sweep import SweepDirectory
from tests.support.launch import lab_shell, needs_slurm, run, sets, started, wait_until
from tests.support.submissions import write_submission
from tests.support.sweeps import states, statuses
from tests.support.toy_data import NO_RACE, write_cifar

RACE = {"steps": 300, "batch.size": 32, "model.hidden": 16, "target.eval_period_s": 0.02, "precision": "float32"}


@pytest.fixture(scope="module")
def races(toy_digits, tmp_path_factory, two_ranks):
    folder, cifar = tmp_path_factory.mktemp("races"), write_cifar(tmp_path_factory.mktemp("cifar"))
    digits = ["mnist-mlp", "--data", toy_digits, *sets(RACE)]
    stuck = [
        *digits,
        *sets({"schedule.learning_rate": 1e-12, "steps": 10**7, "target.budget_s": 1.5, "target.eval_period_s": 0.3}),
    ]
    images = [
        "cifar-resnet18",
        "--data",
        cifar,
        *sets(NO_RACE, {"model.width": 2, "batch.size": 8, "precision": "float32"}),
    ]
    runs = [("won", digits), ("won", ["mnist-mlp", "--resume"]), ("out of time", stuck)]
    runs += [("resumed", [*stuck, "--steps", 20]), ("resumed", ["mnist-mlp", "--resume", "--steps", 10**7])]
    runs += [("resnet", [*images, "--steps", 6]), ("resnet resumed", [*images, "--steps", 3])]
    runs += [("resnet resumed", ["cifar-resnet18", "--resume", "--steps", 6])]
    return folder, two_ranks.train_all(folder, runs)


def test_a_run_ends_at_its_targets_and_only_its_steps_are_on_the_clock(races, cli):
    folder, output = races
    report, steps = cli.json("report", folder / "won"), read_run(folder / "won")[tables.STEPS].query("rank == 0")
    reached = report["target"]["validation"]
    assert report["run"]["steps"] == max(reached["step"], report["target"]["test"]["step"]) < 300
    assert reached["time_s"] == pytest.approx(steps["step_s"][: reached["step"]].sum())
    assert reached["best"] >= 0.97
    assert "Change its target or budget" in output
    assert "To validation accuracy 0.97" in " ".join(cli.text("report", folder / "won").split())


@pytest.mark.parametrize("name", ["out of time", "resumed"])
def test_the_budget_ends_a_run_also_across_a_resume(races, cli, name):
    report, steps = cli.json("report", races[0] / name), read_run(races[0] / name)[tables.STEPS].query("rank == 0")
    assert report["run"]["status"] == "complete"
    assert report["target"]["validation"]["time_s"] is None
    assert steps["step_s"][:-2].sum() <= 1.5 < steps["step_s"].sum()


def test_batch_norms_state_agrees_across_ranks(races, cli, one_rank):
    """A resume gives all ranks rank 0's, so the scores of their shares would differ if theirs had been their own."""
    paths = [races[0] / name for name in ("resnet", "resnet resumed")]
    assert cli.json("checkpoint", "diff", *paths, "--all")["identical"]
    on_two = read_run(paths[0])[tables.EVALUATIONS].query("split == 'test'")["loss"].iloc[-1]
    alone = one_rank.json("evaluate", paths[0])["test"]["loss"]
    assert on_two == pytest.approx(alone, rel=1e-5)
    assert cli.json("checkpoint", "inspect", paths[0])["parameters"] >= read_run(paths[0]).last.parameters


def tune(toy_digits, folder, *arguments):
    return ["hvbench", "tune", *arguments, "-w", "mnist-mlp", "--data", toy_digits, "--run-dir", folder, *sets(RACE)]


def write_points(path, *rates):
    path.write_text(json.dumps([{"learning_rate": rate} for rate in rates]))
    return path


@pytest.mark.launch
def test_a_killed_tuning_resumes_and_a_diverged_trial_is_a_miss(toy_digits, tmp_path, cli):
    folder, space = tmp_path / "tuning", write_points(tmp_path / "space.json", 0.1, 1e39)
    with started(*tune(toy_digits, folder, "nesterov", "template", "--search-space", space, "--studies", 1)) as process:
        wait_until(lambda: "complete" in statuses(folder) and "running" in statuses(folder))
        process.kill()
    finished = {label: state for label, state in states(folder).items() if state.status == "complete"}
    report = json.loads(run("hvbench", "tune", folder, "--retry", "--json").stdout)
    assert finished.items() <= states(folder).items()
    assert [(t["algorithm"], t["outcome"]) for t in report["trials"]] == [
        (name, outcome) for name in ("nesterov", "template") for outcome in ("reached", "diverged")
    ]
    assert len(read_run(folder / report["trials"][1]["path"])[tables.STEPS]) < 100
    first, second = report["leaderboards"][0]["algorithms"]
    assert first["score"] == 1 > second["score"]
    assert cli.json("score", folder) == cli.json("report", folder) == report

    manifest = folder / report["trials"][2]["path"] / "launch-0/launch.json"
    launch = json.loads(manifest.read_text())
    launch["data"]["splits"]["validation"]["fingerprint"] = "of other examples"
    manifest.write_text(json.dumps(launch))
    assert "they differ in the validation data" in cli.error("score", folder)


@pytest.mark.launch
@pytest.mark.exhaustive
def test_targets_are_set_from_reruns_of_the_best_trial(toy_digits, tmp_path, cli):
    options = ["--search-space", write_points(tmp_path / "space.json", 1e-7, 0.01), "--studies", 1, "--reruns", 3]
    options += ["--set-targets", "--set=target.metric=cross_entropy", "--json"]
    report = json.loads(run(*tune(toy_digits, tmp_path / "t", "adamw", *options)).stdout)
    (found,) = report["targets"]
    assert found["hyperparameters"] == {"learning_rate": 0.01}
    assert len({t["seed"] for t in report["trials"]}) == 5
    reruns = sorted(found["reruns"], key=lambda rerun: rerun["validation"])
    assert (found["validation"], found["test"]) == (reruns[1]["validation"], max(rerun["test"] for rerun in reruns[:2]))
    again = run(*tune(toy_digits, tmp_path / "t", "adamw", *options, "--resume"))
    assert json.loads(again.stdout)["trials"] == report["trials"]
    assert "repeat its command" in run("hvbench", "tune", tmp_path / "t", "--studies", 3, status=2).stderr

    sweep = SweepDirectory(tmp_path / "t")
    sweep.set_state(next(planned for planned in sweep.read().runs if planned.point.trial.rerun), status="hung")
    report = cli.json("score", sweep.path)
    assert (report["tuning"]["status"], len(report["targets"][0]["reruns"])) == ("unfinished", 2)


@pytest.mark.launch
def test_a_submission_that_was_edited_meanwhile_is_not_run(toy_digits, tmp_path):
    file, folder = write_submission(tmp_path / "own"), tmp_path / "t"
    with started(*tune(toy_digits, folder, file, "--ruleset", "self", "--studies", 2)) as process:
        wait_until(lambda: "running" in statuses(folder))
        file.write_text(file.read_text() + "EDITED = True\n")
        assert "The submission was edited" in process.communicate()[0]
        assert process.returncode == 1
    assert statuses(folder) == ["complete", "skipped"]


@needs_slurm
@pytest.mark.cluster
@pytest.mark.exhaustive
def test_self_tuning_on_two_nodes_through_slurm(toy_digits, tmp_path, cli):
    options = ["--ruleset", "self", "--studies", 2, "--ranks", 2, "--set=ranks_per_host=1", "--slurm"]
    with lab_shell(tmp_path, "--slurm") as shell:
        assert shell.run(*tune(toy_digits, tmp_path / "t", "nadamw_baseline", *options)).count("Submitted job") == 2
    report = cli.json("score", tmp_path / "t")
    assert report["tuning"]["trials_by_outcome"] == {"reached": 2}
    trial = read_run(tmp_path / "t" / report["trials"][0]["path"])
    assert (len(trial.last.hosts), trial.config.target.budget_s, trial.config.batch.size) == (2, 90, 8)
