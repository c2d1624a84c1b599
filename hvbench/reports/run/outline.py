"""A run's report as an outline: what went wrong, the verdict with its remedies and its picture, and then the rest."""

from hvbench import units
from hvbench.analysis.alerts.raising import AlertKind
from hvbench.analysis.measures.missing import sum_of_known
from hvbench.analysis.report import RunReport
from hvbench.reports.answers.reply import AnswerState
from hvbench.reports.labels import ACCOUNT_LABELS, COLOURS, ENGINE_LABELS, status_label
from hvbench.reports.outline import AnsweredQuestion, Bar, BarChart, BarPart, Headline, Outline, Remedy, SourceLine
from hvbench.reports.run.key_figures import key_figures
from hvbench.reports.run.notices import alert_texts, notices
from hvbench.reports.run.step_picture import step_picture
from hvbench.reports.run.tables import appendix_tables, detail_tables
from hvbench.reports.wording.report import WordedReport

_SOURCE_LABELS = {"api": "your own training loop", "monitor": "a monitored job", "import": "imported logs"}
_TITLE_OF_ALERT = {AlertKind.HANG: "Stopped by a hang", AlertKind.NOT_FINITE: "Lost to numbers that are not finite"}
_MAX_NAMED_HOSTS = 6
_LEAST_VISIBLE_SHARE = 0.001


def run_outline(report: WordedReport) -> Outline:
    facts = report.facts
    picture = step_picture(
        facts.ranks,
        step_s=facts.step_time.mean_s,
        exchange_s=facts.network.exchange_s,
        ranks_at_fault=report.verdict.main.ranks,
    )
    return Outline(
        title=facts.run.name,
        status=status_label(facts.run.status, [alert.kind for alert in report.alerts if alert.is_open]),
        subtitle=_subtitle(report),
        alerts=alert_texts(report),
        verdict=_headline(report),
        picture=picture,
        notices=notices(report),
        other_findings=[finding.summary for finding in report.verdict.others],
        figures=key_figures(facts),
        figures_chart=_wall_time_chart(facts),
        answers=[
            AnsweredQuestion(answer.question, answer.answer, answer.detail, id=answer.id)
            for answer in report.answers
            if answer.state is AnswerState.ANSWERED
        ],
        unanswered=_unanswered(report),
        tables=detail_tables(report),
        appendix=appendix_tables(facts),
        footnote="" if report.source == "import" else _monitoring_cost(facts),
    )


def _headline(report: WordedReport) -> Headline:
    main = report.verdict.main
    remedies = [
        Remedy(change=remedy.change, gain=remedy.gain, command=remedy.command, caveat=remedy.caveat)
        for remedy in main.remedies
    ]
    if main.next_step:
        remedies.append(Remedy(change=main.next_step))
    # After a hang or a divergence, the only evidence is the alert that stands just above.
    fatal = [alert.kind for alert in report.alerts if alert.voids_the_work]
    return Headline(
        _TITLE_OF_ALERT.get(fatal[0], main.title) if fatal else main.title,
        detail="" if fatal else main.evidence,
        price=main.price,
        remedies=remedies,
        line=SourceLine(main.location.place, main.location.text) if main.location else None,
    )


def _subtitle(report: WordedReport) -> str:
    """Such as "deep-mnist, 3,274,634 parameters, float32; 2 CPU ranks on a, b, over gloo"."""
    run = report.facts.run
    what = [
        run.preset or _SOURCE_LABELS.get(report.source),
        ENGINE_LABELS.get(run.engine or ""),
        f"{run.parameters:,} parameters" if run.parameters else None,
        run.precision,
    ]
    if not run.hosts_known:
        where = "on an unknown number of hosts"
    elif len(run.hosts) > _MAX_NAMED_HOSTS:
        where = f"on {len(run.hosts)} hosts"
    else:
        where = f"on {', '.join(run.hosts)}"
    if run.ranks:
        noun = f"{run.device.upper()} rank" if run.device else "rank"
        where = f"{units.counted(run.ranks, noun)} {where}"
    if run.collectives:
        where += f", over {run.collectives}"
    return f"{', '.join(part for part in what if part)}; {where}"


def _wall_time_chart(facts: RunReport) -> BarChart | None:
    account = facts.time_account
    if account.startup_s is None:  # Without a clock that all records share, the wall time cannot be divided up.
        return None
    parts_s = account.parts()
    total_s = sum_of_known(parts_s.values())
    if total_s <= 0:
        return None
    parts = []
    lengths_s = []
    for key, label in ACCOUNT_LABELS.items():
        part_s = parts_s[key] or 0.0
        if part_s >= _LEAST_VISIBLE_SHARE * total_s:
            parts.append(BarPart(label, COLOURS[key]))
            lengths_s.append(part_s)
    return BarChart("Where the wall time went", parts, [Bar(label="wall time", lengths_s=lengths_s, total_s=total_s)])


def _unanswered(report: WordedReport) -> str:
    topics = [answer.topic for answer in report.answers if answer.state is AnswerState.NOT_MEASURED]
    if not topics:
        return ""
    return f"Not measured: {', '.join(topics)}. The answers in report.json say why."


def _monitoring_cost(facts: RunReport) -> str:
    measured = [cost for cost in facts.monitoring if cost.core_share is not None]
    if not measured:
        return "No host was sampled for long enough, so the cost of monitoring is not known."
    core_share = max(cost.core_share or 0.0 for cost in measured)
    peaks_bytes = [cost.memory_peak_bytes for cost in measured if cost.memory_peak_bytes is not None]
    bound = "at most " if len(measured) > 1 else ""
    text = (
        f"Monitoring cost {bound}{core_share:.2%} of one core and {units.size(max(peaks_bytes, default=None))} "
        f"per host, sampling every {units.duration(measured[0].period_s)}."
    )
    silent_hosts = [cost.host for cost in facts.monitoring if cost.core_share is None]
    if silent_hosts:
        text += f" No samples came from {', '.join(silent_hosts)}."
    return text
