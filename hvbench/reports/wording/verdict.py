"""A verdict in words, and in the shape that report.json gives it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from hvbench import units
from hvbench.analysis.causes.finding import Finding, Remedy, SlowStretch
from hvbench.analysis.causes.slowdowns import Slowdown, Unexplained
from hvbench.analysis.causes.straggler import Straggler
from hvbench.analysis.causes.straggler_reasons import NoCore
from hvbench.analysis.causes.verdict import Verdict
from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.model.work_changes import FullClocks
from hvbench.reports.advice.commands import prediction_command
from hvbench.reports.advice.remedies import Advice, advice_for
from hvbench.reports.wording.causes.table import cause_label, words_for
from hvbench.reports.wording.causes.words import Words
from hvbench.reports.wording.phrases import sentences
from hvbench.rundir.manifest import Location

_UNEXPLAINED = {
    Unexplained.MORE_WORK: "Those steps had more work in them.",
    Unexplained.MORE_CPU_TIME: "Every rank needed more CPU time, as when clocks drop or a neighbour shares the caches.",
    Unexplained.NOTHING: "Nothing that was sampled explains it.",
}


class AlertWords(Protocol):
    """What a verdict needs to know of something that went wrong in the run."""

    @property
    def summary(self) -> str: ...
    @property
    def ranks(self) -> list[int]: ...
    @property
    def location(self) -> Location | None: ...
    @property
    def is_a_fault(self) -> bool: ...
    @property
    def voids_the_work(self) -> bool: ...


@dataclass(frozen=True)
class WordedRemedy:
    change: str
    command: str | None
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    caveat: str

    @property
    def gain(self) -> str:
        """The predicted gain, such as "2.1 times as fast (1.8 to 2.4)". It is empty if it could not be predicted."""
        if self.speedup is None:
            return ""
        return f"{_times(self.speedup)} times as fast ({_times(self.speedup_low)} to {_times(self.speedup_high)})"

    @property
    def text(self) -> str:
        return sentences(self.change, f"Predicted: {self.gain}." if self.gain else "")


@dataclass(frozen=True, kw_only=True)
class WordedFinding:
    cause: str
    reason: str | None = None
    ranks: list[int]
    hosts: list[str] = field(default_factory=list)
    location: Location | None = None
    share: float | None = None
    cost_s: float | None = None
    evidence: str
    remedies: list[WordedRemedy] = field(default_factory=list)
    next_step: str = ""
    """What to check or record, besides the remedies."""
    preface: str = ""
    """What went wrong in the run, which the summary opens with."""

    @property
    def label(self) -> str:
        return cause_label(self.cause)

    @property
    def title(self) -> str:
        return cause_title(self.cause)

    @property
    def price(self) -> str:
        if not self.cost_s or self.cause == "compute":
            return ""
        return f"That costs {units.duration(self.cost_s)}, {units.percent(self.share)} of the training time."

    @property
    def place(self) -> str:
        """A sentence that names the line, unless the evidence does."""
        if self.location is None or self.location.described in self.evidence:
            return ""
        return f"The line is {self.location.described}."

    @property
    def advice(self) -> str:
        return sentences(*(remedy.text for remedy in self.remedies), self.next_step)

    @property
    def summary(self) -> str:
        return sentences(self.preface, self.evidence, self.place, self.price, self.advice)


@dataclass(frozen=True)
class WordedSlowdown:
    first_step: int
    last_step: int
    started_s: float
    ended_s: float
    step_s: float
    normal_step_s: float
    cost_s: float
    cause: str
    ranks: list[int]
    summary: str


@dataclass(frozen=True)
class WordedVerdict:
    main: WordedFinding
    others: list[WordedFinding]
    slowdowns: list[WordedSlowdown]


def cause_title(cause: str) -> str:
    """A cause as a heading, such as "Limited by the network link"."""
    if cause == "unknown":
        return "The limit is not known"
    return f"Limited by {cause_label(cause)}"


def word_verdict(verdict: Verdict, measured: MeasuredRun, alerts: Sequence[AlertWords] = ()) -> WordedVerdict:
    worded = WordedVerdict(
        main=_word_finding(verdict.main, measured),
        others=[_word_finding(finding, measured) for finding in verdict.others],
        slowdowns=[_word_slowdown(slowdown, measured) for slowdown in verdict.slowdowns],
    )
    return _with_alerts_first(worded, alerts)


def bottleneck_json(verdict: WordedVerdict) -> dict[str, Any]:
    return _finding_json(verdict.main) | {"others": [_finding_json(finding) for finding in verdict.others]}


def _finding_json(finding: WordedFinding) -> dict[str, Any]:
    return {
        "cause": finding.cause,
        "reason": finding.reason,
        "ranks": finding.ranks,
        "hosts": finding.hosts,
        "location": finding.location.model_dump() if finding.location else None,
        "share": finding.share,
        "cost_s": finding.cost_s,
        "evidence": finding.evidence,
        "advice": finding.advice,
        "summary": finding.summary,
        "remedies": [dataclasses.asdict(remedy) for remedy in finding.remedies],
    }


def _with_alerts_first(verdict: WordedVerdict, alerts: Sequence[AlertWords]) -> WordedVerdict:
    """What went wrong opens the summary. The speed of its steps is not what limits a run that hung or diverged."""
    faults = [alert for alert in alerts if alert.is_a_fault]
    if not faults:
        return verdict
    opening = sentences(*(alert.summary for alert in faults))
    fatal = [alert for alert in faults if alert.voids_the_work]
    if not fatal:
        return dataclasses.replace(verdict, main=dataclasses.replace(verdict.main, preface=f"{opening} Until then:"))
    others = verdict.others
    if verdict.main.cause not in ("compute", "unknown"):
        others = [verdict.main, *others]
    next_step = "Mend that and run again, to learn what limits a healthy run."
    main = WordedFinding(
        cause="unknown", ranks=fatal[0].ranks, location=fatal[0].location, evidence=opening, next_step=next_step
    )
    return WordedVerdict(main, others, verdict.slowdowns)


def _word_finding(finding: Finding, measured: MeasuredRun) -> WordedFinding:
    words = words_for(finding, measured)
    evidence = words.evidence
    if finding.stretch is not None:
        evidence = f"{_when(finding.stretch, measured)}. In that part of the run: {evidence}"
    return WordedFinding(
        cause=finding.cause,
        reason=_reason(finding),
        ranks=finding.ranks,
        hosts=finding.hosts,
        location=finding.location,
        share=finding.share,
        cost_s=finding.cost_s,
        evidence=evidence,
        remedies=[_word_remedy(remedy, finding, words, measured) for remedy in finding.remedies],
        next_step=words.next_step,
    )


def _reason(finding: Finding) -> str | None:
    if isinstance(finding.facts, Straggler) and isinstance(finding.facts.reason, NoCore):
        return "cpu_contention"
    return finding.reason.value if finding.reason else None


def _word_remedy(remedy: Remedy, finding: Finding, words: Words, measured: MeasuredRun) -> WordedRemedy:
    if remedy.mends_the_cause or isinstance(remedy.change, FullClocks):
        advice = Advice(words.mending, prediction_command(measured, "--without", finding.cause))
    else:
        advice = advice_for(remedy.change, measured)
    speedup = remedy.speedup
    return WordedRemedy(
        change=advice.change,
        command=advice.command,
        speedup=speedup.likely if speedup else None,
        speedup_low=speedup.low if speedup else None,
        speedup_high=speedup.high if speedup else None,
        caveat=advice.caveat,
    )


def _word_slowdown(slowdown: Slowdown, measured: MeasuredRun) -> WordedSlowdown:
    if isinstance(slowdown.why, Unexplained):
        why = _UNEXPLAINED[slowdown.why]
    else:
        why = words_for(slowdown.why, measured).evidence
    return WordedSlowdown(
        first_step=slowdown.first_step,
        last_step=slowdown.last_step,
        started_s=slowdown.started_s,
        ended_s=slowdown.ended_s,
        step_s=slowdown.step_s,
        normal_step_s=slowdown.normal_step_s,
        cost_s=slowdown.cost_s,
        cause=slowdown.cause,
        ranks=slowdown.ranks,
        summary=f"{_when(slowdown, measured)}, which lost {units.duration(slowdown.cost_s)}. {why}",
    )


def _when(stretch: SlowStretch, measured: MeasuredRun) -> str:
    steps = f"Steps {stretch.first_step:,} to {stretch.last_step:,}"
    if stretch.first_step == stretch.last_step:
        steps = f"Step {stretch.first_step:,}"
    span = units.duration(stretch.duration_s)
    if measured.timed.launch.dated:
        span += f" from {units.clock_time(stretch.started_s)}"
    return f"{steps} ({span}) took {units.duration(stretch.step_s)} instead of {units.duration(stretch.normal_step_s)}"


def _times(speedup: float | None) -> str:
    """A speed-up with as many digits as it can mean."""
    if speedup is None or speedup >= 10:
        return units.figure(speedup)
    return f"{speedup:.2f}" if speedup < 2 else f"{speedup:.1f}"
