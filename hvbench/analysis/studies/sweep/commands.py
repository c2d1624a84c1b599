"""The batch, work and scaling of the points that run a user's command. Only their records tell these."""

import dataclasses
import math
from collections.abc import Callable

from hvbench.analysis.measures.uncertainty import Estimate
from hvbench.analysis.studies.grouping import grouped
from hvbench.analysis.studies.sweep.axes import OPTIONAL_AXES, axes_of, key_of, without
from hvbench.analysis.studies.sweep.report import Sweep
from hvbench.analysis.studies.sweep.runs import CountedRun, SweepRun, are_alike, counted_runs
from hvbench.rundir.sweep import Point, PointCommand

# Runs that were stopped by the clock have any number of steps, so their time is given for this many.
_NOMINAL_STEPS = 1000


def with_commands_settled(sweep: Sweep) -> Sweep:
    """The sweep, in which the points of commands say what those of workloads say from the start."""
    of_commands = [point for point in sweep.manifest.points if point.command]
    if not of_commands:
        return sweep
    settled = {point.id: point for point in sweep.manifest.points}
    for relatives in grouped(of_commands, lambda point: key_of(without(axes_of(point), OPTIONAL_AXES))).values():
        ids = {point.id for point in relatives}
        runs = [run for run in counted_runs(sweep.runs) if run.planned.point.id in ids]
        if runs:
            settled |= {point.id: point for point in _settled(relatives, runs)}
    return dataclasses.replace(
        sweep,
        manifest=sweep.manifest.with_changes(points=list(settled.values())),
        runs=[_of_point(run, settled[run.planned.point.id]) for run in sweep.runs],
    )


def _settled(points: list[Point], runs: list[CountedRun]) -> list[Point]:
    """Settle points that differ only in their ranks and links, by the run of the fewest ranks."""
    first = min(runs, key=_ranks_of)
    command = points[0].command
    assert command
    counts_examples = all(run.summary.examples_per_step for run in runs)
    scaling = _scaling(command, runs) if counts_examples else command.scaling
    divides_batch = scaling == "strong"

    steps = command.steps_on(_ranks_of(first)) or (_NOMINAL_STEPS if command.duration_s else first.summary.steps)
    batch = command.batch or 0
    work_per_step = 1.0 if divides_batch else float(_ranks_of(first))
    if counts_examples:
        work_per_step = _examples_of(first)
        batch = round(work_per_step if divides_batch else work_per_step / _ranks_of(first))

    settled = []
    for point in points:
        growth = point.ranks / _ranks_of(first) if scaling == "weak" else 1
        facts = {
            "scaling": scaling,
            "batch": batch,
            "work": round(steps * work_per_step * growth),
            "unit": "examples" if counts_examples else "batches",
        }
        settled.append(point.model_copy(update=facts))
    return settled


def _scaling(command: PointCommand, runs: list[CountedRun]) -> str:
    """How the program shared its work, whatever the plan says. Where the runs fit the plan too, the plan holds."""
    keeps_batch = _is_constant(runs, lambda run: _examples_of(run) / _ranks_of(run))
    if (command.scaling == "strong" or not keeps_batch) and _divides_batch(runs):
        return "strong"
    if not keeps_batch:
        return "other"
    if command.steps or command.duration_s:
        return "strong_steps" if command.scaling == "strong_steps" else "weak"
    # A program that goes through its data a fixed number of times takes fewer steps on more ranks.
    keeps_steps = _is_constant(runs, lambda run: run.summary.steps)
    divides_steps = _is_constant(runs, lambda run: run.summary.steps * _ranks_of(run))
    return "strong_steps" if divides_steps and not keeps_steps else "weak"


def _divides_batch(runs: list[CountedRun]) -> bool:
    """Whether all runs had one batch among their ranks, of which a rank's share may be rounded."""
    whole = _examples_of(min(runs, key=_ranks_of))
    for run in runs:
        share = whole / _ranks_of(run)
        own = _examples_of(run) / _ranks_of(run)
        if not are_alike(own, share) and own not in (math.floor(share), math.ceil(share)):
            return False
    return True


def _is_constant(runs: list[CountedRun], figure_of: Callable[[CountedRun], float]) -> bool:
    figures = [figure_of(run) for run in runs]
    return are_alike(min(figures), max(figures))


def _ranks_of(run: CountedRun) -> int:
    return run.planned.point.ranks


def _examples_of(run: CountedRun) -> float:
    return run.summary.examples_per_step or math.nan


def _of_point(run: SweepRun, point: Point) -> SweepRun:
    """The run as one of the settled point, with its speed in that point's unit."""
    run = dataclasses.replace(run, planned=dataclasses.replace(run.planned, point=point))
    if not isinstance(run, CountedRun) or point.unit != "batches":
        return run
    batches_per_step = 1 if point.scaling == "strong" else point.ranks
    steps_per_s = run.summary.steps_per_s
    speed = Estimate(steps_per_s.mean * batches_per_step, steps_per_s.error * batches_per_step, steps_per_s.independent)
    return dataclasses.replace(run, summary=dataclasses.replace(run.summary, speed=speed))
