import sys
from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Assignments, CheckpointChoice, Json, RunPath, print_json, progress_aside, settings_from
from hvbench.cli.force import Force
from hvbench.errors import UserError
from hvbench.terminal import say


def translate(
    run: RunPath,
    source: Annotated[
        Path | None, typer.Option("--input", help="One sentence a line. Default: standard input.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Write the translations here. Default: standard output.")] = None,
    checkpoint: CheckpointChoice = "latest",
    assignments: Assignments = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Translate sentences by beam search: one line out for each line in."""
    from hvbench.data.text_files import decode_lines, read_lines
    from hvbench.outputs.user_files import Output, Purpose
    from hvbench.rundir.layout import RunDirectory
    from hvbench.tensorflow_start import import_tensorflow, tune_process
    from hvbench.training.stored_config import stored_config

    settings = settings_from(assignments)
    config = stored_config(RunDirectory(run), settings, reads_data=False)
    if not config.is_text:
        raise UserError(f"{run} is a {config.model.name} run; only a transformer translates.")
    if config.data.path is None:
        raise UserError(f"{run} was trained on synthetic data, so it has no vocabulary. Train it with --data.")
    destination = None
    if output:
        inputs = [source or Path("/dev/stdin"), run, *_files_of(checkpoint)]
        destination = Output(output, Purpose("a translation"), inputs=inputs, force=force)
        destination.refuse_beside_json(as_json)
    with progress_aside(True):
        if source is None and sys.stdin.isatty():
            say("Type one sentence a line, then Ctrl-D.")
        given = read_lines(source) if source else decode_lines(sys.stdin.buffer, "The input")
        lines = [line.strip() for line in given]
        tune_process()
        import_tensorflow()
        from hvbench.training.evaluation.translation import translate_lines

        translations = translate_lines(RunDirectory(run), config, checkpoint, lines)
    if destination:
        destination.write("".join(f"{translation}\n" for translation in translations))
    if as_json:
        print_json([{"source": line, "translation": text} for line, text in zip(lines, translations, strict=True)])
    elif output is None:
        for translation in translations:
            say(translation)


def _files_of(checkpoint: str) -> list[Path]:
    """The files of a checkpoint that was given by its path, which may lie outside the run."""
    from hvbench.checkpoints.locate import open_checkpoint

    path = Path(checkpoint)
    try:
        return [path, *open_checkpoint(path).files]
    except UserError:  # It is a name such as `best`, or a mistake that loading the model will explain.
        return [path]
