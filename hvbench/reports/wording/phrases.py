"""Pieces of sentences that many findings share."""

from collections.abc import Iterable

_MAX_LISTED = 8


def listed(names: Iterable[object]) -> str:
    """Names with commas between them, each once. A long list ends with how many more there are."""
    unique = list(dict.fromkeys(map(str, names)))
    text = ", ".join(unique[:_MAX_LISTED])
    if len(unique) > _MAX_LISTED:
        text += f" and {len(unique) - _MAX_LISTED} more"
    return text


def sentences(*parts: str) -> str:
    """A paragraph of the parts that are not empty."""
    return " ".join(part for part in parts if part)
