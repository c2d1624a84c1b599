"""Answers about where the time went."""

from hvbench import units
from hvbench.analysis.learning.reasons import LearningVerdict
from hvbench.analysis.report import RunReport
from hvbench.reports.answers.reply import NO_STEPS, Reply, Subject, joined, listed_durations
from hvbench.reports.labels import ACCOUNT_LABELS, PHASE_LABELS
from hvbench.rundir import tables

_LISTED_SLOWDOWNS = 3
_COSTLY_EVALUATION_SHARE = 0.25


def duration(subject: Subject) -> Reply | None:
    """The wall time, and its parts."""
    facts = subject.facts
    run = facts.run
    if run.wall_s is None:
        return None
    answer = units.duration(run.wall_s)
    timed = subject.measured.timed
    if timed.is_by_rank and not subject.shares_clock:  # Those files may hold any few of the job's steps.
        answer += f" for {units.counted(subject.measured.run[tables.STEPS]['step'].nunique(), 'step')}"
    elif run.steps:
        answer += f" for {units.counted(run.steps, run.step_unit)}"
    answer += " so far." if run.status == "running" else "."
    if not subject.shares_clock:
        return Reply(answer, "That is the time that the files cover." if subject.is_imported else "")

    parts = listed_durations(facts.time_account.parts(), ACCOUNT_LABELS).capitalize()
    launches = ""
    if len(facts.launches) > 1:
        launches = f"That is over {len(facts.launches)} launches, without the time between them."
    return Reply(answer, joined(f"{parts}.", _validate_less_often(subject, run.wall_s), launches, _time_left(facts)))


def _validate_less_often(subject: Subject, wall_s: float) -> str:
    """Advice for a run that validated several times, and spent much of its time on that."""
    every_steps = subject.measured.run.last.stored_count("eval.every_steps")
    validated_step = subject.facts.learning.validation.step or 0
    evaluation_s = subject.facts.time_account.evaluation_s or 0.0
    if every_steps and validated_step > 2 * every_steps and evaluation_s > _COSTLY_EVALUATION_SHARE * wall_s:
        return f"Validating less often would save much of that: --set eval.every_steps={5 * every_steps}."
    return ""


def _time_left(facts: RunReport) -> str:
    run = facts.run
    mean_s = facts.step_time.mean_s
    if not run.planned_steps or not mean_s or run.status not in ("running", "stopped"):
        return ""
    steps_left = run.planned_steps - (run.steps or 0)
    return f"The {units.counted(steps_left, 'step')} left would take about {units.duration(steps_left * mean_s)}."


def step(subject: Subject) -> Reply | None:
    """The mean step, its spread and its phases."""
    step_time = subject.facts.step_time
    run = subject.facts.run
    if step_time.mean_s is None:
        return NO_STEPS if subject.shares_clock else None
    if step_time.stated:
        return Reply(f"{units.duration(step_time.mean_s)}, as stated.")
    detail = f"Over {units.counted(step_time.timed_steps, 'step')}"
    if run.global_batch:
        detail += f" of {run.global_batch:,} {run.global_batch_unit}"
    detail += "; warm-up, evaluation and saving are left out." if subject.shares_clock else "."
    if step_time.median_s is not None:
        detail += f" Median {units.duration(step_time.median_s)}, 95th percentile {units.duration(step_time.p95_s)}."
    if step_time.phases.wait_s is not None:
        detail += f" By phase: {listed_durations(step_time.phases.parts(), PHASE_LABELS)}."
    return Reply(f"{units.duration(step_time.mean_s)} on average.", detail)


def slowdowns(subject: Subject) -> Reply | None:
    """The slow stretches that cost most."""
    found = sorted(subject.verdict.slowdowns, key=lambda slowdown: -slowdown.cost_s)
    if not found:
        return Reply("No.") if subject.facts.verdict.judged_for_slowdowns else None
    how_often = "once" if len(found) == 1 else f"{len(found)} times"
    lost = units.duration(sum(slowdown.cost_s for slowdown in found))
    sentences = [slowdown.summary for slowdown in found[:_LISTED_SLOWDOWNS]]
    if len(found) > _LISTED_SLOWDOWNS:
        sentences.append("The timeline and report.json show the others.")
    return Reply(f"Yes, {how_often}, for a loss of {lost}.", joined(*sentences))


def after_best(subject: Subject) -> Reply | None:
    """The time and energy that went in after the lowest validation loss."""
    after = subject.facts.after_best
    learning = subject.facts.learning
    run = subject.facts.run
    if after.time_s is None or run.synthetic_data or not run.wall_s:
        return None
    if not after.steps:
        return Reply("Nothing: the last step is the best.")
    if learning.best_step == learning.validation.step:
        return None  # Nothing since then was validated, so it may be better still.
    answer = units.duration(after.time_s)
    if after.energy_j is not None:
        answer += f" and {units.energy(after.energy_j)}"
    detail = (
        f"That is {units.counted(after.steps, 'step')} and {after.time_s / run.wall_s:.0%} of the run. "
        f"The lowest validation loss came at step {learning.best_step:,}."
    )
    has_stopped_improving = learning.verdict in (LearningVerdict.CONVERGED, LearningVerdict.OVERFITTING)
    if has_stopped_improving and subject.is_hvbench_training:
        detail += f" Next time, --steps {learning.best_step} is enough."
    return Reply(f"{answer}.", detail)
