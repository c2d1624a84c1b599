"""Facts that both options and files may give. An option wins over a file, and an earlier file over a later one."""

from typing import NamedTuple

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture, History
from hvbench.importers.options import Options

_STEP_TIME_TOLERANCE = 0.01


class _Claim(NamedTuple):
    number: int | None
    by: str
    """The option or the file that makes the claim."""


def rank_count(captures: list[Capture], options: Options, host_count: int, notes: list[str]) -> int | None:
    stated = _Claim(options.ranks, "--ranks")
    if options.hosts and not options.ranks:
        stated = _Claim(sum(options.hosts.slots), "--hosts")
    claimed = _first_claim("ranks", [stated, *(_Claim(capture.ranks, capture.path) for capture in captures)], notes)
    count = claimed
    for capture in captures:
        if capture.rank_steps is None:
            continue
        last_rank = int(capture.rank_steps.frame["rank"].max())
        if claimed and last_rank >= claimed:
            raise UserError(f"{capture.path} has steps of rank {last_rank:,}, but the job has {claimed:,} ranks.")
        count = max(count or 0, last_rank + 1)
    if count and count < host_count:
        notes.append(f"There are {host_count} hosts but only {units.counted(count, 'rank')}.")
    return count


def parameter_count(captures: list[Capture], options: Options, notes: list[str]) -> int | None:
    logged = [_Claim(capture.parameters, capture.path) for capture in captures]
    return _first_claim("parameters", [_Claim(options.parameters, "--parameters"), *logged], notes)


def disagreements(captures: list[Capture], history: History, options: Options) -> list[str]:
    """A note for each step time or link speed in the files that an option overrules."""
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
            shown = units.bit_rate(max(speeds) / 8)
            stated = units.bit_rate(options.link_bits_per_s / 8)
            notes.append(f"{capture.path} shows a link of {shown}; the {stated} of --link counts.")
    return notes


def _first_claim(things: str, claims: list[_Claim], notes: list[str]) -> int | None:
    """The first count that is claimed. Each claim of another count gets a note."""
    made = [claim for claim in claims if claim.number]
    if not made:
        return None
    winner = made[0]
    for claim in made:
        if claim.number != winner.number:
            notes.append(f"{claim.by} shows {claim.number:,} {things}; the {winner.number:,} of {winner.by} counts.")
    return winner.number
