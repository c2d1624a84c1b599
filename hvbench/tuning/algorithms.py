"""What is tuned: an update rule or a submission, its search space, and the settings that a point of it means."""

import dataclasses
import difflib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from scipy.stats import qmc

from hvbench.config import search_space, submission
from hvbench.config.load import (
    CHOSEN_FOR,
    HYPERPARAMETERS,
    RATE,
    Settings,
    documented_keys,
    load_config,
    shipped_folder,
)
from hvbench.config.models import FREE_MODEL_KEYS
from hvbench.config.rates import suitable_rate
from hvbench.config.search_space import Choice, Hyperparameters, SearchSpace, read_search_space
from hvbench.errors import UserError
from hvbench.rundir.sweep import SweepDirectory, digest

_FIXED_BETA1_FILE = "tuning_search_space_no_beta1.json"
_KEYS = {
    "learning_rate": RATE,
    "label_smoothing": "model.label_smoothing",
    "dropout_rate": "model.dropout",
    "grad_clip": "optimizer.clip_norm",
    "momentum": "optimizer.beta1",
}
_COMPLEMENTS = {f"one_minus_beta{gap}{number}": f"optimizer.beta{number}" for number in "12" for gap in ("", "_")}
_OF_THE_SCHEDULE = ("warmup_factor", "warmup_steps", "decay_steps_factor", "end_factor")
# AlgoPerf's spaces carry these for rules that keep no second moment too. Any other foreign name, such as a
# weight_decay, asks for something that the rule would not do.
_MAY_BE_UNUSED = ("optimizer.beta2", "optimizer.epsilon")
# Unless its rate has fallen to 0, only the budget should end a trial.
_STEP_HINTS_AT_MOST = 10


@dataclass(frozen=True)
class Algorithm:
    name: str
    space: SearchSpace | None
    rule: str | None = None
    file: Path | None = None
    unused: tuple[str, ...] = ()
    """The names that were left out of the search space, because they mean nothing to the rule."""

    def points(self, studies: int, trials: int, seed: int) -> list[list[Hyperparameters]]:
        """By study. Each takes a stretch of one scrambled Halton sequence, and so covers the space evenly itself."""
        if self.space is None or isinstance(space := self.space, list):
            return [self.space[:trials] if isinstance(self.space, list) else [{}]] * studies
        varied = [name for name, own in space.items() if not isinstance(own, Choice) or len(own.values) > 1]
        draws = qmc.Halton(max(1, len(varied)), seed=seed).random(studies * trials).tolist()
        shares = [dict(zip(varied, draw, strict=False)) for draw in draws]
        points = [{name: own.at(share.get(name, 0.0)) for name, own in space.items()} for share in shares]
        return [points[start : start + trials] for start in range(0, len(points), trials)]

    def settings(self, point: Hyperparameters, step_hint: int, workload: str, given: Settings) -> Settings:
        """What a trial at this point sets in the workload, beside the settings that the user has `given`."""
        fixed_sections = ("model.", "target.", "data.", *(() if self.rule else ("batch.", "schedule.")))
        if wrong := [name for name in point if name.startswith(fixed_sections) and not name.endswith(FREE_MODEL_KEYS)]:
            raise UserError(
                f"{self.name} cannot tune {wrong[0]}: it belongs to the workload, or to the submission's code."
            )
        if self.rule:
            settings = _rule_settings(self.rule, point, step_hint)
            return settings | _rates(self.rule, point, workload, given | settings)
        own = {name if "." in name else HYPERPARAMETERS + name: value for name, value in point.items()}
        fixed = {"optimizer.name": "submission", "optimizer.file": str(self.file), "optimizer.step_hint": step_hint}
        return fixed | {"steps": _STEP_HINTS_AT_MOST * step_hint} | own

    def check_hyperparameters(self, overrides: Settings) -> list[str]:
        """Refuses a submission that every trial would fail, and gives warnings."""
        if not self.file:
            return [f"{self.rule} has no {name}, so the search space's {name} is unused." for name in self.unused]
        fixed = [key.removeprefix(HYPERPARAMETERS) for key in overrides if key.startswith(HYPERPARAMETERS)]
        source, given = submission.checked_source(self.file), [*search_space.names_in(self.space or {}), *fixed]
        if self.space and (lacking := submission.lacking(source, given)):
            raise UserError(f"{self.file} reads hyperparameters.{lacking[0]}, and the search space lacks it.")
        return submission.unread(self.file, source, given)

    @property
    def code_digest(self) -> str | None:
        return digest(submission.checked_source(self.file)) if self.file else None


def tunable_rules() -> list[str]:
    return sorted(path.parent.name for path in shipped_folder("search-spaces").glob(f"*/{search_space.FILE_NAME}"))


def algorithm_of(given: str, space_file: Path | None, fixed_beta1: bool, self_tuning: bool) -> Algorithm:
    rules = [name for key, name, _ in documented_keys() if key == "optimizer.name" and name and name != "submission"]
    if given in rules:
        submission.require_unambiguous(given)
        shipped = (
            shipped_folder("search-spaces") / given / (_FIXED_BETA1_FILE if fixed_beta1 else search_space.FILE_NAME)
        )
        if not (space_file or shipped.exists()):
            raise UserError(f"{given} has no search space of its own. Give one with --search-space.")
        space = read_search_space(space_file or shipped)
        unused = _unused_names(given, space)
        space = search_space.without(space, unused)
        name = f"{given}_fixed_beta1" if fixed_beta1 else given
        return Algorithm(name, [_middle(space)] if self_tuning else space, rule=given, unused=unused)
    if given not in submission.shipped_submissions() and not Path(given).expanduser().exists():
        known = ", ".join([*tunable_rules(), *submission.shipped_submissions()])
        raise UserError(f"{given} is neither a file nor one of: all, {known}.")
    file = submission.submission_file(given)
    name, own_file = file.parent.name if file.name == submission.FILE_NAME else file.stem, space_file
    own_file = own_file or file.with_name(_FIXED_BETA1_FILE if fixed_beta1 else search_space.FILE_NAME)
    if self_tuning:
        return Algorithm(name, None, file=file)
    if not own_file.exists():
        raise UserError(f"{own_file} is missing. Give --search-space, or --ruleset self.")
    return Algorithm(name + "_fixed_beta1" * fixed_beta1, read_search_space(own_file), file=file)


def drawn_as_before(algorithm: Algorithm, run_dir: Path | None) -> Algorithm:
    """With its names in the order that the tuning in `run_dir` drew them in, so that a resume finds the same points."""
    if not (run_dir and algorithm.space and SweepDirectory(run_dir).is_tuning):
        return algorithm
    for point in SweepDirectory(run_dir).read().points:
        if point.labels.get("algorithm") == algorithm.name:
            space = search_space.in_order(algorithm.space, list(point.labels.get("hyperparameters", {})))
            return dataclasses.replace(algorithm, space=space)
    return algorithm


def _middle(space: SearchSpace) -> Hyperparameters:
    return (
        space[0] if isinstance(space, list) else {name: own.at(math.nextafter(0.5, 0)) for name, own in space.items()}
    )


def _keys_of(rule: str) -> dict[str, str]:
    """The rule's config keys, by their names in a search space."""
    return {key.partition(".")[2]: key for key, name, _ in documented_keys() if name == rule}


def _unused_names(rule: str, space: SearchSpace) -> tuple[str, ...]:
    lacking = set(_MAY_BE_UNUSED) - set(_keys_of(rule).values())
    return tuple(
        name for name in search_space.names_in(space) if _COMPLEMENTS.get(name, f"optimizer.{name}") in lacking
    )


def _rule_settings(rule: str, point: Hyperparameters, step_hint: int) -> Settings:
    keys = _KEYS | _keys_of(rule)
    settings: Settings = {}
    for name, value in point.items():
        if name in (*_COMPLEMENTS, *_OF_THE_SCHEDULE, "learning_rate") and not search_space.is_number(value):
            raise UserError(f"In the search space of {rule}, {name} must be a number, not {value!r}.")
        if name in _OF_THE_SCHEDULE:
            continue
        key = name if "." in name else _COMPLEMENTS.get(name) or keys.get(name)
        if not key:
            raise UserError(f"{rule} has no hyperparameter {name}. {_hint(name, keys)}")
        if key in settings:
            raise UserError(f"The search space of {rule} sets {key} twice, the second time as {name}.")
        settings[key] = 1 - value if name in _COMPLEMENTS else value
    return {"optimizer.name": rule} | _schedule(rule, point, step_hint) | settings


def _hint(wrong: str, known: Iterable[str]) -> str:
    owners = [name for key, name, _ in documented_keys() if key == f"optimizer.{wrong}" and name]
    if owners:
        return f"Take it out of the search space, or tune a rule that has it: {', '.join(owners)}."
    near = difflib.get_close_matches(wrong, [*known, *_COMPLEMENTS, *_OF_THE_SCHEDULE], 1)
    return f"Did you mean {near[0]}?" if near else "docs/tuning.md lists the names."


def _schedule(rule: str, point: Hyperparameters, step_hint: int) -> Settings:
    """The schedule of AlgoPerf's baselines, without its rates."""
    if "warmup_steps" in point and "warmup_factor" in point:
        raise UserError(f"The search space of {rule} has both warmup_steps and warmup_factor. Keep one of them.")
    warmup = int(point.get("warmup_steps", point.get("warmup_factor", 0) * step_hint))
    if warmup >= step_hint:
        raise UserError(f"A warm-up of {warmup:,} steps leaves none of the workload's {step_hint:,}. Shorten it.")
    shared = {"schedule.warmup_steps": warmup, "steps": _STEP_HINTS_AT_MOST * step_hint}
    if _decays_along_a_line(point):
        decay_steps = max(1, int(point.get("decay_steps_factor", 1) * (step_hint - warmup)))
        return shared | {"schedule.name": "polynomial", "schedule.decay_steps": decay_steps}
    if rule == "schedule_free_adamw":
        return shared | {"schedule.name": "constant"}
    return shared | {"schedule.name": "cosine", "schedule.decay_steps": step_hint - warmup, "steps": step_hint}


def _decays_along_a_line(point: Hyperparameters) -> bool:
    return "decay_steps_factor" in point or "end_factor" in point


def _rates(rule: str, point: Hyperparameters, workload: str, settings: Settings) -> Settings:
    """A rate where neither the point nor the user gives one, and the rate at the end of a line."""
    rates: Settings = {}
    if "learning_rate" in point:
        peak = point["learning_rate"]
    elif settings.get(RATE) is not None:
        peak = load_config(workload, settings).schedule.learning_rate
    else:
        # Also for the workload's own rule, which must not alone enter the race with a tuned rate.
        peak = suitable_rate(load_config(workload, settings | {RATE: None}))
        rates = {RATE: peak, CHOSEN_FOR: rule}
    if _decays_along_a_line(point) and "schedule.min_rate" not in point:
        rates["schedule.min_rate"] = point.get("end_factor", 0) * peak
    return rates
