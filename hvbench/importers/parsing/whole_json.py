"""A tool's JSON file that is small enough to be read at once."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from hvbench import units
from hvbench.importers.source import NothingUsable, Source

MAX_JSON_BYTES = 100_000_000
Model = TypeVar("Model", bound=BaseModel)


def read_json(source: Source, model: type[Model], what: str, instead: str) -> Model:
    """`what` completes "This file is ...". `instead` is a sentence that names the form to use if this one fails."""
    text = ""
    for chunk in source.chunks():
        text += chunk
        if len(text) > MAX_JSON_BYTES:
            raise NothingUsable(
                f"{source.path} is {what}, and over its limit of {units.size(MAX_JSON_BYTES)}. {instead}"
            )
    try:
        return model.model_validate_json(text.lstrip("\ufeff"))
    except ValidationError as error:
        first = error.errors()[0]
        cause = "it is cut off or damaged"
        if first["loc"]:
            cause = f"at {'.'.join(map(str, first['loc']))[:100]}: {first['msg'].lower()}"
        raise NothingUsable(f"{source.path} is {what}, but {cause}. {instead}") from None
