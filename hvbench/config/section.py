import difflib
from collections.abc import Iterable
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Fraction = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """One table of a config file."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest, if one is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(wrong.lower()[:100], by_lower_case, n=1, cutoff=0.5)
    return f"Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def sentence(text: object) -> str:
    return str(text) if str(text).endswith("?") else f"{text}."
