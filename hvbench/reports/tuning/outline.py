"""A tuning's report as plain text."""

import math
import shlex
from typing import Any

from hvbench import units
from hvbench.analysis.findings import Findings
from hvbench.reports.outline import Outline, Table
from hvbench.reports.sweep.wording import listed

RULESET_LABELS = {"external": "external tuning", "self": "self-tuning"}
_COARSE_SHARE = 0.25
Board = dict[str, Any]


def tuning_outline(findings: Findings) -> Outline:
    tuning, boards, trials = findings["tuning"], findings["leaderboards"], findings["trials"]
    algorithms, workloads = ({trial[key] for trial in trials} for key in ("algorithm", "workload"))
    answers = [_answer(board, workload) for board in boards for workload in board["workloads"]]
    answers += map(_target_answer, findings["targets"])
    tables = [*map(_leaderboard, boards), *(_details(board, own) for board in boards for own in board["workloads"])]
    commands = Table("Commands", ["Run as"], [[shlex.join(words)] for words in tuning["commands"]])
    outcomes = tuning["trials_by_outcome"]
    return Outline(
        title=tuning["name"],
        status=tuning["status"],
        subtitle=f"a tuning of {units.counted(len(algorithms), 'algorithm')} on {listed(sorted(workloads))}",
        notices=_notices(findings),
        figures=[
            ("Trials", f"{len(trials):,}"),
            *((outcome.capitalize(), f"{count:,}") for outcome, count in sorted(outcomes.items(), reverse=True)),
            ("Training time", units.duration(tuning["training_s"])),
        ],
        verdict=_main_verdict(findings),
        lesser_causes=[". ".join(_verdict(board)) for board in boards[1:]],
        answers=[answer | {"id": f"answer-{number}"} for number, answer in enumerate(answers, 1)],
        monitoring="",
        tables=[table for table in (*tables, _failures(trials), *map(_reruns, findings["targets"])) if table.rows],
        appendix=[_trials(trials), commands],
    )


def _notices(findings: Findings) -> list[str]:
    outcomes, notices = findings["tuning"]["trials_by_outcome"], []
    if count := outcomes.get("unfinished"):
        notices.append(f"Provisional: {units.counted(count, 'trial')} to go. `hvbench tune DIRECTORY` continues.")
    if count := outcomes.get("failed"):
        notices.append(
            f"{units.counted(count, 'trial')} failed, hung or could not run, and each counts as a miss. "
            "`hvbench tune DIRECTORY --retry` tries again."
        )
    for found in (found for found in findings["targets"] if found["reruns_missing"]):
        lack = f"{found['workload']} lacks {units.counted(found['reruns_missing'], 'rerun')}"
        notices.append(f"Provisional: {lack}. `hvbench tune DIRECTORY --retry` continues.")
    for board in findings["leaderboards"]:
        for workload in board["workloads"]:
            name, results = workload["name"], _results(board, workload)
            if absent := [algorithm for algorithm, own in results.items() if not own["trials"]]:
                notices.append(f"Not run on {name}, which counts as a miss: {listed(absent)}.")
            if len({own["trials"] for own in results.values()} - {0}) > 1:
                notices.append(f"On {name} the algorithms had unequal numbers of trials.")
            if len(workload["hardware"]) > 1:
                notices.append(f"The trials of {name} ran on different hardware: {'; '.join(workload['hardware'])}.")
            best_s = min((own["time_s"] for own in results.values() if own["time_s"]), default=math.inf)
            if (period_s := workload["eval_period_s"] or 0) > _COARSE_SHARE * best_s:
                notices.append(
                    f"{name} was evaluated every {units.duration(period_s)}, which is coarse for a time of "
                    f"{units.duration(best_s)}. Lower target.eval_period_s."
                )
    return notices


def _results(board: Board, workload: dict[str, Any]) -> dict[str, Any]:
    """The fastest first."""
    results = {row["algorithm"]: row["workloads"][workload["name"]] for row in board["algorithms"]}
    return dict(sorted(results.items(), key=lambda item: item[1]["time_s"] or math.inf))


def _has_one_study(board: Board) -> bool:
    return any(len(own["studies_s"]) == 1 for row in board["algorithms"] for own in row["workloads"].values())


def _main_verdict(findings: Findings) -> tuple[str, str]:
    if set(findings["tuning"]["trials_by_outcome"]) == {"failed"}:
        return "Every trial failed", "The table of failures has the causes. Mend those, and add --retry."
    boards = findings["leaderboards"]
    return _verdict(boards[0]) if boards else _targets_verdict(findings["targets"])


def _verdict(board: Board) -> tuple[str, str]:
    first, *others = board["algorithms"]
    if not first["score"]:
        return (
            "No algorithm reached a target in most of its studies",
            "Ease the target, or raise the budget or --trials.",
        )
    headline = f"{first['algorithm']} leads under {RULESET_LABELS[board['ruleset']]}, with {first['score']:.3f}"
    if not others:
        return headline, "A score is relative to the others in the pool, and there are none."
    if _has_one_study(board):
        return headline, "With one study the spread is unknown, so the order may be chance. Raise --studies."
    if close := [row["algorithm"] for row in others if row["score_high"] >= first["score_low"]]:
        return headline, f"The lead over {listed(close)} is within the spread of the studies."
    return headline, "Its slowest studies score higher than the fastest of any other."


def _time(time_s: float | None) -> str:
    return "miss" if time_s is None else units.duration(time_s)


def _with_spread(result: dict[str, Any]) -> str:
    if not result["studies_s"]:
        return "not run"
    varies = len(result["studies_s"]) > 1 and result["fastest_s"] is not None
    return _time(result["time_s"]) + f" ({_time(result['fastest_s'])} to {_time(result['slowest_s'])})" * varies


def _race(workload: dict[str, Any]) -> str:
    if workload["validation"] is None:
        return workload["name"]
    return f"{workload['name']} to {workload['metric'].replace('_', '-')} {workload['validation']:g}"


def _answer(board: Board, workload: dict[str, Any]) -> dict[str, str]:
    (name, first), *others = _results(board, workload).items()
    question = f"What trains {_race(workload)} soonest under {RULESET_LABELS[board['ruleset']]}?"
    if first["time_s"] is None:
        return {"question": question, "answer": "None did in most of its studies.", "detail": ""}
    close = [other for other, own in others if (own["fastest_s"] or math.inf) <= (first["slowest_s"] or math.inf)]
    fewest = min((own["steps"] or math.inf, other) for other, own in [(name, first), *others])
    parts = [
        f"Its median trial had {_point(first['hyperparameters'])}." if first["hyperparameters"] else "",
        f"Not clearly sooner than {listed(close)}." if close and not _has_one_study(board) else "",
        f"{fewest[1]} needs fewer steps, {fewest[0]:,.0f} against {first['steps']:,.0f}."
        * (fewest[0] < first["steps"]),
    ]
    answer = f"{name}, in {_with_spread(first)}."
    return {"question": question, "answer": answer, "detail": " ".join(filter(None, parts))}


def _point(hyperparameters: dict[str, Any] | None) -> str:
    pairs = (hyperparameters or {}).items()
    return ", ".join(f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}" for name, value in pairs)


def _leaderboard(board: Board) -> Table:
    rows = [
        [
            str(row["rank"]),
            row["algorithm"],
            f"{row['score']:.3f}"
            + f" ({row['score_low']:.2f} to {row['score_high']:.2f})" * (not _has_one_study(board)),
            *map(_with_spread, row["workloads"].values()),
        ]
        for row in board["algorithms"]
    ]
    note = (
        "A time is the median over the studies of each one's fastest trial, without evaluation and saving. In "
        "brackets: the fastest and the slowest study, and the scores that they would give. A score of 1 is the "
        "fastest on every workload; a miss, or four times the fastest time, adds nothing."
    )
    header = ["Rank", "Algorithm", "Score", *(workload["name"] for workload in board["workloads"])]
    return Table(f"Leaderboard: {RULESET_LABELS[board['ruleset']]}", header, rows, note, is_main=True)


def _details(board: Board, workload: dict[str, Any]) -> Table:
    rows = [
        [
            name,
            _time(own["time_s"]),
            "miss" if own["ratio"] is None else f"{own['ratio']:.2f}",
            "miss" if own["steps"] is None else f"{own['steps']:,.0f}",
            f"{own['trials_reached']} of {own['trials']}",
            _score(own["best_validation"]),
            _point(own["hyperparameters"]),
        ]
        for name, own in _results(board, workload).items()
        if own["trials"]
    ]
    header = ["Algorithm", "Time", "Ratio", "Steps", "Trials that hit", "Best score", "Hyperparameters"]
    note = (
        f"The last two are of the median study's best trial. Each trial had {units.duration(workload['budget_s'])} on "
        f"{'; '.join(workload['hardware']) or units.NOT_MEASURED}."
    )
    return Table(f"{_race(workload)}, {RULESET_LABELS[board['ruleset']]}", header, rows, note)


def _score(value: float | None) -> str:
    return units.NOT_MEASURED if value is None else f"{value:.5g}"


def _target_answer(found: dict[str, Any]) -> dict[str, str]:
    question = f"What is a fair target for {found['workload']}?"
    best = f"The best trial was {found['algorithm']} with {_point(found['hyperparameters']) or 'its own settings'}."
    if found["validation"] is None:
        return {"question": question, "answer": "Unknown: too few reruns were scored.", "detail": best}
    splits = {split: found[split] for split in ("validation", "test") if found[split] is not None}
    # Rounded to the nearest, a target could lie just beyond the very rerun that set it.
    flags = " ".join(f"--set target.{split}={value!r}" for split, value in splits.items())
    scores = listed([f"{_score(value)} on {split}" for split, value in splits.items()])
    detail = f"{best} It was rerun with {units.counted(len(found['reruns']), 'seed')}. To race: {flags}"
    return {
        "question": question,
        "answer": f"{found['metric'].replace('_', '-').capitalize()} {scores}.",
        "detail": detail,
    }


def _targets_verdict(targets: list[dict[str, Any]]) -> tuple[str, str]:
    count = sum(found["validation"] is not None for found in targets)
    return f"Targets for {units.counted(count, 'workload')}", (
        "The validation target is the reruns' median. The test target is the worst among those that reached it."
    )


def _reruns(found: dict[str, Any]) -> Table:
    rows = [[str(n), _score(own["validation"]), _score(own["test"])] for n, own in enumerate(found["reruns"], 1)]
    return Table(f"Reruns on {found['workload']}", ["Rerun", "Best validation", "Test at that step"], rows)


def _place(trial: dict[str, Any]) -> list[str]:
    number = f"rerun {trial['rerun']}" if trial["rerun"] else f"{trial['study']}.{trial['trial']}"
    return [trial["workload"], trial["algorithm"], number]


def _failures(trials: list[dict[str, Any]]) -> Table:
    rows = [[*_place(trial), trial["cause"] or ""] for trial in trials if trial["outcome"] == "failed"]
    return Table("Trials that failed", ["Workload", "Algorithm", "Study.trial", "Cause"], rows, is_main=True)


def _trials(trials: list[dict[str, Any]]) -> Table:
    rows = [
        [*_place(own), own["outcome"], units.duration(own["time_s"]), _score(own["best_validation"]), own["path"] or ""]
        for own in trials
    ]
    header = ["Workload", "Algorithm", "Study.trial", "Outcome", "Time", "Best score", "Directory"]
    note = "trials.csv has their hyperparameters. `hvbench report` on a trial's directory tells all about it."
    return Table("Trials", header, rows, note)
