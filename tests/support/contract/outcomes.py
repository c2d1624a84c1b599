"""The files in which the ranks leave what became of each case."""

import pickle
from dataclasses import dataclass

import numpy as np

from tests.support.contract.case import RANKS, Trained


@dataclass
class Outcome:
    """What one rank made of one case."""

    trained: Trained | None = None
    reference: list[np.ndarray] | None = None
    """Only one of the ranks computes it."""
    error: str | None = None
    """The message of the exception that the program raised."""
    traceback: str | None = None


class Outcomes:
    def __init__(self, folder):
        self._folder = folder
        self.running_case_path = folder / "running-case"

    def _path(self, case_name, rank):
        return self._folder / f"{case_name.replace('/', '-')}.{rank}.pickle"

    def write(self, case_name, rank, outcome):
        path = self._path(case_name, rank)
        partial = path.with_suffix(".partial")
        partial.write_bytes(pickle.dumps(outcome))
        partial.rename(path)

    def read(self, case_name):
        return [pickle.loads(self._path(case_name, rank).read_bytes()) for rank in range(RANKS)]

    def missing_ranks(self, case_name):
        return [rank for rank in range(RANKS) if not self._path(case_name, rank).exists()]
