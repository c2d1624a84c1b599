"""Reading the trials of a tuning, one at a time."""

from hvbench.analysis.studies.tuning.trials import Outcome, Trial, labels_of, outcome_of, training_of
from hvbench.errors import UserError, explain
from hvbench.rundir import tables
from hvbench.rundir.reader import read_run
from hvbench.rundir.sweep import ENDED, PlannedRun, SweepDirectory
from hvbench.terminal import Progress


def read_trials(tuning: SweepDirectory) -> list[Trial]:
    planned_runs = sorted(tuning.read().runs, key=_table_order)
    trials = []
    with Progress("Reading trial", len(planned_runs)) as progress:
        for number, planned in enumerate(planned_runs):
            progress.update(number)
            trials.append(_read_trial(tuning, planned))
    return trials


def _table_order(planned: PlannedRun) -> tuple[str, str, int, int, int]:
    labels = labels_of(planned.point)
    return planned.point.workload_name, labels.algorithm, labels.rerun or 0, labels.study, labels.trial


def _read_trial(tuning: SweepDirectory, planned: PlannedRun) -> Trial:
    """Read one trial. If it is damaged it counts as failed, and does not cost the others their report."""
    point = planned.point
    path = None
    try:
        state = tuning.state(planned)
        if state.attempt:
            path = tuning.run_directory(planned, state.attempt).path
        if state.status not in ENDED:
            return Trial(point, tuning.path, Outcome.UNFINISHED, path=path)
        if path is None or (state.status != "complete" and not any(path.glob("launch-*"))):
            return Trial(point, tuning.path, Outcome.FAILED, cause=state.cause)
        run = read_run(path, only=(tables.STEPS, tables.EVALUATIONS))
    except (UserError, OSError) as error:
        return Trial(point, tuning.path, Outcome.FAILED, cause=explain(error), path=path)
    if run.config is None:
        cause = "This version of hvbench cannot read its config."
        return Trial(point, tuning.path, Outcome.FAILED, cause=cause, path=path)
    training = training_of(run, run.config)
    return Trial(point, tuning.path, outcome_of(training, state), cause=state.cause, path=path, training=training)
