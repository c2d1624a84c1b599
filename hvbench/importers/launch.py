"""An import from start to end: read every file, settle what the job was, and write the run directory."""

import re
import shutil
from pathlib import Path
from typing import Any

from hvbench import units
from hvbench.importers.attempts import of_last_attempt
from hvbench.importers.capture import Capture, History
from hvbench.importers.clocks import align
from hvbench.importers.formats.table import read_file, read_folder
from hvbench.importers.history import merged
from hvbench.importers.options import Options
from hvbench.importers.placement import Host, place_ranks, place_samples
from hvbench.importers.records import write_records
from hvbench.importers.source import Source
from hvbench.rundir.creation import claimed, next_launch_number, require_unused, write_launch
from hvbench.rundir.layout import RunDirectory
from hvbench.rundir.manifest import ImportedFile, Launch, Stated

_STEP_TIME_TOLERANCE = 0.01


def import_files(arguments: list[str], run: RunDirectory, options: Options, command: list[str]) -> Launch:
    """Each argument is a file or folder, alone or as HOST=PATH."""
    require_unused(run)
    notes: list[str] = []
    captures = of_last_attempt(_read(arguments, options, notes), notes)
    notes += [f"{capture.path}: {note}" for capture in captures for note in capture.notes]
    hosts, hosts_known = place_samples(captures, options, notes)
    history = merged(captures, notes)
    launch = _launch(captures, history, hosts, options, command, notes)
    launch.hosts_known = hosts_known or len(launch.ranks) == 1
    launch.show_import_facts_in_config()
    with claimed(run):
        require_unused(run)
        number = next_launch_number(run)
        try:
            write_records(run.launch(number), history, hosts, notes)
            launch.notes = list(dict.fromkeys(notes))
            write_launch(run, number, launch)
        except BaseException:
            shutil.rmtree(run.launch(number), ignore_errors=True)
            raise
    return launch


def _read(arguments: list[str], options: Options, notes: list[str]) -> list[Capture]:
    named = [_host_and_path(argument) for argument in arguments]
    # A missing or oversized file is refused before any long read.
    sources = {path: Source(path) for _, path in named if not path.is_dir()}
    captures: dict[tuple[Path, str, str | None], Capture] = {}
    for host, path in named:
        for capture in read_file(sources[path], options) if path in sources else read_folder(path, options, notes):
            capture.host = host
            captures.setdefault((Path(capture.path).resolve(), capture.kind, host), capture)
    return list(captures.values())


def _host_and_path(argument: str) -> tuple[str | None, Path]:
    match = re.fullmatch(r"([\w.@-]+)=(.+)", argument)
    if match and not Path(argument).exists():
        return match[1], Path(match[2]).expanduser()
    return None, Path(argument)


def _launch(
    captures: list[Capture], history: History, hosts: list[Host], options: Options, command: list[str], notes: list[str]
) -> Launch:
    (started_s, ended_s), dated = align(captures, history, options, notes)
    slots = sum(options.hosts.slots) if options.hosts else 0
    ranks = _settled("ranks", options.ranks or slots, "--ranks" if options.ranks else "--hosts", captures, notes)
    if ranks and ranks < len(hosts):
        notes.append(f"There are {len(hosts)} hosts but only {units.counted(ranks, 'rank')}.")
    notes += _disagreements(captures, history, options)
    status, message = next((capture.ending for capture in reversed(captures) if capture.ending), ("complete", None))
    config: dict[str, Any] = {key: value for capture in captures for key, value in capture.config.items()}
    untimed = any(machine.facts.gpus and machine.timing == "ordered" for c in captures for machine in c.machines)
    return Launch(
        source="import",
        command=command,
        config=config,
        dated=dated,
        gpu_times_known=bool(options.interval_s) or not untimed,
        step_unit="epoch" if history.in_epochs else "step",
        precision=next((capture.precision for capture in captures if capture.precision), None),
        collectives=next((capture.collectives for capture in captures if capture.collectives), None),
        parameters=_settled("parameters", options.parameters, "--parameters", captures, notes),
        hosts=[host.facts() for host in hosts],
        ranks=place_ranks(ranks, hosts, captures, options),
        started_s=started_s,
        ended_s=ended_s,
        stated=Stated(step_s=options.step_s, link_bits_per_s=options.link_bits_per_s),
        imported=[
            ImportedFile(path=c.path, bytes=Path(c.path).stat().st_size, kind=c.kind, summary=c.summary)
            for c in captures
        ],
        status=status,
        message=message,
    )


def _settled(fact: str, stated: int | None, flag: str, captures: list[Capture], notes: list[str]) -> int | None:
    """An option wins over a file, and an earlier file over a later one."""
    claims = [(stated, flag)] if stated else []
    claims += [(getattr(capture, fact), capture.path) for capture in captures if getattr(capture, fact)]
    if not claims:
        return None
    value, winner = claims[0]
    notes += [f"{who} shows {n:,} {fact}; the {value:,} of {winner} counts." for n, who in claims if n != value]
    return value


def _disagreements(captures: list[Capture], history: History, options: Options) -> list[str]:
    notes = []
    timed = [row for row in history.steps if row.get("step_s")]
    if options.step_s and timed:
        mean_s = sum(row["step_s"] * row["span_steps"] for row in timed) / sum(row["span_steps"] for row in timed)
        if abs(mean_s / options.step_s - 1) > _STEP_TIME_TOLERANCE:
            stated = units.duration(options.step_s)
            notes.append(f"The files show {units.duration(mean_s)} a step; the {stated} of --step-time counts.")
    for capture in captures:
        speeds = [link.advertised_bits_per_s or 0 for machine in capture.machines for link in machine.facts.links]
        if speeds and options.link_bits_per_s and options.link_bits_per_s not in speeds:
            shown, stated = units.bit_rate(max(speeds) / 8), units.bit_rate(options.link_bits_per_s / 8)
            notes.append(f"{capture.path} shows a link of {shown}; the {stated} of --link counts.")
    return notes
