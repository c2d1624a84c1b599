"""The `hvbench` command. A user's mistake gets one message and status 2."""

from typing import Annotated

import typer

from hvbench import __version__
from hvbench.cli import (
    checkpoint,
    compare,
    data,
    demo,
    doctor,
    evaluate,
    import_logs,
    lab,
    monitor,
    netbench,
    predict,
    report,
    schedule,
    score,
    send,
    setup,
    stop,
    submission,
    sweep,
    trace,
    train,
    translate,
    tune,
    watch,
)
from hvbench.config.credentials import hide_own_command_line
from hvbench.missing_libraries import missing_libraries_explained
from hvbench.outputs.streams import lost_output_tolerated
from hvbench.terminal import exit_on_user_error

app = typer.Typer(
    help="Train under Horovod, watch every host, and learn where the time went.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    setup.setup,
    doctor.doctor,
    demo.demo,
    train.train,
    report.report,
    predict.predict,
    compare.compare,
    sweep.sweep,
    tune.tune,
    score.score,
    watch.watch,
    trace.trace,
    send.send,
    netbench.netbench,
    evaluate.evaluate,
    translate.translate,
    stop.stop,
    schedule.schedule,
):
    app.command()(command)
# What follows the command's first word is the command's, with or without `--`.
for wrapper in (monitor.monitor, lab.lab):
    app.command(context_settings={"allow_interspersed_args": False})(wrapper)
app.command("import")(import_logs.import_logs)
app.add_typer(checkpoint.app, name="checkpoint")
app.add_typer(data.app, name="data")
app.add_typer(submission.app, name="submission")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hvbench {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    hide_own_command_line()
    with exit_on_user_error(), lost_output_tolerated(), missing_libraries_explained():
        app(prog_name="hvbench")
