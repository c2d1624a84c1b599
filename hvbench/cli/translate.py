import sys
from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Assignments, CheckpointChoice, Json, RunPath, print_json, progress_aside, settings_from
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
    as_json: Json = False,
) -> None:
    """Translate sentences by beam search: one line out for each line in."""
    from hvbench.data.text_files import decode_lines, read_lines
    from hvbench.process_settings import tune_process
    from hvbench.quiet_tensorflow import import_tensorflow
    from hvbench.rundir.layout import RunDirectory
    from hvbench.training.stored import stored_config

    config = stored_config(RunDirectory(run), settings_from(assignments), reads_data=False)
    if not config.is_text:
        raise UserError(f"{run} is a {config.model.name} run; only a transformer translates.")
    if config.data.path is None:
        raise UserError(f"{run} was trained on synthetic data, so it has no vocabulary. Train it with --data.")
    if output and (output.is_dir() or not output.parent.is_dir() or (source and output.resolve() == source.resolve())):
        raise UserError(f"--output {output} must be a file in an existing folder, and not the input.")
    with progress_aside(True):
        if source is None and sys.stdin.isatty():
            say("Type one sentence a line, then Ctrl-D.")
        lines = [
            line.strip() for line in (read_lines(source) if source else decode_lines(sys.stdin.buffer, "The input"))
        ]
        tune_process()
        import_tensorflow()
        from hvbench.training.translation import translate_lines

        translations = translate_lines(RunDirectory(run), config, checkpoint, lines)
    if output:
        output.write_text("".join(f"{translation}\n" for translation in translations), encoding="utf-8")
    if as_json:
        print_json([{"source": line, "translation": text} for line, text in zip(lines, translations, strict=True)])
    elif output is None:
        for translation in translations:
            say(translation)
