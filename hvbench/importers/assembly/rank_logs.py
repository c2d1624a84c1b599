"""Logs without dates that the ranks of one job each wrote to a file of their own, as that job's one history."""

import math
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from hvbench import units
from hvbench.importers.capture import INPUT_BY_RANK, Capture, History, Record
from hvbench.importers.options import MAX_RANKS

# As in rank3.log, horovodrun's rank.03/stdout and torchrun's attempt_0/3/stdout.log.
_RANK_IN_PATH = re.compile(r"(?:rank[-_.= ]?|attempt_\d+/)(\d{1,5})(?!\d)", re.IGNORECASE)
# The exchange keeps ranks in step. Where only their likeness shows them to be ranks, it must be close.
_NAMED_PACE_SHARE = 0.25
_SAME_PACE_SHARE = 0.05
_SAME_LOSS_SHARE = 0.2
# What is left of a loss near 0 differs between ranks by any factor.
_SAME_LOSS = 0.05


def with_ranks_joined(captures: list[Capture]) -> list[Capture]:
    """The captures, of which one stands for all ranks of its job and has the others as `beside`."""
    logs = [capture for capture in captures if capture.may_be_of_one_rank]
    _read_ranks_from_paths(logs)
    jobs: list[list[Capture]] = []
    for log in logs:
        job = _job_of(log, jobs)
        if job is None:
            jobs.append([log])
        else:
            job.append(log)
    size_is_known = any(capture.ranks for capture in captures)
    for job in jobs:
        if len(job) > 1:
            _join(job, size_is_known)
    followers = {log for job in jobs for log in job[1:]}
    return [capture for capture in captures if capture not in followers]


def _read_ranks_from_paths(logs: list[Capture]) -> None:
    """Without a rank 0, the numbers may be something else, such as the ranks of two low-rank adapters."""
    ranks = {log: int(found[-1]) for log in logs if (found := _RANK_IN_PATH.findall(Path(log.path).as_posix()))}
    if 0 in ranks.values():
        for log, rank in ranks.items():
            log.rank = rank


def _job_of(log: Capture, jobs: list[list[Capture]]) -> list[Capture] | None:
    """The job that the log fits. Of several, the one whose files are named alike, and then the nearest in pace."""
    fitting = [job for job in jobs if job[0].kind == log.kind and _fits(log, job)]

    def distance(job: list[Capture]) -> tuple[bool, float]:
        return _without_rank(job[0].path) != _without_rank(log.path), _pace_gap(log.history, job[0].history)

    return min(fitting, key=distance, default=None)


def _without_rank(path: str) -> str:
    return _RANK_IN_PATH.sub(lambda match: match[0].rstrip("0123456789"), path)


def _fits(log: Capture, job: list[Capture]) -> bool:
    history = log.history
    other = job[0].history
    if history.in_epochs != other.in_epochs or history.steps[0]["step"] != other.steps[0]["step"]:
        return False
    # A rank that died, or whose output was buffered, has fewer rows, and its last may be of a part of an epoch.
    pairs = list(zip(history.steps, other.steps, strict=False))
    if any(row["step"] != other_row["step"] for row, other_row in pairs[:-1]):
        return False
    if _are_distinct([log.rank, *(member.rank for member in job)]):
        return _pace_gap(history, other) <= _NAMED_PACE_SHARE
    return (
        len(history.steps) == len(other.steps)
        and _pace_gap(history, other) <= _SAME_PACE_SHARE
        and _end_alike(history.steps, other.steps, "global_loss")
        and _end_alike(history.evaluations, other.evaluations, "loss")
    )


def _are_distinct(ranks: list[int | None]) -> bool:
    return None not in ranks and len(set(ranks)) == len(ranks)


def _pace_gap(one: History, other: History) -> float:
    """The share by which one took less time than the other for the rows that both have."""
    pairs = list(zip(one.steps, other.steps, strict=False))
    timed = [pair for pair in pairs if all(row.get("step_s") for row in pair)]
    if timed:
        times_s = [sum(row["step_s"] for row in rows) for rows in zip(*timed, strict=True)]
    else:
        times_s = [row["time_s"] for row in pairs[-1]]
    return 1 - min(times_s) / max(times_s) if max(times_s) > 0 else 0.0


def _end_alike(rows: list[Record], other_rows: list[Record], column: str) -> bool:
    """Whether a loss is about the same in the later half of both. One that a file lacks says nothing."""
    halves = [[row[column] for row in part[len(part) // 2 :] if column in row] for part in (rows, other_rows)]
    if not all(halves):
        return True
    loss, other_loss = (sum(half) / len(half) for half in halves)
    if not (math.isfinite(loss) or math.isfinite(other_loss)):
        return True
    return math.isclose(loss, other_loss, rel_tol=_SAME_LOSS_SHARE, abs_tol=_SAME_LOSS)


def _join(job: list[Capture], size_is_known: bool) -> None:
    """Moves all that the job's logs say of its steps and its end into the first."""
    first, *others = job
    ranks = [log.rank for log in job]
    are_numbered = _are_distinct(ranks)
    if are_numbered and not size_is_known and set(ranks) == set(range(len(job))) and len(job) <= MAX_RANKS:
        first.ranks = len(job)
    first.notes.append(_note(job, are_numbered))
    first.history = _joined_history(job, are_numbered)
    endings = [log.ending for log in job if log.ending]
    # When one rank fails, the launcher stops the others.
    first.ending = min(endings, key=lambda ending: ending.status != "failed", default=None)
    first.beside = others
    for log in others:
        log.history = History()
        log.ending = None
        log.notes = [note for note in log.notes if note not in first.notes]


def _joined_history(job: list[Capture], are_numbered: bool) -> History:
    """The longest log's rows, with the mean of the ranks' losses and scores, and the longest wait for data."""
    history = max((log.history for log in job), key=lambda history: history.steps[-1]["step"])
    steps: dict[int, dict[Capture, Record]] = defaultdict(dict)
    scores: dict[int, list[Record]] = defaultdict(list)
    for log in job:
        for row in log.history.steps:
            steps[row["step"]][log] = row
        for row in log.history.evaluations:
            scores[row["step"]].append(row)
    for row in history.steps:
        of_ranks = steps[row["step"]]
        row |= _means(list(of_ranks.values()), "global_loss")
        waits_s = {log: logged["input_s"] for log, logged in of_ranks.items() if "input_s" in logged}
        if waits_s and "step_s" in row:
            row["input_s"] = min(max(waits_s.values()), row["step_s"])
            if are_numbered:
                row[INPUT_BY_RANK] = {log.rank: min(wait_s, row["step_s"]) for log, wait_s in waits_s.items()}
    history.evaluations = [rows[0] | _means(rows, "loss", "accuracy") for _, rows in sorted(scores.items())]
    return history


def _means(rows: list[Record], *columns: str) -> Record:
    found = {column: [row[column] for row in rows if column in row] for column in columns}
    return {column: sum(values) / len(values) for column, values in found.items() if values}


def _note(job: list[Capture], are_numbered: bool) -> str:
    others = units.listed(log.path for log in job[1:])
    if are_numbered:
        return f"It and {others} are the logs of one job's ranks. The loss is their mean."
    note = (
        f"It and {others} have the same steps at the same pace, and are taken to be of one job's ranks or hosts. "
        "If they are separate jobs, import one. The loss is their mean."
    )
    waits_s = {
        log.path: fmean(logged_s)
        for log in job
        if (logged_s := [row["input_s"] for row in log.history.steps if "input_s" in row])
    }
    if waits_s:
        longest = max(waits_s, key=lambda path: waits_s[path])
        note += f" The wait for data is their longest, mostly that of {longest}."
    return note
