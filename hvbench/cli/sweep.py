import sys
from pathlib import Path
from typing import Annotated

import typer

from hvbench.cli.common import Hosts, Json, print_json, progress_aside, settings_from
from hvbench.cli.report import report
from hvbench.launcher import shell_words
from hvbench.terminal import say


def sweep(
    source: Annotated[
        str,
        typer.Argument(
            metavar="PRESET_OR_FILE",
            help="wait-free, hardware-suite, a TOML or JSON file, or the directory of a sweep to resume.",
        ),
    ],
    hosts: Hosts = None,
    data: Annotated[Path | None, typer.Option(help="The data, at this path on every host. Default: synthetic.")] = None,
    run_dir: Annotated[Path | None, typer.Option(help="Where to record. Default: a new folder in runs/.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the sweep, an axis, or a key of every run."),
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only this matrix; repeatable.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the sweep in --run-dir.")] = False,
    retry: Annotated[bool, typer.Option("--retry", help="Continue, and try failed and hung runs again.")] = False,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit batch jobs, and follow them.")] = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Return once the jobs are submitted.")] = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Add a short, uncounted run of each point with timeline and profiler.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the commands, or Slurm's scripts.")] = False,
    as_json: Json = False,
) -> None:
    """Run a matrix of runs with repeats, and report how they scale. Exits with 1 unless all that could run finished."""
    from hvbench.experiments.sweep import request
    from hvbench.experiments.sweep.slurm import live_jobs

    overrides, command = settings_from(assignments, data), ["hvbench", *sys.argv[1:]]
    asked = request.SweepRequest(source, overrides, only or [], hosts, run_dir, resume, retry, slurm, profile, command)
    directory, manifest = asked.plan()
    if dry_run:
        items = list(request.dry_run(directory, manifest))
        return print_json(items) if as_json else _print_commands(items)
    with progress_aside(as_json):
        request.carry_out(directory, manifest, retry, wait=not no_wait)
    again, stop = (shell_words("hvbench", verb, directory.path) for verb in ("sweep", "stop"))
    if manifest.slurm and (jobs := live_jobs(manifest)):
        if as_json:
            return print_json({"run_dir": str(directory.path), "jobs": jobs})
        return say(f"The jobs go on. To follow them: {again}\nTo cancel them: {stop}")
    statuses = {directory.state(run).status for run in manifest.runs} - {"skipped"}
    if statuses & {"waiting", "running", "interrupted"} and not as_json:
        say(f"The sweep was interrupted. To continue: {again}")
    else:
        report(directory.path, as_json)
    raise typer.Exit(0 if statuses == {"complete"} else 1)


def _print_commands(items: list[dict[str, str | None]]) -> None:
    for item in items:
        say("\n".join(filter(None, [f"# {item['title']}".replace("\n", " "), item["text"]])))
