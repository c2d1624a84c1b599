"""What a tuning's report says in sentences: its verdict, and an answer for each workload."""

import math

from hvbench import units
from hvbench.analysis.studies.tuning.leaderboard import Leaderboard, Race
from hvbench.analysis.studies.tuning.report import TuningReport
from hvbench.analysis.studies.tuning.targets import FoundTarget
from hvbench.analysis.studies.tuning.trials import Outcome
from hvbench.reports.outline import AnsweredQuestion, Headline
from hvbench.reports.tuning.wording import (
    RULESET_LABELS,
    entrant_name,
    hyperparameters_text,
    metric_name,
    race_title,
    score_text,
    time_with_spread,
)


def main_verdict(report: TuningReport) -> Headline:
    if set(report.trials_by_outcome) == {Outcome.FAILED}:
        return Headline("Every trial failed", "The table of failures has the causes. Mend those, and add --retry.")
    if report.leaderboards:
        return leaderboard_verdict(report.leaderboards[0])
    found = sum(target.validation is not None for target in report.targets)
    return Headline(
        f"Targets for {units.counted(found, 'workload')}",
        "The validation target is the reruns' median. The test target is the worst among those that reached it.",
    )


def leaderboard_verdict(board: Leaderboard) -> Headline:
    """Who leads, and how sure that is."""
    leader, *others = board.standings
    if not leader.score:
        return Headline(
            "No algorithm reached a target in most of its studies", "Ease the target, or raise the budget or --trials."
        )
    title = f"{entrant_name(leader.entrant)} leads under {RULESET_LABELS[board.ruleset]}, with {leader.score:.3f}"
    if not others:
        return Headline(title, "A score is relative to the others in the pool, and there are none.")
    if board.lacks_spread:
        return Headline(title, "With one study the spread is unknown, so the order may be chance. Raise --studies.")
    close = [entrant_name(other.entrant) for other in others if other.score_high >= leader.score_low]
    if close:
        return Headline(title, f"The lead over {units.listed(close)} is within the spread of the studies.")
    return Headline(title, "Its slowest studies score higher than the fastest of any other.")


def race_answer(board: Leaderboard, race: Race) -> AnsweredQuestion:
    question = f"What trains {race_title(race)} soonest under {RULESET_LABELS[board.ruleset]}?"
    results = {entrant_name(standing.entrant): standing.results[race.name] for standing in board.by_time(race)}
    winner, *others = results
    best = results[winner]
    if math.isinf(best.time_s):
        return AnsweredQuestion(question, "None did in most of its studies.")

    details = []
    if best.median_trial and best.median_trial.labels.hyperparameters:
        details.append(f"Its median trial had {hyperparameters_text(best.median_trial.labels.hyperparameters)}.")
    close = [name for name in others if results[name].fastest_s <= best.slowest_s]
    if close and not board.lacks_spread:
        details.append(f"Not clearly sooner than {units.listed(close)}.")
    with_fewest_steps = min(sorted(results), key=lambda name: results[name].steps)
    fewest_steps = results[with_fewest_steps].steps
    if fewest_steps < best.steps:
        details.append(f"{with_fewest_steps} needs fewer steps, {fewest_steps:,.0f} against {best.steps:,.0f}.")
    return AnsweredQuestion(question, f"{winner}, in {time_with_spread(best)}.", " ".join(details))


def target_answer(target: FoundTarget) -> AnsweredQuestion:
    question = f"What is a fair target for {target.workload}?"
    settings = hyperparameters_text(target.hyperparameters) or "its own settings"
    best_trial = f"The best trial was {target.algorithm} with {settings}."
    if target.validation is None:
        return AnsweredQuestion(question, "Unknown: too few reruns were scored.", best_trial)
    by_split = {"validation": target.validation}
    if target.test is not None:
        by_split["test"] = target.test
    scores = ", ".join(f"{score_text(score)} on {split}" for split, score in by_split.items())
    # The flags have every digit: a rounded target could lie just beyond the very rerun that set it.
    flags = " ".join(f"--set target.{split}={score!r}" for split, score in by_split.items())
    return AnsweredQuestion(
        question,
        f"{metric_name(target.metric).capitalize()} {scores}.",
        f"{best_trial} It was rerun with {units.counted(len(target.reruns), 'seed')}. To race: {flags}",
    )
