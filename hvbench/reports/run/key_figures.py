"""The few figures that sum a run up: its time, its speed and its best measure of quality."""

from typing import NamedTuple

from hvbench import units
from hvbench.analysis.learning.target import TimeToTarget
from hvbench.analysis.report import RunReport
from hvbench.reports.outline import KeyFigure


class _Score(NamedTuple):
    label: str
    value: float | None
    form: str
    step: int | None


def key_figures(facts: RunReport) -> list[KeyFigure]:
    """The figures that were measured. Quality is left out for synthetic data, where it means nothing."""
    run = facts.run
    if facts.throughput.target_tokens_per_s is not None:
        speed = KeyFigure("Target tokens/s", units.figure(facts.throughput.target_tokens_per_s))
    else:
        speed = KeyFigure("Examples/s", units.figure(facts.throughput.examples_per_s))
    figures = [
        KeyFigure("Wall time", units.duration(run.wall_s)),
        KeyFigure(f"{run.step_unit.capitalize()}s", units.figure(run.steps)),
        KeyFigure("Mean step", units.duration(facts.step_time.mean_s)),
        speed,
    ]
    figures = [figure for figure in figures if figure.value != units.NOT_MEASURED]
    if run.synthetic_data:
        return figures
    quality = [_time_to_target(facts.target), _main_score(facts)]
    return figures + [figure for figure in quality if figure is not None]


def _time_to_target(race: TimeToTarget | None) -> KeyFigure | None:
    if race is None or race.validation.target is None:
        return None
    label = f"To validation {race.metric.replace('_', '-')} {race.validation.target:g}"
    if race.validation.time_s is None:
        return KeyFigure(label, "not reached")
    return KeyFigure(label, units.duration(race.validation.time_s))


def _main_score(facts: RunReport) -> KeyFigure | None:
    """The most telling score that the run has. One from before the run's end names its step."""
    test = facts.learning.test
    validation = facts.learning.validation
    best_first = [
        _Score("Test BLEU", test.bleu, "{:.1f}", test.step),
        _Score("Test AUC", test.auc, "{:.4f}", test.step),
        # Where a run has both accuracies, this is that of the network as it is used.
        _Score("Test accuracy", test.sparse_accuracy, "{:.2%}", test.step),
        _Score("Test accuracy", test.accuracy, "{:.2%}", test.step),
        _Score("Test WMAPE", test.wmape, "{:.4f}", test.step),
        _Score("Validation loss", validation.loss, "{:#.4g}", validation.step),
        _Score("Training loss", facts.learning.training_loss, "{:#.4g}", facts.run.steps),
    ]
    for score in best_first:
        if score.value is None:
            continue
        label = score.label
        if score.step not in (facts.run.steps, None):
            label += f" at step {score.step:,}"
        return KeyFigure(label, score.form.format(score.value))
    return None
