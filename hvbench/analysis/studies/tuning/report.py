"""From the trials of one or more tunings to leaderboards and targets."""

from collections import Counter
from dataclasses import dataclass

from hvbench.analysis.studies.grouping import grouped
from hvbench.analysis.studies.tuning.leaderboard import Leaderboard, leaderboard
from hvbench.analysis.studies.tuning.targets import FoundTarget, found_targets
from hvbench.analysis.studies.tuning.trials import Outcome, Trial


@dataclass(frozen=True)
class TuningReport:
    name: str
    commands: list[list[str]]
    leaderboards: list[Leaderboard]
    targets: list[FoundTarget]
    trials: list[Trial]

    @property
    def trials_by_outcome(self) -> Counter[Outcome]:
        return Counter(trial.outcome for trial in self.trials)

    @property
    def training_s(self) -> float:
        return sum(trial.training.training_s for trial in self.trials if trial.training)

    @property
    def status(self) -> str:
        lacks_reruns = any(target.reruns_missing for target in self.targets)
        if lacks_reruns or self.trials_by_outcome[Outcome.UNFINISHED]:
            return "unfinished"
        return "complete"


def analyse_tunings(name: str, commands: list[list[str]], trials: list[Trial]) -> TuningReport:
    """Pool the trials into a leaderboard for each ruleset. Each tuning that sets targets stays apart."""
    by_ruleset = grouped(trials, lambda trial: trial.labels.ruleset)
    setting_targets = by_ruleset.pop("target_setting", [])
    targets = []
    for its_trials in grouped(setting_targets, lambda trial: trial.tuning).values():
        targets += found_targets(its_trials)
    leaderboards = [leaderboard(ruleset, its_trials) for ruleset, its_trials in by_ruleset.items()]
    return TuningReport(name, commands, leaderboards, targets, trials)
