"""An import from start to end: read every file, decide what the job was, and write the run directory."""

import shutil
from pathlib import Path

from hvbench.errors import UserError
from hvbench.importers.assembly import job_facts
from hvbench.importers.assembly.attempts import of_last_attempt
from hvbench.importers.assembly.clocks import put_on_one_clock
from hvbench.importers.assembly.files import read_arguments
from hvbench.importers.assembly.hang import add_fault, standing_in
from hvbench.importers.assembly.history import merged_history
from hvbench.importers.assembly.placement import Placement, place_ranks, place_samples
from hvbench.importers.assembly.rank_logs import with_ranks_joined
from hvbench.importers.assembly.rank_steps import history_of, joined_rank_steps
from hvbench.importers.assembly.records import write_rank_steps, write_records
from hvbench.importers.capture import Capture, History
from hvbench.importers.options import Options
from hvbench.importers.parsing.rank_hosts import join_rank_hosts
from hvbench.rundir.creation import claimed, next_launch_number, require_unused, write_launch
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import ImportedFile, Launch, Stated


def import_files(arguments: list[str], run: RunDirectory, options: Options, command: list[str]) -> Launch:
    """Makes a run of files and folders, each given alone or as HOST=PATH. Every stage adds to the launch's notes."""
    require_unused(run)
    if not arguments and options.step_s is None:
        raise UserError(
            "Give files to import, or the job's figures: --step-time, with --parameters, --ranks, --hosts and --link, "
            "or with --baseline-step-time."
        )
    notes: list[str] = []
    captures = read_arguments(arguments, options, notes)
    captures = of_last_attempt(with_ranks_joined(captures), notes)
    captures = [part for capture in captures for part in (capture, *capture.beside)]
    for capture in captures:
        notes += [f"{capture.path}: {note}" for note in capture.notes]
    rank_steps = joined_rank_steps(captures, options, notes)
    standing = standing_in(captures, options.ranks)
    join_rank_hosts(captures, options, notes)
    placement = place_samples(captures, options, notes)
    history = history_of(rank_steps, captures, notes) if rank_steps else merged_history(captures, notes)
    launch = _launch(captures, history, placement, options, command, notes)
    if rank_steps:
        launch.profile = rank_steps.profile
        launch.starts_warm = rank_steps.is_warm
        recorded = rank_steps.frame["rank"].nunique()
        if recorded < len(launch.ranks):
            notes.append(
                f"The files show {recorded:,} of the {len(launch.ranks):,} ranks, and the others are taken to be like "
                "those. A wait for a slow rank that is not among them looks like the exchange."
            )
    if standing:
        add_fault(launch, standing, notes)
    with claimed(run):
        require_unused(run)
        number = next_launch_number(run)
        try:
            write_records(run.launch(number), history, placement.hosts, launch.ranks, notes)
            if rank_steps:
                write_rank_steps(run.launch(number), rank_steps, launch)
            launch.notes = list(dict.fromkeys(notes))
            write_launch(run, number, launch)
        except BaseException:
            shutil.rmtree(run.launch(number), ignore_errors=True)
            raise
    return launch


def _launch(
    captures: list[Capture],
    history: History,
    placement: Placement,
    options: Options,
    command: list[str],
    notes: list[str],
) -> Launch:
    clock = put_on_one_clock(captures, history, options, notes)
    rank_count = job_facts.rank_count(captures, options, len(placement.hosts), notes)
    notes += job_facts.disagreements(captures, history, options)
    launch = Launch(
        source="import",
        command=command,
        config={key: value for capture in captures for key, value in capture.config.items()},
        parameters=job_facts.parameter_count(captures, options, notes),
        hosts=[host.facts() for host in placement.hosts],
        hosts_known=placement.is_complete or rank_count == 1,
        ranks=place_ranks(rank_count, placement.hosts, captures, options),
        started_s=clock.span.start_s,
        ended_s=clock.span.end_s,
        dated=clock.dated,
        gpu_times_known=clock.gpu_times_known,
        step_unit=history.step_unit,
        stated=Stated(
            step_s=options.step_s, baseline_step_s=options.baseline_step_s, link_bits_per_s=options.link_bits_per_s
        ),
        imported=[_imported_file(capture) for capture in captures],
        status="complete",
    )
    # The first file's word counts on how the job ran, and the last file's on how it ended.
    for capture in captures:
        launch.program = launch.program or capture.program
        launch.precision = launch.precision or capture.precision
        launch.collectives = launch.collectives or capture.collectives
        launch.transport = launch.transport or capture.transport
        launch.interfaces = list(dict.fromkeys(launch.interfaces + capture.interfaces))
        launch.rdma_fault = launch.rdma_fault or capture.rdma_fault
        launch.allreduce_bytes_per_s = launch.allreduce_bytes_per_s or capture.allreduce_bytes_per_s
        if capture.ending:
            launch.status = capture.ending.status
            launch.message = capture.ending.message
    launch.show_import_facts_in_config()
    return launch


def _imported_file(capture: Capture) -> ImportedFile:
    size_bytes = Path(capture.path).stat().st_size
    return ImportedFile(path=capture.path, bytes=size_bytes, kind=capture.kind, summary=capture.summary)
