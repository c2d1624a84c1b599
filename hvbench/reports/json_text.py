"""Results as strict JSON: NaN and infinity, which JSON lacks, become null."""

import dataclasses
import json
import math
from typing import Any

from pydantic import BaseModel


def plain(value: Any) -> Any:
    """The value made of JSON's types alone: no dataclass, model, NumPy scalar or number that is not finite."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, BaseModel):
        return plain(value.model_dump())
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=2)
