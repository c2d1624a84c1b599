"""Several files of one tool's steps: a job that was resumed, a second attempt at it, or jobs that ran side by side."""

import itertools
import math
from pathlib import Path

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, History, Record, Span

# The ranks of one job log a step closer together than this, even on hosts whose clocks differ.
_SAME_MOMENT_S = 60
_SAME_LOSS_SHARE = 0.05


def of_last_attempt(captures: list[Capture], notes: list[str]) -> list[Capture]:
    """The captures without those of earlier attempts, and without the steps that a resumed job did again."""
    given_up: list[Capture] = []
    for kind in dict.fromkeys(capture.kind for capture in captures):
        files = [capture for capture in captures if capture.kind == kind and _steps_of(capture.history)]
        kept = _kept(files, notes)
        _require_one_job(kept)
        given_up += [capture for capture in files if capture not in kept]
    return [capture for capture in captures if capture not in given_up]


def _kept(files: list[Capture], notes: list[str]) -> list[Capture]:
    """The files of one format that belong to the last attempt."""
    if all(capture.history.dated for capture in files):
        files = sorted(files, key=lambda capture: capture.history.span or Span(0, 0))
    else:
        files = sorted(files, key=lambda capture: _steps_of(capture.history)[0])
    kept: list[Capture] = []
    for capture in files:
        earlier = [other for other in kept if _takes_over(capture.history, other.history)]
        comparable = [other for other in earlier if _on_same_axis(capture.history, other.history)]
        if comparable:
            first_step = _steps_of(capture.history)[0]
            if first_step <= min(_steps_of(other.history)[0] for other in comparable):
                notes.append(_attempts_note(comparable, capture))
                kept = [other for other in kept if other not in earlier]
            else:
                notes.append(f"{capture.path}: It resumes the job at {capture.history.step_unit} {first_step:,}.")
                for other in earlier:
                    _cut_off(other, capture.history, first_step)
                kept = [other for other in kept if _steps_of(other.history)]
        kept.append(capture)
    return kept


def _steps_of(history: History) -> list[int]:
    """The steps of its training or, in a file of scores alone, of its evaluations."""
    return sorted(row["step"] for row in history.steps or history.evaluations)


def _takes_over(later: History, earlier: History) -> bool:
    """Whether one file goes on after another, and was not written beside it."""
    if len(_steps_of(later)) < 2:
        return False
    if not later.steps and not _on_same_axis(later, earlier):
        return False  # Scores may be computed long after the training.
    if not (later.dated and earlier.dated and later.span and earlier.span):
        return not _repeats_losses(later, earlier)
    if later.span.start_s >= earlier.span.end_s:
        return True
    # The files overlap in time. The later one still follows if it logs the same steps much later.
    earlier_times_s = {row["step"]: row["time_s"] for row in earlier.steps[1:]}
    lags_s = [row["time_s"] - earlier_times_s[row["step"]] for row in later.steps[1:] if row["step"] in earlier_times_s]
    return bool(lags_s) and min(lags_s) > _SAME_MOMENT_S and _logged_columns(later) == _logged_columns(earlier)


def _repeats_losses(one: History, other: History) -> bool:
    """Whether two files have the same training losses for the steps that they share, as an excerpt of a log has."""
    losses = {row["step"]: row.get("global_loss") for row in other.steps}
    shared = [row for row in one.steps if row["step"] in losses]
    return len(shared) > 1 and all(row.get("global_loss") == losses[row["step"]] for row in shared)


def _logged_columns(history: History) -> set[str]:
    return {column for row in history.steps for column in row}


def _on_same_axis(one: History, other: History) -> bool:
    """Whether both count training, or both the scores of the same split, in the same unit."""
    if one.in_epochs != other.in_epochs or bool(one.steps) != bool(other.steps):
        return False
    return bool(one.steps or _splits(one) & _splits(other))


def _splits(history: History) -> set[str]:
    return {row["split"] for row in history.evaluations}


def _cut_off(capture: Capture, resumed: History, first_step: int) -> None:
    """Takes from a file what the resumed job did again, and the crash that it recovered from."""
    history = capture.history
    capture.ending = None
    if history.in_epochs != resumed.in_epochs:
        return
    undone = [row for row in history.steps if row["step"] >= first_step]
    if undone and history.span:
        history.span = Span(history.span.start_s, undone[0]["time_s"])
    history.steps = [row for row in history.steps if row["step"] < first_step]
    history.evaluations = [row for row in history.evaluations if row["step"] <= first_step]


def _attempts_note(earlier: list[Capture], later: Capture) -> str:
    paths = ", ".join(capture.path for capture in earlier)
    order = "started later" if later.history.dated else "was named later"
    note = (
        f"The files hold two jobs, which both start from the beginning: {paths} ({_extent(earlier)}) and "
        f"{later.path} ({_extent([later])}). Only the second counts, because it {order}. "
        "Import the first alone to report on it."
    )
    if later.may_be_of_one_rank and later.rank is None:
        note += " If they are one job's ranks, name them like rank0.log and rank1.log."
    return note


def _extent(captures: list[Capture]) -> str:
    histories = [capture.history for capture in captures]
    length_s = sum(history.span.length_s for history in histories if history.span)
    last_step = max(_steps_of(history)[-1] for history in histories)
    return f"{units.figure(length_s)} s, to {histories[0].step_unit} {last_step:,}"


def _require_one_job(files: list[Capture]) -> None:
    """Refuses two folders with different validation losses for the same steps, whose jobs ran side by side."""
    losses = {file: _validation_losses(file.history.evaluations) for file in files}
    for one, other in itertools.combinations(files, 2):
        if Path(one.path).parent == Path(other.path).parent:
            continue
        differing = [
            step
            for step in losses[one].keys() & losses[other].keys()
            if not math.isclose(losses[one][step], losses[other][step], rel_tol=_SAME_LOSS_SHARE)
        ]
        if len(differing) > 1:
            raise UserError(
                f"{one.path} and {other.path} were written side by side, and have different validation losses at "
                f"{one.history.step_unit} {min(differing):,}. They are two jobs, or two sets of data. "
                "Import one of them."
            )


def _validation_losses(evaluations: list[Record]) -> dict[int, float]:
    return {row["step"]: row["loss"] for row in evaluations if row["split"] == "validation" and "loss" in row}
