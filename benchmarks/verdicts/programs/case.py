"""A job with the verdict that it should get, and the ways in which its user could follow a remedy."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.verdicts.programs.jobs import Job

Change = Callable[[Job, re.Match], Job]


@dataclass(frozen=True)
class Case:
    name: str
    job: Job
    twin: Job | None = None
    """The same job without the fault. A healthy case has none."""
    cause: str = "compute"
    ranks: list[int] = field(default_factory=list)
    """The ranks at fault; empty if all are alike."""
    line: str | None = None
    """Text that is on the line at fault, and on no other line of the program. None if no one line is at fault."""
    remedies: dict[str, Change] = field(default_factory=dict)
    """What the user does if a remedy's words match the pattern."""

    def following(self, remedy: str) -> Job | None:
        """The job after the first of the remedy's suggestions that this case has a change for."""
        matches = [match for pattern in self.remedies if (match := re.search(pattern, remedy))]
        if not matches:
            return None
        first = min(matches, key=re.Match.start)
        return self.remedies[first.re.pattern](self.job, first)


def adding(options: str) -> Change:
    r"""Gives the script more options, in which `\1` stands for the pattern's first group."""
    return lambda job, match: job.adding(match.expand(options).replace(",", ""))
