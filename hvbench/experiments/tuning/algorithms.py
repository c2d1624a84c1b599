"""What is tuned: an update rule or a submission, its search space, and the settings that a point of it means."""

import difflib
import math
from dataclasses import dataclass
from pathlib import Path

from scipy.stats import qmc

from hvbench.config import search_space, submission
from hvbench.config.load import HYPERPARAMETERS, Settings, documented_keys, shipped_folder
from hvbench.config.models import FREE_MODEL_KEYS
from hvbench.config.search_space import Choice, Hyperparameters, SearchSpace, read_search_space
from hvbench.errors import UserError
from hvbench.rundir.sweep import digest

_FIXED_BETA1_FILE = "tuning_search_space_no_beta1.json"
_KEYS = {
    "learning_rate": "schedule.learning_rate",
    "label_smoothing": "model.label_smoothing",
    "dropout_rate": "model.dropout",
    "grad_clip": "optimizer.clip_norm",
    "momentum": "optimizer.beta1",
}
_COMPLEMENTS = {f"one_minus_beta{gap}{number}": f"optimizer.beta{number}" for number in "12" for gap in ("", "_")}
_OF_THE_SCHEDULE = ("warmup_factor", "warmup_steps", "decay_steps_factor", "end_factor")
# Unless its rate has fallen to 0, only the budget should end a trial.
_STEP_HINTS_AT_MOST = 10


@dataclass(frozen=True)
class Algorithm:
    name: str
    space: SearchSpace | None
    rule: str | None = None
    file: Path | None = None

    def points(self, studies: int, trials: int, seed: int) -> list[list[Hyperparameters]]:
        """By study. Each takes a stretch of one scrambled Halton sequence, and so covers the space evenly itself."""
        if self.space is None or isinstance(space := self.space, list):
            return [self.space[:trials] if isinstance(self.space, list) else [{}]] * studies
        varied = [name for name, own in space.items() if not isinstance(own, Choice) or len(own.values) > 1]
        draws = qmc.Halton(max(1, len(varied)), seed=seed).random(studies * trials).tolist()
        shares = [dict(zip(varied, draw, strict=False)) for draw in draws]
        points = [{name: own.at(share.get(name, 0.0)) for name, own in space.items()} for share in shares]
        return [points[start : start + trials] for start in range(0, len(points), trials)]

    def settings(self, point: Hyperparameters, step_hint: int) -> Settings:
        fixed_sections = ("model.", "target.", "data.", *(() if self.rule else ("batch.", "schedule.")))
        if wrong := [name for name in point if name.startswith(fixed_sections) and not name.endswith(FREE_MODEL_KEYS)]:
            raise UserError(
                f"{self.name} cannot tune {wrong[0]}: it belongs to the workload, or to the submission's code."
            )
        if self.rule:
            return _rule_settings(self.rule, point, step_hint)
        own = {name if "." in name else HYPERPARAMETERS + name: value for name, value in point.items()}
        fixed = {"optimizer.name": "submission", "optimizer.file": str(self.file), "optimizer.step_hint": step_hint}
        return fixed | {"steps": _STEP_HINTS_AT_MOST * step_hint} | own

    def check_hyperparameters(self, overrides: Settings) -> list[str]:
        """Refuses a submission that every trial would fail, and gives warnings."""
        if not self.file:
            return []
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
        return Algorithm(given + "_fixed_beta1" * fixed_beta1, [_middle(space)] if self_tuning else space, rule=given)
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


def _middle(space: SearchSpace) -> Hyperparameters:
    return (
        space[0] if isinstance(space, list) else {name: own.at(math.nextafter(0.5, 0)) for name, own in space.items()}
    )


def _rule_settings(rule: str, point: Hyperparameters, step_hint: int) -> Settings:
    own_keys = {key.partition(".")[2]: key for key, name, _ in documented_keys() if name == rule}
    keys, settings = _KEYS | own_keys, dict[str, object]()
    for name, value in point.items():
        if name in (*_COMPLEMENTS, *_OF_THE_SCHEDULE, "learning_rate") and not isinstance(value, int | float):
            raise UserError(f"In the search space of {rule}, {name} must be a number, not {value!r}.")
        if name in _OF_THE_SCHEDULE:
            continue
        if not (key := name if "." in name else _COMPLEMENTS.get(name) or keys.get(name)):
            near = difflib.get_close_matches(name, [*keys, *_COMPLEMENTS, *_OF_THE_SCHEDULE], 1)
            hint = f"Did you mean {near[0]}?" if near else "docs/tuning.md lists the names."
            raise UserError(f"{rule} has no hyperparameter {name}. {hint}")
        if key in settings:
            raise UserError(f"The search space of {rule} sets {key} twice, the second time as {name}.")
        settings[key] = 1 - value if name in _COMPLEMENTS else value
    if "learning_rate" not in point:
        raise UserError(f"The search space of {rule} needs a learning_rate.")
    return {"optimizer.name": rule} | _schedule(rule, point, step_hint) | settings


def _schedule(rule: str, point: Hyperparameters, step_hint: int) -> Settings:
    """That of AlgoPerf's baselines."""
    warmup = int(point.get("warmup_steps", point.get("warmup_factor", 0) * step_hint))
    if warmup >= step_hint:
        raise UserError(f"A warm-up of {warmup:,} steps leaves none of the workload's {step_hint:,}. Shorten it.")
    shared = {"schedule.warmup_steps": warmup, "steps": _STEP_HINTS_AT_MOST * step_hint}
    if "decay_steps_factor" in point or "end_factor" in point:
        decay_steps = max(1, int(point.get("decay_steps_factor", 1) * (step_hint - warmup)))
        end = {"schedule.min_rate": point.get("end_factor", 0) * point["learning_rate"]}
        return shared | {"schedule.name": "polynomial", "schedule.decay_steps": decay_steps} | end
    if rule == "schedule_free_adamw":
        return shared | {"schedule.name": "constant"}
    return shared | {"schedule.name": "cosine", "schedule.decay_steps": step_hint - warmup, "steps": step_hint}
