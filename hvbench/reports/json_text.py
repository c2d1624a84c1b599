"""Results as strict JSON: NaN and infinity, which JSON lacks, become null."""

import json
import math
from typing import Any


def plain(value: Any) -> Any:
    """Without NumPy's scalars and without numbers that are not finite."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=2)
