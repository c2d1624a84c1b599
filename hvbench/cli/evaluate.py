import dataclasses
import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hvbench.cli.common import Assignments, CheckpointChoice, Json, RunPath, print_json, progress_aside, settings_from
from hvbench.probe.identity import launched_as
from hvbench.terminal import say

if TYPE_CHECKING:
    from hvbench.training.evaluation.checkpoint_scoring import CheckpointScores


class Split(enum.StrEnum):
    VALIDATION = "validation"
    TEST = "test"


def evaluate(
    run: RunPath,
    split: Annotated[Split | None, typer.Option(help="Score only this split. Default: both.")] = None,
    checkpoint: CheckpointChoice = "latest",
    data: Annotated[Path | None, typer.Option(help="Other data than the run was trained on.")] = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Score a checkpoint: loss, accuracy, its own metrics and, for translation, sacreBLEU. Faster under horovodrun."""
    from hvbench.install.status import import_horovod
    from hvbench.rundir.layout import RunDirectory
    from hvbench.training.stored_config import stored_config

    directory = RunDirectory(run)
    overrides = settings_from(assignments, data)
    if launched_as().rank == 0:
        stored_config(directory, overrides)  # A typing mistake should not have to wait for TensorFlow to load.
    import_horovod()
    from hvbench.training.evaluation.checkpoint_scoring import evaluate_run
    from hvbench.training.exchange.horovod_errors import horovod_errors_explained

    splits = [split.value] if split else [member.value for member in Split]
    with horovod_errors_explained(), progress_aside(as_json):
        result = evaluate_run(directory, checkpoint, splits, overrides)
    if result is None:  # Only rank 0 has one.
        return
    if as_json:
        print_json(dataclasses.asdict(result))
    else:
        _print_scores(result)


def _print_scores(result: "CheckpointScores") -> None:
    warning = " on synthetic data: the scores mean nothing" if result.synthetic_data else ""
    say(result.checkpoint + warning)
    for name, scores in (("validation", result.validation), ("test", result.test)):
        if scores:
            signature = f" ({scores.bleu_signature})" if scores.bleu_signature else ""
            origin = " held out of the training files" if name in result.held_out else ""
            say(f"{name}, {scores.examples:,} examples{origin}: {scores}{signature}")
