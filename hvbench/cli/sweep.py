import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hvbench.cli.common import Hosts, Json, print_json, progress_aside, settings_from
from hvbench.cli.report import report_after_work
from hvbench.terminal import say, shell_words

if TYPE_CHECKING:
    from hvbench.rundir.sweep import SweepDirectory, SweepManifest

RunDir = Annotated[Path | None, typer.Option(help="Where to record. Default: a new folder in runs/.")]
Retry = Annotated[bool, typer.Option("--retry", help="Continue, and try failed and hung runs again.")]
Slurm = Annotated[bool, typer.Option("--slurm", help="Submit batch jobs, and follow them.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once the jobs are submitted.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show the commands, or Slurm's scripts.")]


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
    run_dir: RunDir = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the sweep, an axis, or a key of every run."),
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Run only this matrix; repeatable.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the sweep in --run-dir.")] = False,
    retry: Retry = False,
    slurm: Slurm = False,
    no_wait: NoWait = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Add a short, uncounted run of each point with timeline and profiler.")
    ] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Run a matrix of runs with repeats, and report how they scale. Exits with 1 unless all that could run finished."""
    from hvbench.sweeps import request

    overrides = sweep_settings_from(assignments, data)
    command = ["hvbench", *sys.argv[1:]]
    asked = request.SweepRequest(source, overrides, only or [], hosts, run_dir, resume, retry, slurm, profile, command)
    directory, manifest = asked.plan()
    if dry_run:
        return show_commands(directory, manifest, retry, as_json)
    with progress_aside(as_json):
        request.carry_out(directory, manifest, retry, wait=not no_wait)
    return finish(directory, manifest, as_json)


def sweep_settings_from(assignments: list[str] | None, data: Path | None = None) -> dict[str, Any]:
    """--set and --data, with variables read apart, so that no error quotes their values."""
    from hvbench.config.environment import is_variable_assignment, parse_variable_assignment

    variables: dict[str, Any] = {}
    others = []
    for assignment in assignments or []:
        if is_variable_assignment(assignment):
            variables |= parse_variable_assignment(assignment)
        else:
            others.append(assignment)
    return settings_from(others, data) | variables


def finish(directory: "SweepDirectory", manifest: "SweepManifest", as_json: bool) -> None:
    from hvbench.sweeps.slurm import live_jobs

    verb, noun = ("tune", "tuning") if manifest.is_tuning else ("sweep", "sweep")
    again, stop = (shell_words("hvbench", own, directory.path) for own in (verb, "stop"))
    if manifest.slurm and (jobs := live_jobs(manifest)):
        if as_json:
            return print_json({"run_dir": str(directory.path), "jobs": jobs})
        return say(f"The jobs go on. To follow them: {again}\nTo cancel them: {stop}")
    # That a trial diverges is a result.
    states = map(directory.state, manifest.runs)
    statuses = {"complete" if manifest.is_tuning and own.has_diverged else own.status for own in states}
    statuses -= set() if manifest.is_tuning else {"skipped"}
    if statuses & {"waiting", "running", "interrupted"} and not as_json:
        say(f"The {noun} was interrupted. To continue: {again}")
    else:
        report_after_work(directory.path, as_json)
    raise typer.Exit(0 if statuses == {"complete"} else 1)


def show_commands(directory: "SweepDirectory", manifest: "SweepManifest", retry: bool, as_json: bool) -> None:
    from hvbench.sweeps.request import dry_run

    items = list(dry_run(directory, manifest, retry))
    if as_json:
        print_json(items)
    for item in () if as_json else items:
        say("\n".join(filter(None, [f"# {item['title']}".replace("\n", " "), item["text"]])))
