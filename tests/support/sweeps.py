"""Sweep files of a model that is small enough for start-up to be all of a run, and looking into their directories."""

import json

from hvbench.rundir.creation import next_launch_number, write_launch
from hvbench.rundir.layout import host_folder
from hvbench.rundir.manifest import HostFacts, Launch, write_manifest
from hvbench.rundir.sweep import SweepDirectory
from hvbench.sweeps.request import SweepRequest
from tests.support.launch import line_count

TINY = {"model.side": 12, "model.filters": [2], "batch.size": 8, "log_every_s": 0.5}


def write_sweep(path, *matrices, **top):
    blocks = [
        {"workload": "small-cnn", "steps": 12, "precision": "float32"}
        | matrix
        | {"settings": TINY | matrix.get("settings", {})}
        for matrix in matrices
    ]
    path.write_text(json.dumps({"repeats": 1, **top, "matrix": blocks}))
    return path


def write_commands(path, *matrices, **top):
    path.write_text(json.dumps({"repeats": 1, **top, "matrix": list(matrices)}))
    return path


def plan(file, folder, hosts=None):
    """(directory, manifest) of a sweep that has run nothing yet."""
    sweep, manifest = SweepRequest(str(file), hosts=hosts, run_dir=folder, command=["hvbench"]).plan()
    folder.mkdir(parents=True)
    write_manifest(sweep.manifest, manifest)
    return sweep, manifest


def add_launch(run, **facts):
    """Returns the folder for the tables of the new launch's one host."""
    number = next_launch_number(run)
    folder = host_folder(run.launch(number), 0)
    folder.mkdir(parents=True)
    write_launch(run, number, Launch(command=[], hosts=[HostFacts(name="here")], started_s=0, **facts))
    return folder


def states(folder):
    """By the run's label."""
    sweep = SweepDirectory(folder)
    return {run.label: sweep.state(run) for run in sweep.read().runs} if sweep.manifest.exists() else {}


def statuses(folder):
    return sorted(state.status for state in states(folder).values())


def step_files(folder, pattern="*", launch="*"):
    return sorted(folder.glob(f"runs/{pattern}/launch-{launch}/host-*/steps-rank-0.csv"))


def is_training(folder, pattern="*", launch="*"):
    return any(line_count(path) > 20 for path in step_files(folder, pattern, launch))


def report_of(folder):
    return json.loads((folder / "report.json").read_text())
