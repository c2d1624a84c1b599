"""One run of hvbench or of DDP to its target, on a capped link, and what is read from its records."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.programs import Peer, Workload, run_to_end
from hvbench import units
from hvbench.config.load import load_config
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from hvbench.rundir.training_time import counted_evaluations, first_to_meet_target, training_s

_PROGRESS = r"(validation|test) at step .*"


@dataclass(frozen=True)
class Arrival:
    has_reached: bool
    steps: int
    """Until the target, or all that the schedule has."""
    training_s: float
    """The time in those steps, without the first few, in which each framework traces and compiles."""

    def __str__(self) -> str:
        text = f"{units.duration(self.training_s)}, {self.steps} steps"
        return text if self.has_reached else f"not reached in {text}"


def arrival_of(run: Path, workload: Workload) -> Arrival:
    """By the clock and the rule that `hvbench tune` goes by, whichever framework trained."""
    target = load_config(workload.preset, workload.settings).target
    records = read_run(run)
    first = first_to_meet_target(counted_evaluations(records, target, "validation"), target, target.validation)
    steps = int(records[tables.STEPS]["step"].max()) + 1 if first is None else int(first["step"])
    seconds = training_s(records, steps) - training_s(records, tables.MAX_WARMUP_STEPS)
    return Arrival(first is not None, steps, seconds)


def train_ddp(run: Path, workload: Workload, peer: Peer, link_mbit: int) -> Arrival:
    run_to_end(workload.validated_peer(run, peer, link_mbit), run.with_suffix(".log"), _PROGRESS)
    return arrival_of(run, workload)


def train_hvbench(run: Path, workload: Workload, link_mbit: int) -> Arrival:
    run_to_end(workload.hvbench(run, {}, link_mbit, flags=()), run.with_suffix(".log"), _PROGRESS)
    return arrival_of(run, workload)


def final_bleu(at_target: Path, run: Path, workload: Workload) -> float:
    """Resumes a copy of the run until its schedule ends, on one host: the weights do not depend on the link."""
    shutil.copytree(at_target, run, symlinks=True)
    steps = load_config(workload.preset, workload.settings).steps
    settings = {"target.stop": False, "eval.every_steps": steps, "eval.bleu": "final"}
    run_to_end(workload.hvbench(run, settings, flags=("--resume",)), run.with_suffix(".log"), _PROGRESS)
    scores = read_run(run)[tables.EVALUATIONS]
    bleu = scores.loc[(scores["split"] == "test") & (scores["step"] == steps), "bleu"].max()
    if math.isnan(bleu):
        raise SystemExit(f"{run} has no BLEU on a test split at step {steps}.")
    return float(bleu)
