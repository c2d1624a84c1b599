"""Building a config from stored settings that today's checks refuse. `stored.py` says when that is allowed."""

import math
import typing
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from hvbench.config.optimizers import Optimizer
from hvbench.config.run import BatchConfig, RunConfig
from hvbench.config.schedules import Schedule
from hvbench.config.section import Section

AnySection = TypeVar("AnySection", bound=Section)


class UnknownModel(Section):
    name: str


class UnknownOptimizer(Optimizer):
    name: str


class UnknownSchedule(Schedule):
    name: str
    learning_rate: float = math.nan

    def unscaled_rate(self, step: int) -> float:
        return math.nan

    def describe(self, factor: float) -> str:
        return f"This version of hvbench cannot describe the run's {self.name} schedule."

    def explain(self, global_batch: int) -> str:
        return self.describe(1.0)


_STAND_INS: dict[str, type[Section]] = {
    "model": UnknownModel,
    "optimizer": UnknownOptimizer,
    "schedule": UnknownSchedule,
}


class _Unreadable(Exception):
    """A stored value or section means nothing to this version."""


@dataclass
class LenientReader:
    """Reads stored settings and notes what it passes over. It keeps a value that is merely past a limit."""

    unknown_keys: list[str] = field(default_factory=list)
    unknown_values: list[str] = field(default_factory=list)
    """The keys, or whole sections, whose value means nothing to this version. They get their default, or a stand-in."""

    def run_config(self, document: dict[str, Any]) -> RunConfig | None:
        """The config that the nested settings describe, or None if not even the steps and the batch can be read."""
        stand_ins = {}
        for section, stand_in in _STAND_INS.items():
            stand_ins[section] = stand_in.model_validate({"name": str(document.get(section, {}).get("name"))})
        try:
            return self._section(RunConfig, document, "", stand_ins)
        except _Unreadable:
            return None

    def _section(
        self, kind: type[AnySection], values: dict[str, Any], prefix: str, stand_ins: dict[str, Any] | None = None
    ) -> AnySection:
        """Builds a section field by field where it does not validate as a whole. `prefix` begins its fields' keys."""
        self.unknown_keys += [prefix + name for name in values if name not in kind.model_fields]
        values = {name: value for name, value in values.items() if name in kind.model_fields}
        try:
            return kind.model_validate(values)
        except ValidationError:
            pass
        fields = dict(stand_ins or {})
        for name, value in values.items():
            try:
                fields[name] = self._field(kind, name, value, prefix + name)
            except _Unreadable:
                self.unknown_values.append(prefix + name)
        if any(info.is_required() and name not in fields for name, info in kind.model_fields.items()):
            raise _Unreadable
        if kind is BatchConfig and not (fields.get("size") or fields.get("tokens")):
            raise _Unreadable
        return typing.cast(AnySection, kind.model_construct(**fields))

    def _field(self, kind: type[Section], name: str, value: Any, key: str) -> Any:
        """One field's value: checked in full if it passes, and otherwise checked only for its type."""
        without_limits = typing.get_type_hints(kind)[name]
        sections = _sections_in(without_limits)
        if sections:
            if typing.get_origin(without_limits) is list and isinstance(value, list):
                return [self._one_of(sections, item, f"{key}.{place}") for place, item in enumerate(value)]
            return self._one_of(sections, value, key)
        info = kind.model_fields[name]
        with_limits: Any = Annotated[info.annotation, None, *info.metadata]
        try:
            return TypeAdapter(with_limits).validate_python(value)
        except ValidationError:
            pass
        try:
            value = TypeAdapter(without_limits).validate_python(value)
        except ValidationError:
            raise _Unreadable from None
        if isinstance(value, int | float) and not 0 < value < math.inf:  # It may be divided by.
            raise _Unreadable
        return value

    def _one_of(self, kinds: list[type[Section]], values: Any, key: str) -> Section:
        """Builds the section among `kinds` that the values' `name` chooses."""
        if not isinstance(values, dict):
            raise _Unreadable
        if len(kinds) > 1:
            kinds = [kind for kind in kinds if values.get("name") in typing.get_args(_name_type(kind))]
        if not kinds:
            raise _Unreadable
        unread_before = len(self.unknown_values)
        section = self._section(kinds[0], values, f"{key}.")
        if isinstance(section, Schedule) and (len(self.unknown_values) > unread_before or not _computes(section)):
            raise _Unreadable  # With a default in the gap, it would be described wrongly.
        return section


def _name_type(kind: type[Section]) -> Any:
    return kind.model_fields["name"].annotation


def _sections_in(annotation: Any) -> list[type[Section]]:
    options = typing.get_args(annotation) or [annotation]
    return [option for option in options if isinstance(option, type) and issubclass(option, Section)]


def _computes(schedule: Schedule) -> bool:
    try:
        schedule.explain(global_batch=1)
    except (ArithmeticError, LookupError, TypeError):
        return False
    return True
