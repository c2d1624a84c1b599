"""The combinations of a matrix's axes, of which points are made."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hvbench.config.load import Settings
from hvbench.config.sweep import Engine, Exchange, Matrix, Scaling


@dataclass(frozen=True)
class Choice:
    """One value from each axis of a matrix."""

    workload: str
    """A preset or a config file, or the text of a command."""
    scaling: Scaling
    hosts: str | None
    ranks_per_host: int | None
    partition: str | None
    device: str | None
    batch: int | None
    precision: str | None
    link: str | None
    ranks: int
    engine: Engine
    exchange: Exchange | None
    matrix: Matrix
    varied: Settings
    first_host: int | None = None


class Place(NamedTuple):
    """Where a choice's ranks run, in the fields of a `Point`. What cannot matter to it is None."""

    slots: list[int]
    hosts: str | None
    ranks_per_host: int | None
    first_host: int | None
    partition: str | None
    link_bits_per_s: float | None


def combinations(matrix: Matrix) -> Iterator[Choice]:
    """Every combination of a matrix's axes. The later an axis stands here, the faster it changes."""
    axes: dict[str, list[Any]] = {
        "workload": matrix.command or matrix.workload,
        "scaling": matrix.scaling,
        "hosts": matrix.hosts,
        "ranks_per_host": matrix.ranks_per_host,
        "partition": matrix.partition,
        "device": matrix.device,
        "batch": matrix.batch,
        "precision": matrix.precision,
        "link": matrix.link,
        "ranks": matrix.ranks,
        "engine": matrix.engine,
        "exchange": matrix.exchange,
    }
    for axis_values in _every_pick(axes):
        for varied in _every_pick(matrix.vary):
            yield Choice(matrix=matrix, varied=varied, **axis_values)


def _every_pick(values_by_name: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Every way to pick one value for each name."""
    for values in itertools.product(*values_by_name.values()):
        yield dict(zip(values_by_name, values, strict=True))
