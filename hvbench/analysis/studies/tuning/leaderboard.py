"""Ranking the algorithms of one ruleset by their times to target. A miss is an infinite time."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hvbench.analysis.studies.grouping import grouped
from hvbench.analysis.studies.tuning.scores import benchmark_score, ratio_to_fastest
from hvbench.analysis.studies.tuning.trials import Condition, CurvePoint, Outcome, Trial, TrialHardware
from hvbench.config.target import TargetConfig
from hvbench.rundir.sweep import Ruleset

# When equal scores are ordered by the sum of their ratios, a miss counts as this ratio.
_RATIO_OF_A_MISS = 1e9


@dataclass(eq=False)
class NotComparable(Exception):
    """Two trials of one workload ran under different conditions."""

    workload: str
    condition: Condition | str
    first_path: Path | None
    first_value: object
    second_path: Path | None
    second_value: object


@dataclass(frozen=True)
class Entrant:
    """An algorithm on a leaderboard. One that met the same workload in two tunings enters once for each."""

    algorithm: str
    tuning: Path | None = None
    """What tells this entry's tuning from the others, if the algorithm entered several times."""


@dataclass(frozen=True)
class Race:
    """A workload, and what its trials had in common."""

    name: str
    target: TargetConfig | None
    """Absent if no trial of the workload left a run."""
    hardware: list[TrialHardware]


@dataclass(frozen=True)
class RaceResult:
    """How one entrant did on one workload."""

    time_s: float
    """The median of `studies_s`."""
    fastest_s: float
    slowest_s: float
    steps: float
    studies_s: list[float]
    """The time of each study's fastest trial."""
    trials: int
    trials_reached: int
    median_trial: Trial | None
    """The fastest trial of the median study."""

    @property
    def curve(self) -> list[CurvePoint]:
        """The validation scores of `median_trial` over its training time."""
        if self.median_trial is None or self.median_trial.training is None:
            return []
        return self.median_trial.training.curve


@dataclass(frozen=True)
class Standing:
    entrant: Entrant
    score: float
    score_low: float
    """The score that the entrant's slowest studies would give, against the others' medians."""
    score_high: float
    results: dict[str, RaceResult]
    ratios: dict[str, float]
    """By workload, the entrant's time over the best of any."""


@dataclass(frozen=True)
class Leaderboard:
    ruleset: Ruleset
    races: list[Race]
    standings: list[Standing]
    """The best comes first."""

    def rank_of(self, standing: Standing) -> int:
        """An entrant's place, from 1. Equal scores share a place."""
        return 1 + sum(other.score > standing.score for other in self.standings)

    def by_time(self, race: Race) -> list[Standing]:
        """The standings, with the fastest on this workload first."""
        return sorted(self.standings, key=lambda standing: standing.results[race.name].time_s)

    @property
    def lacks_spread(self) -> bool:
        """Whether any result rests on a single study, whose spread is unknown."""
        return any(len(result.studies_s) == 1 for standing in self.standings for result in standing.results.values())


def leaderboard(ruleset: Ruleset, trials: list[Trial]) -> Leaderboard:
    """Rank the algorithms of these trials, or raise `NotComparable`."""
    by_workload = grouped(trials, lambda trial: trial.point.workload_name)
    races = [_race(name, its_trials) for name, its_trials in by_workload.items()]
    results = {}
    for entrant, its_trials in _entrants(trials).items():
        run_on = grouped(its_trials, lambda trial: trial.point.workload_name)
        results[entrant] = {race.name: _result(run_on.get(race.name, [])) for race in races}
    standings = [_standing(entrant, results) for entrant in results]
    return Leaderboard(ruleset, races, sorted(standings, key=_best_first))


def _entrants(trials: list[Trial]) -> dict[Entrant, list[Trial]]:
    entrants = {}
    for algorithm, its_trials in grouped(trials, lambda trial: trial.labels.algorithm).items():
        workloads = {trial.point.workload_name for trial in its_trials}
        meetings = {(trial.tuning, trial.point.workload_name) for trial in its_trials}
        if len(meetings) == len(workloads):
            entrants[Entrant(algorithm)] = its_trials
            continue
        by_tuning = grouped(its_trials, lambda trial: trial.tuning)
        shared_folder = _shared_folder(list(by_tuning))
        for tuning, part in by_tuning.items():
            entrants[Entrant(algorithm, tuning.relative_to(shared_folder))] = part
    return entrants


def _shared_folder(paths: list[Path]) -> Path:
    """The deepest folder that holds all of these paths, which are all absolute or all relative."""
    candidates = [paths[0], *paths[0].parents]
    shared = [folder for folder in candidates if all(path.is_relative_to(folder) for path in paths)]
    return shared[0]


def _race(name: str, trials: list[Trial]) -> Race:
    _require_comparable(name, trials)
    trainings = [trial.training for trial in trials if trial.training]
    hardware = dict.fromkeys(training.hardware for training in trainings)
    return Race(name, trainings[0].target if trainings else None, list(hardware))


def _require_comparable(workload: str, trials: list[Trial]) -> None:
    """Each condition must be the same in all trials that recorded it."""
    first_seen: dict[Condition | str, tuple[Path | None, object]] = {}
    for trial in trials:
        if trial.training is None:
            continue
        for condition, value in trial.training.conditions.items():
            first_path, first_value = first_seen.setdefault(condition, (trial.path, value))
            if value != first_value:
                raise NotComparable(workload, condition, first_path, first_value, trial.path, value)


def _result(trials: list[Trial]) -> RaceResult:
    ended = [trial for trial in trials if trial.outcome != Outcome.UNFINISHED]
    studies = grouped(ended, lambda trial: trial.labels.study)
    winners = [min(study, key=_fastest_first) for study in studies.values()]
    studies_s = [trial.time_s for trial in winners]
    median_trial = None
    if winners:
        median_trial = sorted(winners, key=_fastest_first)[(len(winners) - 1) // 2]
    return RaceResult(
        time_s=_median_or_miss(studies_s),
        fastest_s=min(studies_s, default=math.inf),
        slowest_s=max(studies_s, default=math.inf),
        steps=_median_or_miss([_steps_to_target(trial) for trial in winners]),
        studies_s=studies_s,
        trials=len(trials),
        trials_reached=sum(trial.outcome == Outcome.REACHED for trial in trials),
        median_trial=median_trial,
    )


def _fastest_first(trial: Trial) -> tuple[float, float]:
    """A key that orders trials by their time, and those that missed by how close they came."""
    return trial.time_s, -trial.merit


def _steps_to_target(trial: Trial) -> float:
    if trial.training and trial.training.step:
        return trial.training.step
    return math.inf


def _median_or_miss(values: list[float]) -> float:
    return statistics.median(values) if values else math.inf


def _standing(entrant: Entrant, results: dict[Entrant, dict[str, RaceResult]]) -> Standing:
    rivals = [its_results for rival, its_results in results.items() if rival != entrant]

    def ratios_with(time_of: Callable[[RaceResult], float]) -> dict[str, float]:
        """The entrant's ratios if its times were these, and the rivals' their medians."""
        ratios = {}
        for workload, result in results[entrant].items():
            ratios[workload] = ratio_to_fastest(time_of(result), [rival[workload].time_s for rival in rivals])
        return ratios

    ratios = ratios_with(lambda result: result.time_s)
    return Standing(
        entrant=entrant,
        score=benchmark_score(ratios.values()),
        score_low=benchmark_score(ratios_with(lambda result: result.slowest_s).values()),
        score_high=benchmark_score(ratios_with(lambda result: result.fastest_s).values()),
        results=results[entrant],
        ratios=ratios,
    )


def _best_first(standing: Standing) -> tuple[float, float]:
    """A key that orders standings by their score, and equal scores by their ratios."""
    return -standing.score, sum(min(_RATIO_OF_A_MISS, ratio) for ratio in standing.ratios.values())
