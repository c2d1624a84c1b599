import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hvbench.cli.common import Json, print_json, progress_aside
from hvbench.cli.durations import seconds_option
from hvbench.cli.garbage import collect_garbage_seldom
from hvbench.terminal import say, shell_words

if TYPE_CHECKING:
    from hvbench.rundir.manifest import Launch

_SHOWN_FILES = 32


def import_logs(
    run_dir: Annotated[Path, typer.Option(metavar="DIR", help="The run directory to make.")],
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE...]", help="Files or folders, in any order. HOST=FILE says whose a file is."),
    ] = None,
    ranks: Annotated[int | None, typer.Option(metavar="N", help="The job's ranks, on all hosts together.")] = None,
    hosts: Annotated[
        str | None, typer.Option("--hosts", metavar="HOSTS", help="A count (2) or names (a,b or a:2,b:2).")
    ] = None,
    parameters: Annotated[str | None, typer.Option(metavar="N", help="The model's size: 60880896 or 61M.")] = None,
    link: Annotated[str | None, typer.Option(metavar="RATE", help="The network's speed, such as 10gbit.")] = None,
    step_time: Annotated[float | None, seconds_option("--step-time", "The mean time of a step: 0.45 or 450ms.")] = None,
    baseline_step_time: Annotated[
        float | None, seconds_option("--baseline-step-time", "The step on one host, with the same batch for each rank.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="FIELDS", help="The --query-gpu list of an nvidia-smi CSV without a header.")
    ] = None,
    interval: Annotated[
        float | None, seconds_option("--interval", "The time between samples that have no timestamps.")
    ] = None,
    steps_per_epoch: Annotated[
        int | None, typer.Option(metavar="N", help="Turns epochs, or Keras's counts of examples, into steps.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Read other tools' logs and traces into a run directory.

    Takes PyTorch's profiler traces and flight-recorder dumps, tables of steps, training logs, NCCL's log, the output of
    nccl-tests, nvidia-smi, dcgmi, nmon, sar and sadf, TensorBoard events and Horovod timelines, of up to 2 GB each.
    Options supply what the files lack, and win over them. With --step-time and the job's size, no file is needed.
    """
    collect_garbage_seldom()
    from hvbench.importers.assembly.launch import import_files
    from hvbench.importers.options import Options, host_list, parameter_count
    from hvbench.rundir.layout import RunDirectory
    from hvbench.units import link_bits_per_s

    options = Options(
        ranks=ranks,
        hosts=None if hosts is None else host_list(hosts),
        parameters=None if parameters is None else parameter_count(parameters),
        link_bits_per_s=None if link is None else link_bits_per_s(link),
        step_s=step_time,
        baseline_step_s=baseline_step_time,
        columns=tuple(name.strip().lower() for name in columns.split(",")) if columns else (),
        interval_s=interval,
        steps_per_epoch=steps_per_epoch,
    )
    with progress_aside(as_json):
        launch = import_files(files or [], RunDirectory(run_dir), options, ["hvbench", *sys.argv[1:]])
    if as_json:
        print_json(_as_json(launch, run_dir))
    else:
        _show(launch, run_dir)


def _as_json(launch: "Launch", run_dir: Path) -> dict[str, object]:
    return {
        "run_dir": str(run_dir),
        "files": [file.model_dump() for file in launch.imported],
        "status": launch.status,
        "hosts": [host.name for host in launch.hosts],
        "ranks": len(launch.ranks) or None,
        "parameters": launch.parameters,
        "notes": launch.notes,
    }


def _show(launch: "Launch", run_dir: Path) -> None:
    for file in launch.imported[:_SHOWN_FILES]:
        say(f"{file.path} ({file.kind}): {file.summary}")
    if len(launch.imported) > _SHOWN_FILES:
        say(f"The report lists all {len(launch.imported):,} files.")
    if launch.message:
        ending = "failed" if launch.status == "failed" else "was stopped"
        say(f"The job {ending}: {launch.message}")
    for note in launch.notes:
        say(f"Note: {note}")
    say(f"Next: {shell_words('hvbench', 'report', run_dir)}")
