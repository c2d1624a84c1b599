"""Joining the sentences of a finding."""


def sentences(*parts: str) -> str:
    """A paragraph of the parts that are not empty."""
    return " ".join(part for part in parts if part)
