"""A tuning as a sweep's definition, with one labelled matrix for each trial."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hvbench.config.load import Settings, documented_keys, load_config, read_settings
from hvbench.config.run import RunConfig
from hvbench.config.sweep import SweepConfig, with_whole_paths
from hvbench.errors import UserError
from hvbench.rundir.sweep import Ruleset, TrialLabels
from hvbench.sweeps.points import MAX_RUNS
from hvbench.tuning.algorithms import Algorithm

_BUDGET_FACTORS: dict[Ruleset, float] = {"external": 1.0, "self": 1.5, "target_setting": 0.75}
# The axes of a sweep that --set may give to every trial.
_AXES = ("partition", "ranks_per_host", "batch")
_KEYS_THAT_THE_TUNING_DECIDES = ("repeats", "matrix", "seed", "optimizer.name", "ranks")


@dataclass(frozen=True)
class Tuning:
    """What the user asked `tune` for."""

    algorithms: list[Algorithm]
    workloads: list[str]
    data: list[str]
    """The values of --data: a PATH for all workloads, or WORKLOAD=PATH for one."""
    overrides: Settings
    ruleset: Ruleset
    studies: int
    trials: int
    reruns: int
    ranks: int
    seed: int

    def definition(self) -> Settings:
        """The definition of the sweep that runs every trial once."""
        _require_distinct([algorithm.name for algorithm in self.algorithms])
        _require_distinct([Path(workload).stem for workload in self.workloads])
        if len(self.algorithms) * len(self.workloads) * self.studies * self.trials > MAX_RUNS:
            raise UserError(f"That makes more than {MAX_RUNS:,} trials. Divide the tuning; `score` pools the parts.")

        of_the_sweep: Settings = {}
        axes: Settings = {}
        of_the_runs: Settings = {}
        for key, value in self.overrides.items():
            if key in _KEYS_THAT_THE_TUNING_DECIDES:
                raise UserError(f"--set {key} does not apply to a tuning. See --studies, --seed and --ranks.")
            if key.partition(".")[0] in SweepConfig.model_fields:
                of_the_sweep[key] = value
            elif key in _AXES:
                axes[key] = value
            else:
                of_the_runs[key] = value
        self._require_all_used(of_the_runs)

        matrices = []
        for workload in self.workloads:
            matrices += [matrix | axes for matrix in self._trials_on(workload, of_the_runs)]
        return of_the_sweep | {"repeats": 1, "matrix": matrices}

    def _require_all_used(self, settings: Settings) -> None:
        optimizer_names = {algorithm.rule or "submission" for algorithm in self.algorithms}
        unused = sorted(settings.keys() - _for_rules(settings, optimizer_names).keys())
        if unused:
            raise UserError(f"--set {unused[0]} applies to none of these algorithms.")

    def _trials_on(self, workload: str, overrides: Settings) -> Iterator[Settings]:
        """The matrix of each trial on one workload."""
        given = overrides | self._data_of(workload) | {"mode": "train_eval"}
        config = load_config(workload, _for_rules(given, set()))
        self._require_race(Path(workload).stem, config)
        step_hint = max(1, int(config.fixed_steps * min(1, _BUDGET_FACTORS[self.ruleset])))
        race = self._race_settings(config, step_hint)

        for algorithm in self.algorithms:
            code_digest = algorithm.code_digest
            untuned = _defaults_for(workload, algorithm.rule) | _for_rules(given, {algorithm.rule or "submission"})
            for study, points in enumerate(algorithm.points(self.studies, self.trials, self.seed), 1):
                for trial, point in enumerate(points, 1):
                    tuned = algorithm.settings(point, step_hint, workload, untuned)
                    _require_not_given(algorithm, tuned, given)
                    # The same for every algorithm, so that none has luckier first weights than another.
                    seed = self.seed + (study - 1) * self.trials + (trial - 1)
                    labels = TrialLabels(
                        algorithm=algorithm.name,
                        ruleset=self.ruleset,
                        study=study,
                        trial=trial,
                        hyperparameters=point,
                        code_digest=code_digest,
                        reruns=self.reruns if self.ruleset == "target_setting" else None,
                    )
                    yield self._matrix(workload, untuned | tuned | race | {"seed": seed}, labels)

    def _race_settings(self, config: RunConfig, step_hint: int) -> Settings:
        """The settings that say when a trial ends."""
        budget_s = config.target.budget_s
        if budget_s:
            budget_s *= _BUDGET_FACTORS[self.ruleset]
        settings: Settings = {"target.budget_s": budget_s, "target.stop": True}
        if self.ruleset == "target_setting":
            settings |= {"target.validation": None, "target.test": None, "eval.test": "always", "steps": step_hint}
        return settings

    def _matrix(self, workload: str, settings: Settings, labels: TrialLabels) -> Settings:
        # Strong scaling keeps the workload's global batch on any number of ranks.
        matrix = {"name": labels.algorithm, "workload": workload, "ranks": self.ranks, "scaling": "strong"}
        matrix |= _under("settings", settings)
        matrix |= _under("labels", labels.as_stored())
        return with_whole_paths(matrix, Path())

    def _data_of(self, workload: str) -> Settings:
        """The setting for a workload's data, if --data gives any. A path for the workload beats one for all."""
        workload_by_name = {}
        for known in self.workloads:
            workload_by_name[known] = known
            workload_by_name[Path(known).stem] = known

        path_for_all = None
        path_by_workload = {}
        for text in self.data:
            name, _, path = text.partition("=")
            if path and name in workload_by_name:
                path_by_workload[workload_by_name[name]] = path
            elif path and not Path(text).exists():
                raise UserError(f"--data {text}: {name} is not one of the workloads, {', '.join(self.workloads)}.")
            else:
                path_for_all = text

        chosen = path_by_workload.get(workload, path_for_all)
        return {"data.path": str(Path(chosen).expanduser().resolve())} if chosen else {}

    def _require_race(self, name: str, config: RunConfig) -> None:
        """Refuses a workload that lacks real data or, unless targets are being set, a target and a budget."""
        if not config.data.path:
            raise UserError(f"Nothing can be learnt from synthetic data. Add --data {name}=PATH.")
        if self.ruleset != "target_setting" and (config.target.validation is None or not config.target.budget_s):
            raise UserError(
                f"{name} needs a target and a budget. Take a preset that has them, such as mnist-mlp, or add "
                "--set target.validation=SCORE --set target.budget_s=SECONDS. --set-targets finds a target."
            )


def _require_distinct(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"Two are named {name}. The leaderboard needs a name for each.")


def _require_not_given(algorithm: Algorithm, tuned: Settings, given: Settings) -> None:
    """Refuses a --set for a key that the search space decides. `steps` is allowed, as it gives the step hint."""
    conflicts = sorted(key for key in tuned if key in given and key != "steps")
    if conflicts:
        raise UserError(f"The search space of {algorithm.name} decides {conflicts[0]}. Leave out its --set.")


def _for_rules(settings: Settings, rules: set[str]) -> Settings:
    """The settings without those optimizer keys that none of these rules has."""
    optimizer_keys = set()
    keys_of_these_rules = set()
    for key, owner, _ in documented_keys():
        if key.startswith("optimizer."):
            optimizer_keys.add(key)
            if owner in rules:
                keys_of_these_rules.add(key)
    foreign_keys = optimizer_keys - keys_of_these_rules

    kept = {}
    for key, value in settings.items():
        documented_key = ".".join(key.split(".")[:2])  # optimizer.hyperparameters.NAME is documented without NAME.
        if documented_key not in foreign_keys:
            kept[key] = value
    return kept


def _defaults_for(workload: str, rule: str | None) -> Settings:
    """The rule's default for each key that the workload sets, if this is the rule that the workload names.

    Otherwise that rule alone would enter the race with settings that someone has tuned.
    """
    settings = read_settings(workload)
    if settings.get("optimizer.name") != rule:
        return {}
    defaults = {}
    for key, owner, field in documented_keys():
        if owner == rule and key in settings and key not in ("optimizer.name", "optimizer.clip_norm"):
            defaults[key] = field.default
    return defaults


def _under(table: str, settings: Settings) -> Settings:
    return {f"{table}.{key}": value for key, value in settings.items()}
