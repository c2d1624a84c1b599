"""A tuning as a sweep's definition, with one labelled matrix for each trial."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hvbench.config.load import Settings, documented_keys, load_config, read_settings
from hvbench.config.run import RunConfig
from hvbench.config.sweep import SweepConfig, with_whole_paths
from hvbench.errors import UserError
from hvbench.rundir.sweep import Ruleset
from hvbench.sweeps.points import MAX_RUNS
from hvbench.tuning.algorithms import Algorithm

_BUDGET_FACTORS: dict[Ruleset, float] = {"external": 1.0, "self": 1.5, "target_setting": 0.75}


@dataclass(frozen=True)
class Tuning:
    algorithms: list[Algorithm]
    workloads: list[str]
    data: list[str]
    """PATH for all workloads, or WORKLOAD=PATH."""
    overrides: Settings
    ruleset: Ruleset
    studies: int
    trials: int
    reruns: int
    ranks: int
    seed: int

    def definition(self) -> Settings:
        names = [*(own.name for own in self.algorithms), *(f"{Path(own).stem} " for own in self.workloads)]
        if twins := [name for name, count in Counter(names).items() if count > 1]:
            raise UserError(f"Two are named {twins[0].strip()}. The leaderboard needs a name for each.")
        if len(self.algorithms) * len(self.workloads) * self.studies * self.trials > MAX_RUNS:
            raise UserError(f"That makes more than {MAX_RUNS:,} trials. Divide the tuning; `score` pools the parts.")
        own = {key: value for key, value in self.overrides.items() if key.partition(".")[0] in SweepConfig.model_fields}
        axes = {key: value for key, value in self.overrides.items() if key in ("partition", "ranks_per_host", "batch")}
        rest = {key: value for key, value in self.overrides.items() if key not in own | axes}
        if wrong := [key for key in own | rest if key in ("repeats", "matrix", "seed", "optimizer.name", "ranks")]:
            raise UserError(f"--set {wrong[0]} does not apply to a tuning. See --studies, --seed and --ranks.")
        rules = {algorithm.rule or "submission" for algorithm in self.algorithms}
        if unused := sorted(rest.keys() - _for_rules(rest, rules).keys()):
            raise UserError(f"--set {unused[0]} applies to none of these algorithms.")
        blocks = [block | axes for workload in self.workloads for block in self._trials(workload, rest)]
        return own | {"repeats": 1, "matrix": blocks}

    def _trials(self, workload: str, overrides: Settings) -> Iterator[Settings]:
        given = overrides | self._data_of(workload) | {"mode": "train_eval"}
        config = load_config(workload, _for_rules(given, set()))
        self._require_race(Path(workload).stem, config)
        factor, budget_s = _BUDGET_FACTORS[self.ruleset], config.target.budget_s
        step_hint = max(1, int(config.fixed_steps * min(1, factor)))
        race: Settings = {"target.budget_s": budget_s and budget_s * factor, "target.stop": True}
        if self.ruleset == "target_setting":
            race |= {"target.validation": None, "target.test": None, "eval.test": "always", "steps": step_hint}
        for algorithm in self.algorithms:
            its_own = _defaults_for(workload, algorithm.rule) | _for_rules(given, {algorithm.rule or "submission"})
            shared: Settings = {
                "algorithm": algorithm.name,
                "ruleset": self.ruleset,
                "code_digest": algorithm.code_digest,
            }
            shared |= {"reruns": self.reruns} if self.ruleset == "target_setting" else {}
            for study, points in enumerate(algorithm.points(self.studies, self.trials, self.seed), 1):
                for trial, point in enumerate(points, 1):
                    own = algorithm.settings(point, step_hint, workload, its_own)
                    if both := sorted(own.keys() & given.keys() - {"steps"}):
                        raise UserError(f"The search space of {algorithm.name} decides {both[0]}. Leave out its --set.")
                    # The same for every algorithm, so that none has luckier first weights than another.
                    seed = {"seed": self.seed + (study - 1) * self.trials + trial - 1}
                    labels = shared | {"study": study, "trial": trial, "hyperparameters": point}
                    yield self._block(workload, its_own | own | race | seed, labels)

    def _block(self, workload: str, settings: Settings, labels: Settings) -> Settings:
        # Strong scaling keeps the workload's global batch on any number of ranks.
        block = {"name": labels["algorithm"], "workload": workload, "ranks": self.ranks, "scaling": "strong"}
        return with_whole_paths(block | _under("settings", settings) | _under("labels", labels), Path())

    def _data_of(self, workload: str) -> Settings:
        names = {name: own for own in self.workloads for name in (own, Path(own).stem)}
        paths = {}
        for text in self.data:
            name, _, path = text.partition("=")
            if path and name not in names and not Path(text).exists():
                raise UserError(f"--data {text}: {name} is not one of the workloads, {', '.join(self.workloads)}.")
            paths[names[name] if path and name in names else None] = path if path and name in names else text
        chosen = paths.get(workload, paths.get(None))
        return {"data.path": str(Path(chosen).expanduser().resolve())} if chosen else {}

    def _require_race(self, name: str, config: RunConfig) -> None:
        if not config.data.path:
            raise UserError(f"Nothing can be learnt from synthetic data. Add --data {name}=PATH.")
        if self.ruleset != "target_setting" and (config.target.validation is None or not config.target.budget_s):
            raise UserError(
                f"{name} needs a target and a budget. Take a preset that has them, such as mnist-mlp, or add "
                "--set target.validation=SCORE --set target.budget_s=SECONDS. --set-targets finds a target."
            )


def _for_rules(settings: Settings, rules: set[str]) -> Settings:
    """Without the optimizers' keys that none of these rules has."""
    keys = [(key, name) for key, name, _ in documented_keys() if key.startswith("optimizer.")]
    foreign = {key for key, _ in keys} - {key for key, name in keys if name in rules}
    return {key: value for key, value in settings.items() if ".".join(key.split(".")[:2]) not in foreign}


def _defaults_for(workload: str, rule: str | None) -> Settings:
    """The rule that the workload names must not alone inherit its tuned settings."""
    settings = read_settings(workload)
    if settings.get("optimizer.name") != rule:
        return {}
    own = {key: field.default for key, name, field in documented_keys() if name == rule and key in settings}
    return {key: default for key, default in own.items() if key not in ("optimizer.name", "optimizer.clip_norm")}


def _under(table: str, settings: Settings) -> Settings:
    return {f"{table}.{key}": value for key, value in settings.items()}
