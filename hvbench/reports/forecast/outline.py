"""A prediction as an outline, for the terminal and the page."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from hvbench import units
from hvbench.analysis.studies.forecast.forecast import Answer, Forecast
from hvbench.analysis.studies.forecast.predictions import TAIL_SHARE
from hvbench.reports.forecast.wording import (
    amounts,
    answer_text,
    assumptions,
    durations,
    network_text,
    next_measurement_text,
    place_text,
    setup_text,
    step_range,
)
from hvbench.reports.outline import AnsweredQuestion, Headline, Outline, Table
from hvbench.reports.wording.phrases import sentences

_MOST_ROWS = 1000
_UNBEATEN_MARK = "*"


def forecast_outline(forecast: Forecast, paths: Sequence[Path], notes: Sequence[str]) -> Outline:
    forecast = dataclasses.replace(forecast, answers=_without_repeats(forecast.answers))
    answers = forecast.answers
    measured = units.counted(len(forecast.pool.points), "measured point")
    return Outline(
        title=f"Prediction from {units.listed((path.resolve().name for path in paths), most=3)}",
        status="extrapolated" if any(answer.prediction.extrapolation for answer in answers) else "predicted",
        subtitle="1 run whose steps are split into phases." if forecast.run else f"{measured}, fitted together.",
        verdict=_headline(forecast),
        notices=assumptions(forecast, notes),
        answers=[answer for answer in (_what_to_rent(forecast), _what_to_measure(forecast)) if answer],
        tables=[_table(forecast)],
        footnote=_footnote(forecast),
    )


def _without_repeats(answers: list[Answer]) -> list[Answer]:
    """One host uses no link, so its choices that differ only in the link or the transport are one."""
    distinct: dict[object, Answer] = {}
    for answer in answers:
        setup = answer.setup
        if setup.hosts == 1:
            stack = dataclasses.replace(setup.stack, transport=None)
            setup = dataclasses.replace(setup, link_bits_per_s=None, stack=stack)
        price = answer.price_per_host_hour if answer.finish else None
        distinct.setdefault((answer.name, setup, price), answer)
    return list(distinct.values())


def _pace(answer: Answer, step_s: float) -> float:
    """The time to finish or, without an end, the time of an example."""
    cycle_s = step_s + answer.prediction.pause_s
    return cycle_s * answer.finish.steps if answer.finish else cycle_s / answer.setup.global_batch


def _headline(forecast: Forecast) -> Headline:
    fastest = min(forecast.answers, key=lambda answer: _pace(answer, answer.prediction.step_s))
    if len(forecast.answers) == 1:
        return Headline(f"For {answer_text(fastest)}", detail=_figures_text(fastest))
    close = [
        answer
        for answer in forecast.answers
        if answer is not fastest and _pace(answer, answer.prediction.low_s) <= _pace(fastest, fastest.prediction.high_s)
    ]
    doubt = f"Its range overlaps that of {units.counted(len(close), 'other choice')}." if close else ""
    return Headline(f"The fastest is {answer_text(fastest)}", detail=sentences(_figures_text(fastest), doubt))


def _figures_text(answer: Answer) -> str:
    prediction = answer.prediction
    step = (
        f"A step takes {durations(step_range(answer))}: {units.duration(prediction.work_s)} of work and "
        f"{units.duration(prediction.exchange_s)} of exchange."
    )
    if answer.finish is None:
        return step
    cost = f", and costs {amounts(answer.finish.cost)}" if answer.finish.cost else ""
    return f"{step} Training takes {durations(answer.finish.time_s)}{cost}."


def _what_to_rent(forecast: Forecast) -> AnsweredQuestion | None:
    question = "What should I rent?"
    if len(forecast.answers) == 1:
        return None
    if forecast.question.goal is None:
        return AnsweredQuestion(question, "Give --examples or --steps, and --price, to compare times and costs.")
    costs = [(answer.finish, answer) for answer in forecast.answers if answer.finish and answer.finish.cost]
    if not costs:
        return AnsweredQuestion(question, "Give --price to compare costs. With --price 1 they are host-hours.")
    finish, cheapest = min(costs, key=lambda entry: (entry[0].cost.likely if entry[0].cost else 0, entry[0].time_s))
    assert finish.cost
    unbeaten = sum(bool(answer.is_unbeaten) for answer in forecast.answers)
    without_price = len(forecast.answers) - len(costs)
    detail = sentences(
        f"It costs {amounts(finish.cost)}, and takes {durations(finish.time_s)}.",
        f"{_UNBEATEN_MARK} marks the {units.counted(unbeaten, 'choice')} that no other beats in both time and cost.",
        f"{units.counted(without_price, 'choice')} without a price could not be compared." if without_price else "",
    )
    return AnsweredQuestion(question, f"The cheapest is {answer_text(cheapest)}.", detail)


def _what_to_measure(forecast: Forecast) -> AnsweredQuestion | None:
    text = next_measurement_text(forecast)
    return AnsweredQuestion("Which measurement would narrow the range most?", "", text) if text else None


def _table(forecast: Forecast) -> Table:
    answers = forecast.answers[:_MOST_ROWS]
    has_goal = forecast.question.goal is not None
    varies_gradients = len({answer.setup.gradient_bytes for answer in answers}) > 1
    # A column whose cells are all empty is left out.
    cell_of: dict[str, Callable[[Answer], str]] = {
        "Name": lambda answer: answer.name or "",
        "Hosts": lambda answer: f"{answer.setup.hosts:,}",
        "Ranks": lambda answer: f"{answer.setup.ranks:,}",
        "Batch": lambda answer: f"{answer.setup.batch:,}" if answer.setup.batch else "",
        "Passes": lambda answer: f"{answer.setup.accumulation:,}" if answer.setup.accumulation > 1 else "",
        "Link": lambda answer: network_text(answer.prediction.link_bits_per_s, answer.prediction.transport),
        "Gradients": lambda answer: units.size(answer.setup.gradient_bytes) if varies_gradients else "",
        "Step": lambda answer: durations(step_range(answer)),
        "Examples/s": lambda answer: (
            units.figure(answer.examples_per_s) if answer.examples_per_s and not has_goal else ""
        ),
        "Efficiency": lambda answer: units.percent(answer.prediction.scaling_efficiency),
        "Time": lambda answer: durations(answer.finish.time_s) if answer.finish else "",
        "Cost": lambda answer: amounts(answer.finish.cost) if answer.finish and answer.finish.cost else "",
        "Unbeaten": lambda answer: _UNBEATEN_MARK if answer.is_unbeaten else "",
    }
    columns = {title: [cell(answer) for answer in answers] for title, cell in cell_of.items()}
    shown = {title: cells for title, cells in columns.items() if any(cells)}
    title = "Choices" if len(forecast.answers) <= _MOST_ROWS else f"The first {_MOST_ROWS:,} choices; --json has all"
    return Table(title, list(shown), [list(row) for row in zip(*shown.values(), strict=True)], is_main=True)


def _footnote(forecast: Forecast) -> str:
    if forecast.run:
        return "A range goes from every uncertain figure at its best to every one at its worst."
    reference = forecast.pool.reference
    return (
        f"A range is meant to hold {units.percent(1 - 2 * TAIL_SHARE)} of runs. What a choice leaves open is as in "
        f"{place_text(reference.place)}: {setup_text(reference.setup)}."
    )
