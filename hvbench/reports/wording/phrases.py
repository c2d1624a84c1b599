"""Pieces of sentences that many findings share."""

from collections.abc import Iterable

_MAX_LISTED = 8


def listed(names: Iterable[object], most: int = _MAX_LISTED) -> str:
    """Names with commas between them, each once. A long list ends with how many more there are."""
    unique = list(dict.fromkeys(map(str, names)))
    text = ", ".join(unique[:most])
    if len(unique) > most:
        text += f" and {len(unique) - most} more"
    return text


def sentences(*parts: str) -> str:
    """A paragraph of the parts that are not empty."""
    return " ".join(part for part in parts if part)
