"""A row of the table of points, which `hvbench predict` reads."""

from dataclasses import dataclass

from hvbench.rundir.manifest import Transport


@dataclass(frozen=True, kw_only=True)
class Choice:
    """A size and a kind of cluster for a job. None leaves a figure as it was measured."""

    hosts: int | None = None
    ranks: int | None = None
    batch: int | None = None
    """A rank's batch in one pass."""
    accumulation: int | None = None
    link_bits_per_s: float | None = None
    transport: Transport | None = None
    gradient_bytes: float | None = None
    name: str | None = None
    price_per_host_hour: float | None = None


@dataclass(frozen=True)
class PointRow:
    line: int
    choice: Choice
    step_s: float | None = None
    collectives: str | None = None
