"""A run's report with its words. The terminal, the pages and report.json each lay it out in their own way."""

from dataclasses import dataclass
from typing import Any

from hvbench.analysis.measures.measured_run import MeasuredRun
from hvbench.analysis.report import RunReport
from hvbench.analysis.studies.forecast.gains import with_fitted_gains
from hvbench.reports.answers import Answer, answers
from hvbench.reports.answers.reply import Subject
from hvbench.reports.wording.alerts import WordedAlert, word_alerts
from hvbench.reports.wording.learning import learning_reason, rate_explanation
from hvbench.reports.wording.scores import WordedScoring, word_scoring
from hvbench.reports.wording.verdict import WordedVerdict, word_verdict
from hvbench.rundir.manifest import Source


@dataclass(frozen=True)
class WordedReport:
    facts: RunReport
    source: Source
    """The kind of program that recorded the run. It may choose words, and decides nothing else."""
    verdict: WordedVerdict
    alerts: list[WordedAlert]
    answers: list[Answer]
    scorings: list[WordedScoring]
    """One for each of `facts.scorings`."""
    learning_reason: str
    rate_explanation: str | None
    checkpoint: dict[str, Any]
    """The newest checkpoint's size, as `checkpoints.describe.size_if_any` gives it."""


def word_report(measured: MeasuredRun, facts: RunReport, checkpoint: dict[str, Any]) -> WordedReport:
    """Puts all of a run's facts into words."""
    run = measured.run
    alerts = word_alerts(facts.alerts, run)
    verdict = word_verdict(with_fitted_gains(facts.verdict, measured), measured, alerts)
    return WordedReport(
        facts=facts,
        source=run.last.source,
        verdict=verdict,
        alerts=alerts,
        answers=answers(Subject(measured, facts, verdict, checkpoint)),
        scorings=[word_scoring(scoring) for scoring in facts.scorings],
        learning_reason=learning_reason(facts.learning, run.config),
        rate_explanation=rate_explanation(facts.learning_rate, run),
        checkpoint=checkpoint,
    )
