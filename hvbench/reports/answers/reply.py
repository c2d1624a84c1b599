"""What every answer is made from, and what it gives back."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hvbench import units
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.measures.missing import sum_of_known
from hvbench.analysis.report import RunReport
from hvbench.reports.wording.verdict import WordedVerdict

_SMALLEST_LISTED_SHARE = 0.005


class AnswerState(enum.Enum):
    ANSWERED = enum.auto()
    NOT_MEASURED = enum.auto()
    """The question applies to the run, and its records cannot answer it."""
    DOES_NOT_APPLY = enum.auto()
    """Such as a question about the network in a run of one rank."""


@dataclass(frozen=True)
class Subject:
    """The run that the questions are about."""

    measured: MeasuredRun
    facts: RunReport
    verdict: WordedVerdict
    checkpoint: dict[str, Any]

    @property
    def is_hvbench_training(self) -> bool:
        """Whether advice may name the flags of `hvbench train`, and a missing record is worth a mention."""
        return self.measured.run.last.source == "train"

    @property
    def shares_clock(self) -> bool:
        """Whether the job's ranks recorded their own steps, on the samples' clock."""
        return self.measured.timed.shares_clock

    @property
    def is_imported(self) -> bool:
        """Whether the run holds only what other tools' files gave, so that nobody expects all questions answered."""
        return bool(self.facts.imported)


@dataclass(frozen=True)
class Reply:
    """A short answer, and the figures behind it."""

    answer: str
    detail: str = ""
    state: AnswerState = AnswerState.ANSWERED


def cannot_tell(detail: str, state: AnswerState = AnswerState.NOT_MEASURED) -> Reply:
    """The reply to a question that the records cannot answer. `detail` says what they lack."""
    return Reply("Cannot tell.", detail, state)


NO_STEPS = cannot_tell("No step after warm-up was recorded by every rank.")
NO_SAMPLES = "No samples were taken during the timed steps."


def joined(*sentences: str) -> str:
    """The sentences as one text, without the empty ones."""
    return " ".join(sentence for sentence in sentences if sentence)


def listed_durations(parts_s: Mapping[str, float | None], labels: Mapping[str, str]) -> str:
    """Such as "input 12 ms, compute 1.2 s", without the parts that are under half a percent of the whole."""
    total_s = sum_of_known(parts_s.values())
    texts = []
    for key, part_s in parts_s.items():
        if part_s and part_s >= _SMALLEST_LISTED_SHARE * total_s:
            texts.append(f"{labels[key]} {units.duration(part_s)}")
    return ", ".join(texts)
