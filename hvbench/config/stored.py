"""Settings that a run or a sweep stored. Another release may have written them, so they never lock it out.

What the user gives now is still checked in full.
"""

import sys
from collections.abc import Container
from dataclasses import dataclass

from pydantic import ValidationError

from hvbench.config.lenient import LenientReader
from hvbench.config.load import (
    HYPERPARAMETERS,
    Settings,
    describe_problem,
    documented_keys,
    load_config,
    nest,
    overlay,
    validate,
)
from hvbench.config.run import RunConfig
from hvbench.config.sweep import Matrix, sweep_config
from hvbench.errors import UserError
from hvbench.terminal import printable

_NEEDED_TO_SCORE = ("model", "data", "batch", "steps")
_NEEDED_TO_TRAIN = (*_NEEDED_TO_SCORE, "optimizer", "schedule", "seed")
_LISTED_KEYS = 10
_KNOWN_KEYS = frozenset(key for key, _, _ in documented_keys())
_LEAST_MATRIX = {"workload": "any"}


@dataclass(frozen=True)
class StoredConfig:
    config: RunConfig | None
    """The config, or None if too little of it can be read."""
    unknown_keys: list[str]
    unknown_values: list[str]
    """The keys, or whole sections, whose value means nothing to this version."""

    @property
    def note(self) -> str | None:
        return _note([*self.unknown_keys, *self.unknown_values])


@dataclass(frozen=True)
class _Fault:
    key: str
    message: str


def read_stored(settings: Settings) -> StoredConfig:
    """The config of a run whose records are being read. Nothing is refused."""
    reader = LenientReader(unknown_keys=[key for key in settings if not _is_known(key)])
    config = reader.run_config(nest(_known(settings)))
    return StoredConfig(config, reader.unknown_keys, reader.unknown_values)


def config_to_score(stored: Settings, changes: Settings) -> RunConfig:
    """The stored config with the user's `changes`, for `evaluate` and `translate`."""
    return _checked(overlay(stored, changes), stored, changes, _NEEDED_TO_SCORE)


def config_to_resume(preset: str, stored: Settings, inherited: Settings, changes: Settings) -> RunConfig:
    """The preset or file, then the overrides `inherited` from the last launch, then the user's `changes`."""

    def check(settings: Settings) -> RunConfig:
        given_now = {key: value for key, value in settings.items() if key in changes or key not in stored | inherited}
        return _checked(settings, stored | inherited, given_now, _NEEDED_TO_TRAIN)

    return load_config(preset, overlay(inherited, changes), resumed=stored, check=check)


def usable_definition(definition: Settings) -> Settings:
    """A stored sweep's definition without what this version would refuse, for resuming it."""
    blocks = definition.get("matrix")
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise UserError("The sweep's sweep.json is damaged: its definition has no list of matrices.")
    of_workloads = [block for block in blocks if "command" not in block]  # A command's `vary` names placeholders.
    refused = {key for block in of_workloads for key in block if _is_unknown_key_of_a_run(key)}
    if not _is_accepted(definition):
        for key, value in definition.items():
            if key != "matrix" and not _is_accepted({key: value, "matrix": [_LEAST_MATRIX]}):
                refused.add(key)
        # An axis with an unknown value is left to be refused: its default would make other runs than were planned.
        refused |= {key for block in blocks for key in block if not _is_key_of_a_matrix(key)}
    _warn(_note(sorted(refused)))
    return _without(definition, refused) | {"matrix": [_without(block, refused) for block in blocks]}


def _checked(settings: Settings, stored: Settings, given_now: Settings, needed: tuple[str, ...]) -> RunConfig:
    """Checks settings that are partly stored and partly given now.

    A fault passes only if `stored` has it too. A value that this version does not know is refused in the sections
    that are `needed`, and passed over elsewhere.
    """
    nest(given_now)  # Refuses an unknown key.
    stored_faults = _faults(stored)
    new_faults = [fault for fault in _faults(settings) if fault not in stored_faults or fault.key in given_now]
    if new_faults:
        raise UserError(" ".join(fault.message for fault in new_faults[:5]))
    result = read_stored(settings)
    for key in result.unknown_values:
        if key.partition(".")[0] in needed:
            value = settings.get(f"{key}.name", settings.get(key, ""))
            raise UserError(f"This version of hvbench cannot use the run's {key} {value!s:.80}. Upgrade hvbench.")
    unknown_keys = dict.fromkeys([*(key for key in stored if not _is_known(key)), *result.unknown_keys])
    _warn(_note([*unknown_keys, *result.unknown_values]))
    return result.config or validate(_known(settings))


def _faults(settings: Settings) -> list[_Fault]:
    try:
        RunConfig.model_validate(nest(_known(settings)))
    except ValidationError as error:
        faults = []
        for problem in error.errors():
            location = [str(part) for part in problem["loc"]]
            faults.append(_Fault(_key_at(location, settings), describe_problem(dict(problem), location)))
        return faults
    return []


def _key_at(location: list[str], settings: Settings) -> str:
    """The config key of one of pydantic's locations, which may name a variant, as in (model, transformer, heads)."""
    if len(location) > 1 and location[1] == settings.get(f"{location[0]}.name"):
        return ".".join([location[0], *location[2:3]])
    return ".".join(location[:2])


def _known(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if _is_known(key)}


def _is_known(key: str) -> bool:
    return key in _KNOWN_KEYS or key.startswith(HYPERPARAMETERS)


def _is_unknown_key_of_a_run(key_of_a_matrix: str) -> bool:
    table, _, key = key_of_a_matrix.partition(".")
    return table in ("settings", "vary") and bool(key) and not _is_known(key)


def _is_key_of_a_matrix(key: str) -> bool:
    return key.partition(".")[0] in Matrix.model_fields


def _is_accepted(definition: Settings) -> bool:
    try:
        sweep_config(definition)
    except UserError:
        return False
    return True


def _without(settings: Settings, keys: Container[str]) -> Settings:
    return {key: value for key, value in settings.items() if key not in keys}


def _note(keys: list[str]) -> str | None:
    if not keys:
        return None
    listed = ", ".join(key[:80] for key in keys[:_LISTED_KEYS])
    if len(keys) > _LISTED_KEYS:
        listed += f" and {len(keys) - _LISTED_KEYS:,} more"
    return f"This version of hvbench does not understand these stored settings, and passes over them: {listed}."


def _warn(note: str | None) -> None:
    if note:
        print(f"Warning: {printable(note)}", file=sys.stderr, flush=True)
