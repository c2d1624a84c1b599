import enum
from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Assignments, CheckpointChoice, Json, RunPath, print_json, progress_aside, settings_from
from hvbench.launch.identity import launched_as
from hvbench.terminal import say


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

    directory, overrides = RunDirectory(run), settings_from(assignments, data)
    if launched_as()[0] == 0:
        stored_config(directory, overrides)  # A typing mistake should not have to wait for TensorFlow to load.
    import_horovod()
    from hvbench.training.evaluation.checkpoint_scoring import evaluate_run
    from hvbench.training.evaluation.scores import Scores
    from hvbench.training.exchange.horovod_errors import horovod_errors_explained

    splits = [member.value for member in Split if split in (None, member)]
    with horovod_errors_explained(), progress_aside(as_json):
        result = evaluate_run(directory, checkpoint, splits, overrides)
    if result and as_json:
        print_json(result)
    elif result:
        say(result["checkpoint"] + (" on synthetic data: the scores mean nothing" if result["synthetic_data"] else ""))
        for name, scores in ((name, Scores(**result[name])) for name in splits if result[name]):
            signature = f" ({scores.bleu_signature})" if scores.bleu_signature else ""
            origin = " held out of the training files" if name in result["held_out"] else ""
            say(f"{name}, {scores.examples:,} examples{origin}: {scores}{signature}")
