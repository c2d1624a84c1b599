"""Sweeps and tunings whose right answers are known, made of made-up runs."""

import math

from hvbench.rundir import tables
from hvbench.rundir.layout import host_folder
from hvbench.rundir.manifest import write_manifest
from hvbench.rundir.sweep import Point, SweepDirectory, SweepManifest
from hvbench.sweeps.command import hosts_for
from tests.support.made_up_run import EPOCH_S, write_launch
from tests.support.sweeps import plan, write_sweep

REPEAT_FACTORS = (1.0, 0.99, 1.01)
TARGET = {"target.metric": "accuracy", "target.validation": 0.9, "target.budget_s": 100.0, "target.eval_period_s": 0.1}


def made_up_sweep(folder, matrix, exchange_s=lambda point: 0.0, compute_s=lambda hosts: 1.0, hosts="a:4,b:4", **launch):
    """A sweep of three repeats, in which a rank takes 50 examples a step and a run is given for 100 steps."""
    folder.parent.mkdir(exist_ok=True)
    file = write_sweep(folder.parent / "file.json", {"steps": 100, "batch": 50} | matrix, repeats=3)
    sweep, manifest = plan(file, folder, hosts)
    for run in manifest.runs:
        names = hosts_for(run.point, hosts)
        factor = REPEAT_FACTORS[run.repeat - 1]
        settings = {
            "cores": 8,
            "exchange_cpu_s": 0.0,
            "compute_s": (factor * compute_s(names),) * run.point.ranks,
            "exchange_s": factor * exchange_s(run.point),
        }
        write_launch(sweep.run_directory(run, 1).path, steps=15, hosts=names, **settings | launch)
        sweep.set_state(run, status="complete", attempt=1)
    return folder


def made_up_tuning(folder, trials, target=TARGET):
    """A tuning on one rank, from a (labels, state, scores) for each trial.

    `scores` has a (validation, test) accuracy for each step, or is None for a trial that left no run.
    The first step takes 11 s, and every other step 1 s.
    """
    folder.mkdir(parents=True)
    points = [_trial_point(number, labels) for number, (labels, _, _) in enumerate(trials)]
    manifest = SweepManifest(created_s=EPOCH_S, commands=[["hvbench", "tune"]], definition={}, repeats=1, points=points)
    tuning = SweepDirectory(folder)
    write_manifest(tuning.manifest, manifest)
    runs = {run.point.id: run for run in manifest.runs}
    for point, (_, state, scores) in zip(points, trials, strict=True):
        run = runs[point.id]
        tuning.set_state(run, attempt=0 if scores is None else 1, **state)
        if scores is not None:
            _write_trial(tuning.run_directory(run, 1), scores, target)
    return folder


def _trial_point(number, labels):
    labels = {"ruleset": "external", "study": 1, "trial": 1, "hyperparameters": {"learning_rate": 0.1}} | labels
    return Point(
        id=f"trial-{number}",
        study=labels["algorithm"],
        workload="deep-mnist",
        workload_digest="digest",
        scaling="strong",
        ranks=1,
        slots=[1],
        device="cpu",
        batch=50,
        precision="float32",
        engine="horovod",
        labels=labels,
        settings={"seed": number},
        work=5000,
        unit="examples",
    )


def _write_trial(run, scores, target):
    def describe(launch):
        launch.config |= target
        launch.hosts[0].cpu_name = "Some CPU"

    alone = {"hosts": ("a",), "compute_s": (1.0,), "exchange_s": 0.0, "sampled": False}
    write_launch(run.path, steps=len(scores), facts=describe, **alone)
    rows = []
    for step, accuracies in enumerate(scores, 1):
        for split, accuracy in zip(("validation", "test"), accuracies, strict=True):
            loss = math.nan if math.isnan(accuracy) else 1 - accuracy
            row = {"time_s": EPOCH_S + step, "step": step, "duration_s": 0.0, "split": split}
            rows.append(row | {"loss": loss, "accuracy": accuracy})
    tables.TableWriter(host_folder(run.launch(0), 0), tables.EVALUATIONS).append(rows)
