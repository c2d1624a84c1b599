import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from hvbench import units
from hvbench.cli.common import Json, print_json
from hvbench.cli.force import Force
from hvbench.errors import UserError
from hvbench.terminal import say, shell_words

app = typer.Typer(help="Begin and check your own training algorithm.", no_args_is_help=True)


@app.command()
def check(
    path: Annotated[str, typer.Argument(metavar="FILE_OR_FOLDER", help="A submission, or a folder of them.")],
    as_json: Json = False,
) -> None:
    """Check files, functions, signatures and search spaces, without running any code. Exits with 1 on a fault."""
    from hvbench.config import submission

    verdict = submission.check(path)
    if as_json:
        print_json(dataclasses.asdict(verdict))
    else:
        for note in verdict.notes:
            say(f"Note: {note}")
        for fault in verdict.faults:
            say(f"Fault: {fault}")
        found = units.counted(len(verdict.faults), "fault") if verdict.faults else "No faults"
        say(f"{found} in {units.counted(len(verdict.files), 'submission')}.")
    raise typer.Exit(1 if verdict.faults else 0)


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(help="The folder to make.")],
    like: Annotated[str, typer.Option(help="template, mnist_adam, cifar_nesterov or nadamw_baseline.")] = "template",
    force: Force = False,
) -> None:
    """Copy a shipped submission and its search space, to make your own of it."""
    from hvbench.config.submission import submission_file
    from hvbench.outputs.user_files import Output, Purpose

    original = submission_file(like).parent
    if folder.is_dir() and any(folder.iterdir()) and not force:
        raise UserError(f"{folder} exists, and is not empty. Name a new folder, or give --force to write into it.")
    copies = {}
    for file in sorted(original.rglob("*")):
        name = file.relative_to(original)
        if file.is_file() and "__pycache__" not in name.parts:
            copies[file] = Output(folder / name, Purpose("a submission"), inputs=[file], force=force, makes_folder=True)
    for file, copy in copies.items():
        copy.write(file.read_bytes())
    say(f"Edit {folder / 'submission.py'}. Next: {shell_words('hvbench', 'submission', 'check', folder.resolve())}")
