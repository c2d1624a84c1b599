"""What a point of a search space means for an update rule: the config keys that its trial sets."""

import difflib
from collections.abc import Iterable

from hvbench.config import search_space
from hvbench.config.load import CHOSEN_FOR, RATE, Settings, documented_keys, load_config
from hvbench.config.rates import suitable_rate
from hvbench.config.search_space import Hyperparameters, SearchSpace
from hvbench.errors import UserError

# Unless its rate has fallen to 0, only the budget should end a trial.
STEP_HINTS_AT_MOST = 10
# The config keys that AlgoPerf's names stand for.
_KEY_BY_NAME = {
    "learning_rate": RATE,
    "label_smoothing": "model.label_smoothing",
    "dropout_rate": "model.dropout",
    "grad_clip": "optimizer.clip_norm",
    "momentum": "optimizer.beta1",
}
# These names set their key to 1 minus their value.
_KEY_BY_COMPLEMENT = {
    "one_minus_beta1": "optimizer.beta1",
    "one_minus_beta_1": "optimizer.beta1",
    "one_minus_beta2": "optimizer.beta2",
    "one_minus_beta_2": "optimizer.beta2",
}
_SCHEDULE_NAMES = ("warmup_factor", "warmup_steps", "decay_steps_factor", "end_factor")
_NUMERIC_NAMES = (*_KEY_BY_COMPLEMENT, *_SCHEDULE_NAMES, "learning_rate")
# AlgoPerf's spaces carry these for rules that keep no second moment too. Any other foreign name, such as a
# weight_decay, asks for something that the rule would not do.
_MAY_BE_UNUSED = ("optimizer.beta2", "optimizer.epsilon")


def rule_settings(rule: str, point: Hyperparameters, step_hint: int, workload: str, given: Settings) -> Settings:
    """The settings of a rule's trial at this point, in a workload to which the user has `given` other settings."""
    named_settings = _named_settings(rule, point)
    settings = {"optimizer.name": rule} | _schedule(rule, point, step_hint) | named_settings
    return settings | _rates(rule, point, workload, given | settings)


def unused_names(rule: str, space: SearchSpace) -> tuple[str, ...]:
    """The names in a search space that mean nothing to the rule, and may be left out without a refusal."""
    lacking_keys = set(_MAY_BE_UNUSED) - set(_keys_of(rule).values())
    unused = []
    for name in search_space.names_in(space):
        key = _KEY_BY_COMPLEMENT.get(name, f"optimizer.{name}")
        if key in lacking_keys:
            unused.append(name)
    return tuple(unused)


def _keys_of(rule: str) -> dict[str, str]:
    """The rule's config keys, by their names in a search space."""
    return {key.partition(".")[2]: key for key, owner, _ in documented_keys() if owner == rule}


def _named_settings(rule: str, point: Hyperparameters) -> Settings:
    """The settings for those of a point's names that each stand for one config key."""
    key_by_name = _KEY_BY_NAME | _keys_of(rule) | _KEY_BY_COMPLEMENT
    settings: Settings = {}
    for name, value in point.items():
        if name in _NUMERIC_NAMES and not search_space.is_number(value):
            raise UserError(f"In the search space of {rule}, {name} must be a number, not {value!r}.")
        if name in _SCHEDULE_NAMES:
            continue
        key = name if "." in name else key_by_name.get(name)
        if not key:
            raise UserError(f"{rule} has no hyperparameter {name}. {_hint(name, key_by_name)}")
        if key in settings:
            raise UserError(f"The search space of {rule} sets {key} twice, the second time as {name}.")
        settings[key] = 1 - value if name in _KEY_BY_COMPLEMENT else value
    return settings


def _hint(wrong_name: str, known_names: Iterable[str]) -> str:
    owners = [owner for key, owner, _ in documented_keys() if key == f"optimizer.{wrong_name}" and owner]
    if owners:
        return f"Take it out of the search space, or tune a rule that has it: {', '.join(owners)}."
    near = difflib.get_close_matches(wrong_name, [*known_names, *_SCHEDULE_NAMES], 1)
    return f"Did you mean {near[0]}?" if near else "docs/tuning.md lists the names."


def _schedule(rule: str, point: Hyperparameters, step_hint: int) -> Settings:
    """The schedule of AlgoPerf's baselines, without its rates."""
    if "warmup_steps" in point and "warmup_factor" in point:
        raise UserError(f"The search space of {rule} has both warmup_steps and warmup_factor. Keep one of them.")
    if "warmup_steps" in point:
        warmup_steps = int(point["warmup_steps"])
    else:
        warmup_steps = int(point.get("warmup_factor", 0) * step_hint)
    if warmup_steps >= step_hint:
        raise UserError(f"A warm-up of {warmup_steps:,} steps leaves none of the workload's {step_hint:,}. Shorten it.")

    remaining_steps = step_hint - warmup_steps
    shared = {"schedule.warmup_steps": warmup_steps, "steps": STEP_HINTS_AT_MOST * step_hint}
    if _decays_along_a_line(point):
        decay_steps = max(1, int(point.get("decay_steps_factor", 1) * remaining_steps))
        return shared | {"schedule.name": "polynomial", "schedule.decay_steps": decay_steps}
    if rule == "schedule_free_adamw":
        return shared | {"schedule.name": "constant"}
    return shared | {"schedule.name": "cosine", "schedule.decay_steps": remaining_steps, "steps": step_hint}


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
