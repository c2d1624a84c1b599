"""What a case of the contract test is. Nothing here imports a framework, so that collecting the tests is quick."""

from dataclasses import dataclass, field

import numpy as np

RANKS = 2


@dataclass(frozen=True)
class Case:
    """One way to train with Horovod. `program` and `reference` name functions of its front end's programs."""

    program: str
    """Called on every rank as `program(rank, **options)`, and returns `Trained`."""
    reference: str
    """Called in one process as `reference(**options)`. Uses no Horovod, and returns the last weights."""
    options: dict = field(default_factory=dict)
    tolerance: float = 1e-5
    """How far a weight may be from the reference's."""


@dataclass(frozen=True)
class Refusal:
    """A use of Horovod that must raise on every rank, with `message` in the error."""

    program: str
    message: str
    options: dict = field(default_factory=dict)


@dataclass(frozen=True)
class FrontEnd:
    programs: str
    """The module with the cases' functions. It imports the framework, and Horovod under the name `hvd`."""
    cases: dict[str, Case | Refusal]
    environment: dict[str, str] = field(default_factory=dict)
    controller: str = "--gloo"


@dataclass(frozen=True)
class Trained:
    """Copies of one rank's weights: as it made them, before any broadcast, and after training."""

    first: list[np.ndarray]
    last: list[np.ndarray]
