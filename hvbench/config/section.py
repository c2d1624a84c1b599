"""The base of every table in a config, and the wording of its errors."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

Fraction = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """One table of a config file."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _only_switches_are_true_or_false(cls, values: Any) -> Any:
        """Refuses true and false for a number. Pydantic would take `false`, meant as "off", for 0."""
        if not isinstance(values, dict):
            return values
        for key, field in cls.model_fields.items():
            is_switch = bool in (field.annotation, *get_args(field.annotation))
            if isinstance(values.get(key), bool) and not is_switch:
                raise ValueError(f"{key} is no switch, so it cannot be {str(values[key]).lower()}")
        return values


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A question that names the known word nearest to `wrong`, or "" if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(wrong.lower()[:100], by_lower_case, n=1, cutoff=0.5)
    return f"Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def sentence(text: object) -> str:
    """The text with a full stop, unless it ends in a question."""
    return str(text) if str(text).endswith("?") else f"{text}."
