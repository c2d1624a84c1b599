"""The `environment` of a sweep: checking it without quoting it, and taking its secrets out of a definition."""

import math
import re
from dataclasses import dataclass
from typing import Any

from hvbench.config.credentials import is_tuning_variable
from hvbench.config.load import Settings, parse_assignments
from hvbench.errors import UserError

PREFIX = "environment."
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_EXPORT = "--export="
_EXPORTED_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


def checked_variables(table: object) -> dict[str, str | None]:
    """The variables with their values as text, or None for one that is kept elsewhere. No error shows a value."""
    if not isinstance(table, dict):
        raise ValueError('give each variable a key of its own, as in environment.NAME = "value"')
    variables: dict[str, str | None] = {}
    for name, value in table.items():
        if not _NAME.fullmatch(name):
            shown = name.partition("=")[0]
            raise ValueError(f"{shown!r} must be a variable's name alone: letters, digits and _, and no digit first")
        if value is None:
            variables[name] = None
        elif isinstance(value, bool):
            variables[name] = str(int(value))
        elif isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{name} must be a finite number, or text in quotes")
        elif isinstance(value, str | int | float) and "\0" not in str(value):
            variables[name] = str(value)
        else:
            raise ValueError(f"{name} must be a number or one text in quotes, without a null character")
    return variables


def is_variable_assignment(assignment: str) -> bool:
    return assignment.lstrip().startswith(PREFIX)


def parse_variable_assignment(assignment: str) -> Settings:
    """Reads `environment.NAME=VALUE`. Unlike a config's, the value is always text: it may be empty, `none` or `[x`."""
    key, equals, text = assignment.partition("=")
    key = key.strip()
    text = text.strip()
    if not equals:
        raise UserError("--set takes a variable as environment.NAME=VALUE.")
    if text.startswith(('"', "'")):
        try:
            return parse_assignments([assignment])
        except UserError:
            pass  # The quote belongs to the value.
    return {key: text}


@dataclass(frozen=True)
class SplitDefinition:
    public: Settings
    """The definition, which names each secret variable with None for its value."""
    secrets: dict[str, str]


def split_secrets(definition: Settings) -> SplitDefinition:
    """Takes the secrets' values out of a definition. Every variable is a secret, except the known tuning variables."""
    public = _with_exports_as_variables(definition)
    given = {key.removeprefix(PREFIX): value for key, value in public.items() if key.startswith(PREFIX)}
    secrets = {}
    for name, value in checked_variables(given).items():
        if value is not None and not is_tuning_variable(name):
            secrets[name] = value
            public[PREFIX + name] = None
    return SplitDefinition(public, secrets)


def secret_names(definition: Settings) -> list[str]:
    """The names of the variables whose values the definition does not hold."""
    return [key.removeprefix(PREFIX) for key, value in definition.items() if key.startswith(PREFIX) and value is None]


def _with_exports_as_variables(definition: Settings) -> Settings:
    """Turns Slurm's --export=ALL,NAME=VALUE into environment.NAME, so that the value stays out of the job's script."""
    changed = dict(definition)
    given: Any = definition.get("slurm.options", [])
    options = list(given) if isinstance(given, list) else [given]
    for index, option in enumerate(options):
        if not (isinstance(option, str) and option.startswith(_EXPORT)):
            continue
        names = []
        for item in _EXPORTED_ITEM.findall(option.removeprefix(_EXPORT)):
            name, equals, value = item.partition("=")
            if equals and _NAME.fullmatch(name):
                changed[PREFIX + name] = value.strip("\"'")
            names.append(name)
        options[index] = _EXPORT + ",".join(names)
        changed["slurm.options"] = options
    return changed
