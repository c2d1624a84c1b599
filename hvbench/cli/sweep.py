import dataclasses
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
    from hvbench.sweeps.control import carry_out
    from hvbench.sweeps.request import SweepRequest

    request = SweepRequest(
        source,
        overrides=sweep_settings_from(assignments, data),
        only=only or [],
        hosts=hosts,
        run_dir=run_dir,
        resume=resume,
        retry=retry,
        on_slurm=slurm,
        profile=profile,
        command=["hvbench", *sys.argv[1:]],
    )
    directory, manifest = request.plan()
    if dry_run:
        show_commands(directory, manifest, retry, as_json)
        return
    with progress_aside(as_json):
        carry_out(directory, manifest, retry, wait=not no_wait)
    finish(directory, manifest, as_json)


def sweep_settings_from(assignments: list[str] | None, data: Path | None = None) -> dict[str, Any]:
    """The settings of --set and --data. Variables are read apart, so that no error quotes their values."""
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
    """Ends `sweep` and `tune`: with the report or with how to go on, and with the exit status."""
    from hvbench.sweeps.comparability import has_result
    from hvbench.sweeps.slurm import live_jobs

    resume_command = shell_words("hvbench", "tune" if manifest.is_tuning else "sweep", directory.path)
    job_ids = live_jobs(manifest) if manifest.slurm else []
    if job_ids:
        if as_json:
            print_json({"run_dir": str(directory.path), "jobs": job_ids})
        else:
            stop_command = shell_words("hvbench", "stop", directory.path)
            say(f"The jobs go on. To follow them: {resume_command}\nTo cancel them: {stop_command}")
        return

    statuses = set()
    for run in manifest.runs:
        state = directory.state(run)
        statuses.add("complete" if has_result(run, state) else state.status)
    if not manifest.is_tuning:
        statuses.discard("skipped")  # A sweep may plan more than its hosts can run, but a tuning needs every trial.
    if statuses & {"waiting", "running", "interrupted"} and not as_json:
        noun = "tuning" if manifest.is_tuning else "sweep"
        say(f"The {noun} was interrupted. To continue: {resume_command}")
    else:
        report_after_work(directory.path, as_json)
    raise typer.Exit(0 if statuses == {"complete"} else 1)


def show_commands(directory: "SweepDirectory", manifest: "SweepManifest", retry: bool, as_json: bool) -> None:
    """Prints what --dry-run shows. As text, it is a shell script."""
    from hvbench.sweeps.dry_run import dry_run

    items = dry_run(directory, manifest, retry)
    if as_json:
        print_json([dataclasses.asdict(item) for item in items])
        return
    for item in items:
        title_in_one_line = item.title.replace("\n", " ")
        say(f"# {title_in_one_line}")
        if item.text:
            say(item.text)
