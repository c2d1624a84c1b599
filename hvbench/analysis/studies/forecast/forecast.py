"""The answer for each choice, from all that was measured of a job."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from hvbench.analysis.causes.pricing import ModelledRun
from hvbench.analysis.model.pooled.observations import Setup
from hvbench.analysis.prediction import Prediction, WhatIf, predict
from hvbench.analysis.studies.forecast.caveats import Caveat, Misfit, caveats, misfits
from hvbench.analysis.studies.forecast.finishing import Finish, Goal, finish, unbeaten
from hvbench.analysis.studies.forecast.next_measurement import NextMeasurements, next_measurements
from hvbench.analysis.studies.forecast.points import MeasuredPoint
from hvbench.analysis.studies.forecast.pool import Pool
from hvbench.analysis.studies.forecast.predictions import pooled_predictions
from hvbench.rundir.points import Choice


@dataclass(frozen=True)
class Question:
    choices: Sequence[Choice]
    """Without any, the question is about the setups that were measured."""
    what_if: WhatIf
    """What is different in all of the choices."""
    goal: Goal | None = None
    price_per_host_hour: float | None = None
    """For the choices that have no price of their own."""


@dataclass(frozen=True)
class Answer:
    name: str | None
    setup: Setup
    prediction: Prediction
    examples_per_step: float | None
    price_per_host_hour: float | None
    finish: Finish | None
    is_unbeaten: bool | None = None

    @property
    def examples_per_s(self) -> float | None:
        if self.examples_per_step is None:
            return None
        return self.examples_per_step / (self.prediction.step_s + self.prediction.pause_s)


@dataclass(frozen=True)
class Forecast:
    question: Question
    pool: Pool
    run: ModelledRun | None
    """The one run with phases that all answers come from. If it is None, they come from the pool's fit."""
    answers: list[Answer]
    """In the order of the choices."""
    next_measurements: NextMeasurements | None
    """None if every choice is the run as it was measured, or if a cause is taken away, which no run can tell about."""
    caveats: list[Caveat]
    misfits: list[Misfit]

    @property
    def global_batches(self) -> set[float]:
        """Those of the choices and of the reference."""
        return {answer.setup.global_batch for answer in self.answers} | {self.pool.reference.setup.global_batch}


def forecast(points: Sequence[MeasuredPoint], question: Question, run: ModelledRun | None = None) -> Forecast:
    """A lone run with phases has measured each of the model's terms, so they are changed and nothing is fitted."""
    what_if = question.what_if
    pool = Pool.of(points, () if run else question.choices, what_if.calibration)
    choices = question.choices or pool.measured_choices
    if run:
        predictions = [predict(run, _with_choice(what_if, choice)) for choice in choices]
    setups = [pool.setup_of(choice, what_if) for choice in choices]
    if not run:
        predictions = pooled_predictions(pool, setups)
    answers = [_answer(pool, question, *entry) for entry in zip(choices, setups, predictions, strict=True)]
    marks = unbeaten([answer.finish for answer in answers])
    has_nothing_new = run is not None and set(setups) == {pool.setup_of(Choice())} and not what_if.calibration
    cannot_tell = has_nothing_new or what_if.removes_causes or bool(run and run.whole.launch.touched_rows)
    return Forecast(
        question=question,
        pool=pool,
        run=run,
        answers=[dataclasses.replace(answer, is_unbeaten=mark) for answer, mark in zip(answers, marks, strict=True)],
        next_measurements=None if cannot_tell else next_measurements(pool, setups),
        caveats=[] if run else caveats(pool, setups),
        misfits=[] if run else misfits(pool),
    )


def _with_choice(what_if: WhatIf, choice: Choice) -> WhatIf:
    return dataclasses.replace(
        what_if,
        hosts=choice.hosts,
        ranks=choice.ranks,
        batch=choice.batch,
        accumulation=choice.accumulation,
        link_bits_per_s=choice.link_bits_per_s,
        transport=choice.transport,
        gradient_bytes=choice.gradient_bytes,
    )


def _answer(pool: Pool, question: Question, choice: Choice, setup: Setup, prediction: Prediction) -> Answer:
    examples_per_step = setup.global_batch * pool.reference.examples_per_unit if setup.batch else None
    prices = (choice.price_per_host_hour, question.price_per_host_hour, pool.price_of(setup))
    price = next((price for price in prices if price is not None), None)
    to_the_end = finish(question.goal, prediction, examples_per_step, price) if question.goal else None
    return Answer(choice.name, setup, prediction, examples_per_step, price, to_the_end)
