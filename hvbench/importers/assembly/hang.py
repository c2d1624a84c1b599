"""Giving a launch the fault that its ranks' dumps show."""

from hvbench import units
from hvbench.errors import UserError
from hvbench.importers.capture import Capture
from hvbench.importers.hangs.fault import fault_in
from hvbench.importers.hangs.standing import Standing
from hvbench.rundir.manifest import Launch


def standing_in(captures: list[Capture], stated_ranks: int | None) -> Standing | None:
    """None if no file is a flight recorder's dump. The dumps learn the job's size, which they tell only together."""
    paths: dict[int, str] = {}
    for capture in captures:
        if capture.dump and paths.setdefault(capture.dump.rank, capture.path) != capture.path:
            raise UserError(
                f"{paths[capture.dump.rank]} and {capture.path} are both dumps of rank {capture.dump.rank}. "
                "Import one job at a time."
            )
    dumps = {capture.dump.rank: capture.dump.content for capture in captures if capture.dump}
    if not dumps:
        return None
    standing = Standing(dumps, stated_ranks)
    for capture in captures:
        if capture.dump:
            capture.ranks = standing.size
    return standing


def add_fault(launch: Launch, standing: Standing, notes: list[str]) -> None:
    if standing.without_dump:
        notes.append(f"There is no dump of {units.ranks(standing.without_dump)}.")
    fault = fault_in(standing)
    if fault is None:
        if any(dump.operations or dump.progress for dump in standing.dumps.values()):
            others = " A rank at fault looks like this, so import the others too." if standing.without_dump else ""
            notes.append(f"The dumps show no hang: every operation in them has finished.{others}")
            if standing.on_gloo:
                notes.append("Gloo's dumps look the same if a collective that all ranks had issued has timed out.")
        else:
            notes.append(
                "The dumps are empty. Set TORCH_FR_BUFFER_SIZE=2000, or TORCH_NCCL_TRACE_BUFFER_SIZE before 2.7."
            )
        return
    if fault.rank is not None and launch.hosts_known and fault.rank < len(launch.ranks):
        fault.host = launch.hosts[launch.ranks[fault.rank].host].name
    launch.fault = fault
    launch.status = "failed"
    launch.message = fault.message
